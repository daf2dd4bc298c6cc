/* rmqr_submit and rmqr_poll, called step by step. */
#include "core/message.h"
#include "harness/fields.h"
#include "harness/submitter.h"

#include <math.h>
#include <stdlib.h>

static rmqr_message *submit_poison(rmqr_engine *engine) {
    return submit_failure(engine, NULL, amqp_cstring_bytes("order"), POISON_CODE);
}

static void many_copies_are_in_flight_and_each_is_reported_once(void **state) {
    enum { COPIES = 1000 };
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 600000);
    rmqr_engine *engine = start_engine(scene);
    assert_false(engine_is_readable(engine, 0));
    for (int i = 0; i < COPIES; i++)
        submit_failure(engine, NULL, (amqp_bytes_t){sizeof i, &i}, TRANSIENT_CODE);
    bool seen[COPIES] = {false};
    for (int i = 0; i < COPIES; i++) {
        rmqr_message *message = await_safe(engine, RMQR_RETRIED);
        const int *number = rmqr_message_body(message).bytes;
        assert_false(seen[*number]);
        seen[*number] = true;
        rmqr_message_free(message);
    }
    assert_false(engine_is_readable(engine, 0));
    assert_null(rmqr_poll(engine, NULL));
    assert_int_equal(client_depth(scene->client, scene_lane(scene, 600000).text), COPIES);
    rmqr_engine_free(engine);
}

static void calls_out_of_turn_are_refused(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_retries(scene->options, 0);
    rmqr_engine *engine = start_engine(scene);
    rmqr_error error;
    rmqr_message *message =
        rmqr_message_new(engine, NULL, amqp_empty_bytes, amqp_empty_bytes, amqp_empty_bytes, NULL);
    assert_int_equal(rmqr_submit(engine, message, 0, NULL, message, &error), RMQR_E_INVALID);
    assert_contains(error.text, "success");
    assert_int_equal(rmqr_submit(engine, message, 1, NULL, message, &error), RMQR_OK);
    assert_int_equal(rmqr_submit(engine, message, 1, NULL, message, &error), RMQR_E_INVALID);
    assert_int_equal(message->stage, RMQR_STAGE_COPYING);
    await_safe(engine, RMQR_DEAD);
    assert_int_equal(rmqr_submit(engine, message, 1, NULL, message, &error), RMQR_E_INVALID);
    assert_contains(error.text, "submitted already");
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 1);
    rmqr_message_free(message);
    rmqr_engine_free(engine);
}

static void a_header_that_no_broker_accepts_is_left_out_and_recorded(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 20);
    rmqr_engine *engine = start_engine(scene);
    char *long_name = filler(256);
    const amqp_table_entry_t unsendable[] = {
        entry_value("ratio", (amqp_field_value_t){.kind = 'U'}), entry_int(long_name, 1)};
    for (int i = 0; i < 2; i++) {
        amqp_basic_properties_t properties = {._flags = AMQP_BASIC_HEADERS_FLAG,
                                              .headers =
                                                  TABLE(unsendable[i], entry_int("tenant", 42))};
        submit_failure(engine, &properties, amqp_cstring_bytes("order"), TRANSIENT_CODE);
        rmqr_message_free(await_safe(engine, RMQR_DEAD));
        received *letter = scene_dead_letter(scene, "oversize", 0);
        assert_contains(received_text(letter, "x-omitted-headers"),
                        i == 0 ? "ratio (unsendable)" : "xxx (unsendable)");
        assert_int_equal(table_int(letter->headers, "tenant"), 42);
        received_free(letter);
    }
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);

    rmqr_error error;
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_TYPE_FLAG,
                                          .type = amqp_cstring_bytes(long_name)};
    assert_null(rmqr_message_new(engine, &properties, amqp_empty_bytes, amqp_empty_bytes,
                                 amqp_empty_bytes, &error));
    assert_contains(error.text, "255 bytes");
    free(long_name);
    rmqr_engine_free(engine);
}

static void a_freed_message_is_never_polled(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_retries(scene->options, 0);
    rmqr_engine *engine = start_engine(scene);
    rmqr_message *safe = submit_poison(engine);
    assert_true(engine_is_readable(engine, PATIENCE_MS));
    rmqr_message_free(safe);
    assert_false(engine_is_readable(engine, 0));

    for (int i = 0; i < 100; i++)
        rmqr_message_free(submit_poison(engine));
    rmqr_message *kept = submit_poison(engine);
    assert_ptr_equal(await_safe(engine, RMQR_DEAD), kept);
    WAIT_UNTIL(rmqr_engine_count(engine, RMQR_COUNT_COPIES_IN_FLIGHT) == 0, PATIENCE_MS);
    assert_null(rmqr_poll(engine, NULL));
    rmqr_message_free(kept);
    rmqr_engine_free(engine);
}

static void messages_outlive_the_engine_and_say_whether_they_were_safe(void **state) {
    test_scene *scene = *state;
    scene_fill_dlq(scene);
    scene_fixed_delay(scene, 1, 600000);
    rmqr_engine *engine = start_engine(scene);
    rmqr_message *refused = submit_poison(engine);
    rmqr_message *safe = submit_failure(engine, NULL, amqp_empty_bytes, TRANSIENT_CODE);
    assert_true(engine_is_readable(engine, PATIENCE_MS));
    rmqr_engine_free(engine);
    assert_int_equal(refused->outcome, RMQR_UNSETTLED);
    assert_int_equal(safe->outcome, RMQR_RETRIED);
    assert_true(bytes_are(rmqr_message_body(refused), "order"));
    rmqr_message_free(refused);
    rmqr_message_free(safe);
}

static void a_number_that_is_not_finite_is_retried_as_text_and_the_letter_says_so(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 20);
    rmqr_engine *engine = start_engine(scene);
    amqp_field_value_t limits[] = {FIELD(F32, f32, -INFINITY), FIELD(F64, f64, 1.5)};
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_HEADERS_FLAG,
        .headers = TABLE(entry_value("ratio", FIELD(F64, f64, NAN)), entry_int("tenant", 42),
                         entry_value("limits", FIELD(ARRAY, array, {2, limits})))};
    submit_failure(engine, &properties, amqp_cstring_bytes("order"), TRANSIENT_CODE);
    rmqr_message_free(await_safe(engine, RMQR_RETRIED));
    received *retry = client_get(scene->client, scene->queue.text, PATIENCE_MS);
    submit_failure(engine, &retry->properties, retry->body, TRANSIENT_CODE);
    rmqr_message_free(await_safe(engine, RMQR_DEAD));
    received_free(retry);

    received *letter = scene_dead_letter(scene, "exhausted", 1);
    limits[0] = FIELD(UTF8, bytes, amqp_cstring_bytes("-Infinity"));
    assert_has_entries(letter->headers,
                       TABLE(entry_text("ratio", "NaN"), entry_int("tenant", 42),
                             entry_value("limits", FIELD(ARRAY, array, {2, limits}))));
    assert_contains(received_text(letter, "x-altered-headers"), "text in: ratio, limits");
    received_free(letter);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
    rmqr_engine_free(engine);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_WAY(a_number_that_is_not_finite_is_retried_as_text_and_the_letter_says_so, WAY_SUBMIT),
        ONE_WAY(many_copies_are_in_flight_and_each_is_reported_once, WAY_SUBMIT),
        ONE_WAY(calls_out_of_turn_are_refused, WAY_SUBMIT),
        ONE_WAY(a_header_that_no_broker_accepts_is_left_out_and_recorded, WAY_SUBMIT),
        ONE_WAY(a_freed_message_is_never_polled, WAY_SUBMIT),
        ONE_WAY(messages_outlive_the_engine_and_say_whether_they_were_safe, WAY_SUBMIT),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
