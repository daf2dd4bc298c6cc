/* Working as a user who did not publish the messages, and may not write everywhere. */
#include "harness/scene.h"
#include "harness/users.h"

#include <string.h>

/* May write to the queues and exchanges of a scene, and not to the default exchange. */
static test_name limited_url;

static int add_limited_user(void **state) {
    (void)state;
    limited_url = user_grant_write(unique_name("limited").text, "^orders");
    return 0;
}

static void without_write_on_the_default_exchange_the_error_names_the_way_out(void **state) {
    test_scene *scene = *state;
    scene_reset_options(scene, limited_url.text);
    scene_fixed_delay(scene, 1, 20);
    rmqr_error error =
        scene_refused(scene, RMQR_E_ACCESS,
                      ARGS(scene_lane(scene, 20).text, "amq.default", "option copy_exchange"));
    assert_null(strstr(error.text, USER_PASSWORD));
}

static void a_named_exchange_carries_a_message_with_another_users_id(void **state) {
    test_scene *scene = *state;
    scene_reset_options(scene, limited_url.text);
    scene_fixed_delay(scene, 2, 20);
    rmqr_options_set_copy_exchange(scene->options, unique_name("orders-exchange").text);
    scene_start(scene);
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_USER_ID_FLAG,
                                          .user_id = amqp_cstring_bytes("guest")};
    client_publish(scene->client, "", scene->queue.text, &properties, amqp_cstring_bytes("doomed"));

    received *letter = scene_dead_letter(scene, "exhausted", 2);
    assert_false(letter->properties._flags & AMQP_BASIC_USER_ID_FLAG);
    assert_string_equal(received_text(letter, "x-original-user-id"), "guest");
    assert_string_equal(journal_await_call(scene->journal, "doomed", 3).exchange.text, "");
    assert_int_equal(scene_count(scene, RMQR_COUNT_REFUSALS), 0);
    received_free(letter);
    scene_finish(scene);
}

static void an_exchange_that_is_not_direct_is_refused(void **state) {
    test_scene *scene = *state;
    test_name exchange = unique_name("fanout");
    client_declare_exchange(scene->client, exchange.text, "fanout");
    scene_fixed_delay(scene, 1, 20);
    rmqr_options_set_copy_exchange(scene->options, exchange.text);
    scene_refused(scene, RMQR_E_CONFLICT, ARGS(exchange.text, "'direct'"));
}

/* Every way at once, so that they share the wait for the next attempt. */
static void a_letter_that_may_not_be_written_arrives_once_it_may(void **state) {
    (void)state;
    test_name user = unique_name("reader");
    test_name url = user_grant_write(user.text, "^$");
    test_scene *scenes[WAY_COUNT];
    for (int way = 0; way < WAY_COUNT; way++) {
        test_scene *scene = scenes[way] = scene_new((consumer_way)way);
        scene_reset_options(scene, url.text);
        rmqr_options_set_retries(scene->options, 0);
        rmqr_options_set_crash_quarantine(scene->options, false);
        scene_start(scene);
        scene_send(scene, "poison");
        journal_event refusal = journal_await_event(scene->journal, RMQR_EVENT_COPY_REFUSED, 1);
        assert_contains(refusal.text.text, scene->dlq.text);
        assert_contains(refusal.text.text, "ACCESS_REFUSED");
        assert_null(strstr(refusal.text.text, USER_PASSWORD));
        assert_int_equal(scene_count(scene, RMQR_COUNT_COPIES_IN_FLIGHT), 1);
    }
    user_grant_write(user.text, ".*");
    for (int way = 0; way < WAY_COUNT; way++) {
        test_scene *scene = scenes[way];
        received_free(scene_dead_letter(scene, "poison", 0));
        int64_t refused_for_ms = now_ms() - journal_await_call(scene->journal, "poison", 1).at_ms;
        assert_in_range(scene_count(scene, RMQR_COUNT_REFUSALS), 1, 7 + refused_for_ms / 5000);
        scene_finish(scene);
        assert_int_equal(journal_calls(scene->journal, NULL), 1);
        scene_free(scene);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_WAY(without_write_on_the_default_exchange_the_error_names_the_way_out, WAY_WORKER),
        ONE_WAY(without_write_on_the_default_exchange_the_error_names_the_way_out, WAY_DISPATCH),
        EACH_WAY(a_named_exchange_carries_a_message_with_another_users_id),
        ONE_WAY(an_exchange_that_is_not_direct_is_refused, WAY_WORKER),
        cmocka_unit_test(a_letter_that_may_not_be_written_arrives_once_it_may),
    };
    return cmocka_run_group_tests(tests, add_limited_user, NULL);
}
