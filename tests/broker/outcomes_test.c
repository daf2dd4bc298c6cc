/* The main job: what becomes of a message, and what the handler, events and counters say of it. */
#include "harness/scene.h"

#include <regex.h>
#include <string.h>
#include <unistd.h>

static void assert_utc_time(const char *text) {
    regex_t format;
    assert_int_equal(regcomp(&format,
                             "^2[0-9]{3}(-[0-9]{2}){2}T([0-9]{2}:){2}[0-9]{2}\\.[0-9]{3}Z$",
                             REG_EXTENDED | REG_NOSUB),
                     0);
    assert_int_equal(regexec(&format, text, 0, NULL, 0), 0);
    regfree(&format);
}

static void each_kind_of_message_is_acked_and_counted(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 2, 30);
    scene_start(scene);
    scene_send(scene, "poison");
    received_free(scene_dead_letter(scene, "poison", 0));
    scene_send(scene, "ok");
    scene_send(scene, "flaky");
    scene_send(scene, "doomed");
    received_free(scene_dead_letter(scene, "exhausted", 2));
    journal_await_call(scene->journal, "flaky", 2);
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 2);

    /* A host that acks for itself never tells the engine of a success. */
    uint64_t successes = scene->way == WAY_SUBMIT ? 0 : 2;
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_SUCCEEDED) == successes, PATIENCE_MS);
    assert_int_equal(scene_count(scene, RMQR_COUNT_RETRIED), 3);
    assert_int_equal(scene_count(scene, RMQR_COUNT_DEAD_POISON), 1);
    assert_int_equal(scene_count(scene, RMQR_COUNT_DEAD_EXHAUSTED), 1);
    assert_int_equal(scene_count(scene, RMQR_COUNT_REFUSALS), 0);
    assert_int_equal(scene_count(scene, (rmqr_counter)1000), 0);
    scene_finish(scene);
    assert_int_equal(journal_calls(scene->journal, "ok"), 1);
    assert_int_equal(journal_calls(scene->journal, "poison"), 1);
    assert_int_equal(journal_calls(scene->journal, "flaky"), 2);
    assert_int_equal(journal_calls(scene->journal, "doomed"), 3);
}

static void the_dead_letter_and_the_events_tell_the_same_story(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 2, 30);
    scene_start(scene);
    scene_send(scene, "doomed");
    received *letter = scene_dead_letter(scene, "exhausted", 2);
    scene_finish(scene);
    assert_string_equal(received_text(letter, "x-failure-reason"), "attempt 3 failed");
    assert_string_equal(received_text(letter, "x-first-failure-reason"), "attempt 1 failed");
    assert_int_equal(table_int(letter->headers, "x-failure-code"), TRANSIENT_CODE);
    assert_int_equal(table_find(letter->headers, "x-retry-count")->kind, AMQP_FIELD_KIND_I32);
    assert_contains(received_text(letter, "x-failed-by"), format_name(":%d", (int)getpid()).text);
    const char *first = received_text(letter, "x-first-failed-at");
    const char *last = received_text(letter, "x-failed-at");
    assert_utc_time(first);
    assert_utc_time(last);
    assert_true(strcmp(first, last) < 0);
    assert_null(table_find(letter->headers, "x-death"));
    assert_null(table_find(letter->headers, "x-first-death-queue"));

    journal_event retried = journal_await_event(scene->journal, RMQR_EVENT_RETRIED, 1);
    assert_string_equal(retried.name.text, "retried");
    assert_string_equal(retried.queue.text, scene->queue.text);
    assert_string_equal(retried.target.text, scene_lane(scene, 30).text);
    assert_string_equal(retried.failure_id.text, received_text(letter, "x-failure-id"));
    assert_string_equal(retried.failure_class.text, "");
    assert_string_equal(retried.body.text, "doomed");
    assert_string_equal(retried.reason.text, "attempt 1 failed");
    assert_int_equal(retried.code, TRANSIENT_CODE);
    assert_int_equal(retried.delay_ms, 30);
    assert_contains(retried.text.text, "retry 1 of 2 in 30 ms: attempt 1 failed");

    journal_event dead = journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    assert_string_equal(dead.name.text, "dead_lettered");
    assert_string_equal(dead.target.text, scene->dlq.text);
    assert_string_equal(dead.failure_id.text, retried.failure_id.text);
    assert_string_equal(dead.failure_class.text, "exhausted");
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_RETRIED), 2);
    received_free(letter);
}

static int quote_the_message(rmqr_message *message, void *context) {
    (void)context;
    const amqp_basic_properties_t *properties = rmqr_message_properties(message);
    const amqp_field_value_t *tenant = rmqr_message_header(message, "tenant");
    return rmqr_fail(message, 0, "priority %d, tenant %d, absent %d, reason '%s', alive %d",
                     properties->priority, tenant ? tenant->value.i32 : -1,
                     !rmqr_message_header(message, "tenan"), rmqr_message_reason(message),
                     rmqr_keep_alive(message));
}

static void the_handler_sees_the_producers_message_on_every_attempt(void **state) {
    test_scene *scene = *state;
    test_name exchange = unique_name("topic");
    client_declare_exchange(scene->client, exchange.text, "topic");
    client_bind(scene->client, scene->queue.text, exchange.text, "order.#");
    scene->handler = quote_the_message;
    scene_fixed_delay(scene, 2, 20);
    scene_start(scene);
    amqp_basic_properties_t properties = {._flags =
                                              AMQP_BASIC_PRIORITY_FLAG | AMQP_BASIC_HEADERS_FLAG,
                                          .priority = 3,
                                          .headers = TABLE(entry_int("tenant", 42))};
    client_publish(scene->client, exchange.text, "order.eu.created", &properties,
                   amqp_cstring_bytes("order"));

    received *letter = scene_dead_letter(scene, "exhausted", 2);
    assert_string_equal(received_text(letter, "x-failure-reason"),
                        "priority 3, tenant 42, absent 1, reason '', alive 1");
    assert_null(table_find(letter->headers, "x-first-failure-reason"));
    assert_int_equal(table_int(letter->headers, "x-failure-code"), -1);
    assert_string_equal(received_text(letter, "x-original-exchange"), exchange.text);
    assert_string_equal(received_text(letter, "x-original-routing-key"), "order.eu.created");
    for (int attempt = 1; attempt <= 3; attempt++) {
        journal_call call = journal_await_call(scene->journal, "order", attempt);
        assert_string_equal(call.exchange.text, exchange.text);
        assert_string_equal(call.routing_key.text, "order.eu.created");
        assert_int_equal(call.attempt, attempt);
        assert_int_equal(call.last_attempt, attempt == 3);
        assert_false(call.replayed);
    }
    received_free(letter);
    scene_finish(scene);
}

static int fail_silently(rmqr_message *message, void *context) {
    (void)message;
    (void)context;
    return POISON_CODE;
}

static void without_a_classifier_or_a_reason_a_failure_is_retried(void **state) {
    test_scene *scene = *state;
    scene->handler = fail_silently;
    rmqr_options_set_classifier(scene->options, NULL, NULL);
    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    scene_send(scene, "order");
    received *letter = scene_dead_letter(scene, "exhausted", 1);
    assert_string_equal(received_text(letter, "x-failure-reason"), "error 22");
    received_free(letter);
    scene_finish(scene);
}

static void a_letter_moved_back_as_it_is_has_a_fresh_budget(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 2, 20);
    scene_start(scene);
    scene_send(scene, "doomed");
    received *first = scene_dead_letter(scene, "exhausted", 2);
    /* What a shovel does. */
    client_publish(scene->client, "", scene->queue.text, &first->properties, first->body);

    received *second = scene_dead_letter(scene, "exhausted", 2);
    scene_finish(scene);
    assert_int_equal(journal_calls(scene->journal, "doomed"), 6);
    for (int attempt = 1; attempt <= 3; attempt++) {
        journal_call call = journal_await_call(scene->journal, "doomed", 3 + attempt);
        assert_int_equal(call.attempt, attempt);
        assert_true(call.replayed);
    }
    assert_int_equal(table_int(second->headers, "x-replay-count"), 1);
    assert_string_equal(received_text(second, "x-failure-id"),
                        received_text(first, "x-failure-id"));
    received_free(first);
    received_free(second);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_WAY(each_kind_of_message_is_acked_and_counted),
        EACH_WAY(the_dead_letter_and_the_events_tell_the_same_story),
        EACH_WAY(the_handler_sees_the_producers_message_on_every_attempt),
        EACH_WAY(without_a_classifier_or_a_reason_a_failure_is_retried),
        EACH_WAY(a_letter_moved_back_as_it_is_has_a_fresh_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
