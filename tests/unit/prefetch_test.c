#include "harness/arbitrary.h"
#include "support/test.h"
#include "worker/prefetch.h"

enum { MS = 1000000 };

/* The prefetch after enough such messages, reviewed at that time. */
static int after(rmqr_prefetch *prefetch, size_t body_size, int64_t handler_ns, int64_t now_ms) {
    for (int i = 0; i < 2 * prefetch->threads; i++)
        rmqr_prefetch_note(prefetch, body_size, handler_ns);
    return rmqr_prefetch_review(prefetch, now_ms);
}

static void it_holds_about_a_second_of_work_within_its_limits(void **state) {
    (void)state;
    rmqr_prefetch prefetch = rmqr_prefetch_start(2, 0);
    assert_int_equal(after(&prefetch, 100, 1000, 0), 256);
    assert_in_range(after(&prefetch, 100, 100 * MS, 1000), 19, 20);
    assert_in_range(after(&prefetch, (size_t)7 << 20, 1000, 2000), 8, 9);
    assert_int_equal(after(&prefetch, 100, (int64_t)60000 * MS, 3000), 4);
}

static void it_changes_at_most_once_a_second_and_not_for_little(void **state) {
    (void)state;
    rmqr_prefetch prefetch = rmqr_prefetch_start(1, 0);
    assert_int_equal(rmqr_prefetch_review(&prefetch, 0), 4);
    const int settled = after(&prefetch, 100, 10 * MS, 0);
    assert_in_range(settled, 99, 100);
    assert_int_equal(after(&prefetch, 100, 13 * MS, 1000), settled);
    assert_int_equal(after(&prefetch, 100, 1000 * MS, 1999), settled);
    assert_int_equal(rmqr_prefetch_review(&prefetch, 2000), 2);
}

static void a_chosen_prefetch_never_changes(void **state) {
    (void)state;
    rmqr_prefetch prefetch = rmqr_prefetch_start(1, 7);
    assert_int_equal(after(&prefetch, 100, 1000, 5000), 7);
}

static void any_work_leaves_two_messages_for_each_thread(void **state) {
    (void)state;
    for (int round = 0; round < 500; round++) {
        const int threads = (int)any_between(1, 1 << any_between(0, 10));
        rmqr_prefetch prefetch = rmqr_prefetch_start(threads, 0);
        for (int second = 0; second < 5; second++) {
            size_t size = (size_t)1 << any_between(0, 29);
            int value =
                after(&prefetch, size, ((int64_t)1 << any_between(0, 42)) - 1, 1000 * second);
            assert_in_range(value, 2 * threads, threads > 64 ? 4 * threads : 256);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_holds_about_a_second_of_work_within_its_limits),
        cmocka_unit_test(it_changes_at_most_once_a_second_and_not_for_little),
        cmocka_unit_test(a_chosen_prefetch_never_changes),
        cmocka_unit_test(any_work_leaves_two_messages_for_each_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
