/* The broker closes the channel over a body above its max_message_size, here 64 KiB. */
#include "core/message.h"
#include "harness/fields.h"
#include "harness/publisher_rig.h"
#include "harness/submitter.h"

#include <stdlib.h>

static void a_body_that_is_too_large_stays_pending_and_blocks_no_other_copy(void **state) {
    enum { ROUNDS = 3, EACH = 20, TOO_LARGE = 200000 };
    test_scene *scene = *state;
    rmqr_options_set_retries(scene->options, 0);
    rmqr_engine *engine = start_engine(scene);
    char *body = filler(TOO_LARGE);
    rmqr_message *large = submit_failure(engine, NULL, amqp_cstring_bytes(body), POISON_CODE);
    for (int round = 1; round <= ROUNDS; round++) {
        const uint64_t refusals = rmqr_engine_count(engine, RMQR_COUNT_REFUSALS);
        for (int i = 0; i < EACH; i++)
            submit_failure(engine, NULL, amqp_cstring_bytes("small"), POISON_CODE);
        for (int i = 0; i < EACH; i++) {
            rmqr_message *safe = await_safe(engine, RMQR_DEAD);
            assert_ptr_not_equal(safe, large);
            rmqr_message_free(safe);
        }
        WAIT_UNTIL(rmqr_engine_count(engine, RMQR_COUNT_REFUSALS) > refusals, PATIENCE_MS);
    }
    assert_in_range(client_depth(scene->client, scene->dlq.text), ROUNDS * EACH, 2 * ROUNDS * EACH);
    journal_event refusal = journal_await_event(scene->journal, RMQR_EVENT_COPY_REFUSED, 1);
    assert_contains(refusal.text.text, "message size 200000");
    rmqr_engine_free(engine);
    assert_int_equal(large->outcome, RMQR_UNSETTLED);
    rmqr_message_free(large);
    free(body);
}

static void a_published_body_that_is_too_large_fails_alone(void **state) {
    enum { ROUNDS = 4, EACH = 200, GOOD = ROUNDS * EACH };
    static const size_t sizes[ROUNDS] = {65537, 200000, 200000, 8000000};
    publisher_rig *rig = *state;
    char *body = filler(sizes[ROUNDS - 1]);
    publisher_start(rig);
    for (int round = 0; round < ROUNDS; round++) {
        assert_int_equal(rmqr_publish_async(rig->publisher, "", rig->queue.text, NULL,
                                            (amqp_bytes_t){sizes[round], body}, 0, publisher_record,
                                            publisher_mark(GOOD + round), NULL),
                         RMQR_OK);
        publisher_send(rig, round * EACH, EACH);
    }
    assert_int_equal(publisher_close(rig, -1), 0);
    free(body);
    publisher_expect(0, GOOD, RMQR_OK);
    publisher_expect(GOOD, ROUNDS, RMQR_E_REFUSED);
    assert_contains(publisher_last_failure().text, "message size 8000000");
    assert_int_equal(publisher_drain(rig, GOOD), 0);
}

static test_name next_queue;

/* Each message has a small follow-up. The one called "large" has two more, which are too large. */
static int emit_large(rmqr_message *message, void *context) {
    (void)context;
    const amqp_bytes_t body = rmqr_message_body(message);
    char *large = filler(200000);
    for (int i = 0; i < 2 && bytes_are(body, "large"); i++)
        rmqr_emit(message, "", next_queue.text, NULL, amqp_cstring_bytes(large));
    rmqr_emit(message, "", next_queue.text, NULL, body);
    free(large);
    return 0;
}

static void a_message_with_follow_ups_that_are_too_large_is_one_dead_letter(void **state) {
    enum { OTHERS = 20 };
    test_scene *scene = *state;
    next_queue = unique_name("next");
    client_declare(scene->client, next_queue.text, QUEUE_CLASSIC, amqp_empty_table);
    scene->handler = emit_large;
    /* On a busy machine, a shorter one could end a trial early, and repeat follow-ups. */
    rmqr_options_set_network_timeout_ms(scene->options, (int64_t)4 * PATIENCE_MS);
    scene_start(scene);
    scene_send(scene, "large");
    for (int i = 0; i < OTHERS; i++)
        scene_send(scene, "small");
    received *letter = scene_dead_letter(scene, "poison", 0);
    assert_string_equal(letter->body.bytes, "large");
    assert_contains(received_text(letter, "x-failure-reason"), "message size 200000");
    received_free(letter);
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_FOLLOW_UPS) == OTHERS + 1, PATIENCE_MS);
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_COPIES_IN_FLIGHT) == 0, PATIENCE_MS);
    assert_int_equal(scene_count(scene, RMQR_COUNT_DEAD_POISON), 1);
    assert_int_equal(client_depth(scene->client, next_queue.text), OTHERS + 1);
    assert_int_equal(journal_calls(scene->journal, NULL), OTHERS + 1);
    scene_finish(scene);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_WAY(a_body_that_is_too_large_stays_pending_and_blocks_no_other_copy, WAY_SUBMIT),
        ONE_WAY(a_message_with_follow_ups_that_are_too_large_is_one_dead_letter, WAY_WORKER),
        ONE_WAY(a_message_with_follow_ups_that_are_too_large_is_one_dead_letter, WAY_DISPATCH),
        PUBLISHER_TEST(a_published_body_that_is_too_large_fails_alone, QUEUE_CLASSIC),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
