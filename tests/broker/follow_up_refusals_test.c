/* Follow-ups that the broker does not take: unroutable ones, and those for a full queue. */
#include "harness/fields.h"
#include "harness/scene.h"

#include <stdlib.h>
#include <string.h>

static test_name exchange, good, full; /* `good` and `full` are queues */
static test_name lost_exchange;        /* of the follow-ups that are meant to be unroutable */

static void prepare(test_scene *scene, const char *exchange_type, rmqr_handler handler) {
    exchange = lost_exchange = unique_name("next");
    good = unique_name("good");
    full = unique_name("full");
    client_declare_exchange(scene->client, exchange.text, exchange_type);
    client_declare(scene->client, good.text, QUEUE_CLASSIC, amqp_empty_table);
    client_bind(scene->client, good.text, exchange.text, "good");
    scene->handler = handler;
}

static void finish(test_scene *scene) {
    scene_finish(scene);
    client_delete(scene->client, good.text);
    client_delete(scene->client, full.text);
}

static int number_of(amqp_bytes_t body) {
    return (int)strtol(format_name("%.*s", (int)body.len, (char *)body.bytes).text, NULL, 10);
}

/* The follow-ups of the even numbers have the key "lost", to which nothing is bound. */
static int lose_even(rmqr_message *message, void *context) {
    (void)context;
    const amqp_bytes_t body = rmqr_message_body(message);
    const bool lost = number_of(body) % 2 == 0;
    const amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_HEADERS_FLAG | AMQP_BASIC_MESSAGE_ID_FLAG | AMQP_BASIC_EXPIRATION_FLAG,
        .expiration = amqp_cstring_bytes("3600000"),
        .message_id = body,
        .headers = TABLE(entry_text("note", "kept"))};
    rmqr_emit(message, lost ? lost_exchange.text : exchange.text, lost ? "lost" : "good",
              &properties, body);
    return 0;
}

static rmqr_scan_totals replay(test_scene *scene) {
    rmqr_scan *scan = rmqr_scan_new(scene->options);
    rmqr_error error;
    if (rmqr_scan_replay(scan, &error))
        fail_test("%s", error.text);
    const rmqr_scan_totals totals = *rmqr_scan_get_totals(scan);
    rmqr_scan_free(scan);
    return totals;
}

static void an_unroutable_follow_up_is_a_dead_letter_that_a_replay_sends_on(void **state) {
    test_scene *scene = *state;
    prepare(scene, "direct", lose_even);
    scene_start(scene);
    scene_send(scene, "0");
    const journal_event event = journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    assert_string_equal(event.failure_class.text, "unroutable");
    assert_string_equal(event.target.text, scene->dlq.text);
    assert_contains(event.text.text, exchange.text);
    assert_int_equal(scene_count(scene, RMQR_COUNT_DEAD_UNROUTABLE), 1);
    assert_int_equal(scene_count(scene, RMQR_COUNT_FOLLOW_UPS), 0);
    scene_stop(scene);
    assert_int_equal(journal_calls(scene->journal, NULL), 1);

    assert_int_equal(replay(scene).stuck, 1);
    client_bind(scene->client, good.text, exchange.text, "lost");
    assert_int_equal(replay(scene).done, 1);
    received *sent = client_get(scene->client, good.text, PATIENCE_MS);
    assert_string_equal(sent->exchange, exchange.text);
    assert_string_equal(sent->routing_key, "lost");
    assert_string_equal(sent->body.bytes, "0");
    assert_true(bytes_are(sent->properties.message_id, "0"));
    assert_true(sent->properties._flags & AMQP_BASIC_EXPIRATION_FLAG);
    assert_true(bytes_are(sent->properties.expiration, "3600000"));
    assert_string_equal(received_text(sent, "note"), "kept");
    assert_int_equal(sent->headers.num_entries, 3); /* with who replayed it, and when */
    received_free(sent);
    assert_int_equal(scene_depth(scene), 0);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
    client_delete(scene->client, good.text);
}

static void an_import_sends_an_unroutable_follow_up_on(void **state) {
    test_scene *scene = *state;
    prepare(scene, "direct", lose_even);
    scene_start(scene);
    scene_send(scene, "0");
    received *letter = scene_dead_letter(scene, "unroutable", 0);
    client_bind(scene->client, good.text, exchange.text, "lost");
    /* On any other copy, these two would become headers of ours. */
    letter->properties._flags |= AMQP_BASIC_USER_ID_FLAG | AMQP_BASIC_EXPIRATION_FLAG;
    letter->properties.user_id = amqp_cstring_bytes("somebody");
    letter->properties.expiration = amqp_cstring_bytes("7200000");
    rmqr_import *import = rmqr_import_new(scene->options, NULL, NULL, NULL);
    assert_int_equal(
        rmqr_import_send(import, scene->queue.text, &letter->properties, letter->body, 1, NULL),
        RMQR_OK);
    assert_int_equal(rmqr_import_finish(import, NULL), RMQR_OK);
    rmqr_import_free(import);
    received_free(letter);
    assert_int_equal(client_depth(scene->client, good.text), 1);
    received *sent = client_get(scene->client, good.text, PATIENCE_MS);
    assert_int_equal(sent->headers.num_entries, 3); /* its own, who imported it, and when */
    received_free(sent);
    finish(scene);
}

static void keep_why(const rmqr_letter *letter, void *why) {
    *(test_name *)why = format_name("%s: %s", letter->target, letter->why);
}

static void a_follow_up_for_a_missing_queue_is_stuck_before_it_is_sent(void **state) {
    test_scene *scene = *state;
    const test_name missing = unique_name("missing");
    client_declare(scene->client, scene->dlq.text, QUEUE_CLASSIC, amqp_empty_table);
    client_send(scene->client, scene->dlq.text, "0",
                TABLE(entry_text("x-failure-class", "unroutable"),
                      entry_text("x-original-queue", scene->queue.text),
                      entry_text("x-original-exchange", ""),
                      entry_text("x-original-routing-key", missing.text)));
    for (int dry_run = 0; dry_run <= 1; dry_run++) {
        test_name why = {""};
        rmqr_scan *scan = rmqr_scan_new(scene->options);
        rmqr_scan_set_dry_run(scan, dry_run);
        rmqr_scan_set_callback(scan, keep_why, &why);
        assert_int_equal(rmqr_scan_replay(scan, NULL), RMQR_OK);
        assert_int_equal(rmqr_scan_get_totals(scan)->stuck, 1);
        assert_int_equal(rmqr_scan_get_totals(scan)->done, 0);
        assert_string_equal(
            why.text,
            format_name("%s: the queue does not exist, or its node is down", missing.text).text);
        rmqr_scan_free(scan);
    }
    client_declare(scene->client, missing.text, QUEUE_CLASSIC, amqp_empty_table);
    assert_int_equal(replay(scene).done, 1);
    assert_int_equal(client_depth(scene->client, missing.text), 1);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
    client_delete(scene->client, missing.text);
}

/* On its retry it reuses the delivery's headers, which name the delivery's own exchange and key. */
static int pass_on_with_more_keys(rmqr_message *message, void *context) {
    (void)context;
    if (rmqr_message_attempt(message) == 1)
        return TRANSIENT_CODE;
    amqp_basic_properties_t properties = *rmqr_message_properties(message);
    amqp_table_entry_t entries[64];
    const int count = properties.headers.num_entries;
    memcpy(entries, properties.headers.entries, (size_t)count * sizeof *entries);
    amqp_field_value_t keys[] = {entry_text("", "seen").value, entry_text("", "blind").value};
    entries[count] =
        entry_value("CC", (amqp_field_value_t){AMQP_FIELD_KIND_ARRAY, {.array = {1, &keys[0]}}});
    entries[count + 1] =
        entry_value("BCC", (amqp_field_value_t){AMQP_FIELD_KIND_ARRAY, {.array = {1, &keys[1]}}});
    properties.headers = (amqp_table_t){count + 2, entries};
    rmqr_emit(message, exchange.text, "lost", &properties, rmqr_message_body(message));
    return 0;
}

static void a_replay_takes_the_whole_route_of_the_follow_up(void **state) {
    test_scene *scene = *state;
    prepare(scene, "direct", pass_on_with_more_keys);
    scene_fixed_delay(scene, 1, SCENE_DELAY_MS);
    scene_start(scene);
    scene_send(scene, "0");
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    client_declare(scene->client, full.text, QUEUE_CLASSIC, amqp_empty_table);
    client_bind(scene->client, good.text, exchange.text, "seen");
    client_bind(scene->client, full.text, exchange.text, "blind");
    assert_int_equal(replay(scene).done, 1);
    assert_int_equal(client_depth(scene->client, good.text), 1);
    assert_int_equal(client_depth(scene->client, full.text), 1);
    finish(scene);
}

static int emit_with_full_headers(rmqr_message *message, void *context) {
    (void)context;
    char *text = filler(129000);
    const amqp_basic_properties_t properties = {._flags = AMQP_BASIC_HEADERS_FLAG,
                                                .headers = TABLE(entry_text("large", text))};
    rmqr_emit(message, exchange.text, "lost", &properties, amqp_cstring_bytes("follow-up"));
    free(text);
    return 0;
}

static void a_message_is_stored_in_place_of_a_follow_up_with_no_room_for_its_route(void **state) {
    test_scene *scene = *state;
    prepare(scene, "direct", emit_with_full_headers);
    scene_start(scene);
    scene_send(scene, "0");
    received *letter = scene_dead_letter(scene, "poison", 0);
    assert_string_equal(letter->body.bytes, "0");
    assert_contains(received_text(letter, "x-failure-reason"), "routing key 'lost'");
    received_free(letter);
    finish(scene);
}

enum { MANY = 2000, PREFETCH = 20 };

static void run_many(test_scene *scene) {
    /* On a busy machine, a shorter one could end a trial early, and repeat follow-ups. */
    rmqr_options_set_network_timeout_ms(scene->options, (int64_t)4 * PATIENCE_MS);
    rmqr_options_set_prefetch(scene->options, PREFETCH);
    client_send_numbered(scene->client, scene->queue.text, MANY);
    scene_start(scene);
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_FOLLOW_UPS) == MANY / 2, 2 * PATIENCE_MS);
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_DEAD_UNROUTABLE) == MANY / 2, PATIENCE_MS);
    /* Only those in their grace were tried again, so no others waited behind a grace. */
    assert_in_range(scene_count(scene, RMQR_COUNT_REFUSALS), 1, PREFETCH / 2 * 6);
    char *metrics = rmqr_worker_metrics(consumer_worker(scene->consumer), NULL);
    assert_contains(metrics, format_name("class=\"unroutable\"} %d\n", MANY / 2).text);
    free(metrics);
    scene_stop(scene);
    assert_int_equal(journal_calls(scene->journal, NULL), MANY);
    assert_int_equal(scene_depth(scene), 0);
    assert_int_equal(client_depth(scene->client, good.text), MANY / 2);
}

static void replay_many(test_scene *scene) {
    client_bind(scene->client, good.text, lost_exchange.text, "lost");
    assert_int_equal(replay(scene).done, MANY / 2);
    assert_int_equal(client_depth(scene->client, good.text), MANY);
    client_delete(scene->client, good.text);
}

static void unroutable_follow_ups_that_outnumber_the_prefetch_hold_up_no_others(void **state) {
    test_scene *scene = *state;
    prepare(scene, "direct", lose_even);
    run_many(scene);
    replay_many(scene);
}

static void a_missing_exchange_neither_holds_up_nor_repeats_the_others(void **state) {
    test_scene *scene = *state;
    prepare(scene, "direct", lose_even);
    lost_exchange = unique_name("missing");
    run_many(scene);
    assert_int_equal(replay(scene).stuck, MANY / 2);
    client_declare_exchange(scene->client, lost_exchange.text, "direct");
    replay_many(scene);
}

static void an_unroutable_follow_up_waits_for_a_full_dlq(void **state) {
    test_scene *scene = *state;
    prepare(scene, "direct", lose_even);
    rmqr_options_set_prefetch(scene->options, 1);
    scene_fill_dlq(scene);
    scene_start(scene);
    scene_send(scene, "0");
    scene_await_text(scene, RMQR_EVENT_COPY_REFUSED, scene->dlq.text);
    assert_int_equal(scene_count(scene, RMQR_COUNT_COPIES_IN_FLIGHT), 1);
    scene_mend_dlq(scene);
    received_free(scene_dead_letter(scene, "unroutable", 0));
    finish(scene);
}

static int announce(rmqr_message *message, void *context) {
    (void)context;
    rmqr_emit(message, exchange.text, "good", NULL, rmqr_message_body(message));
    return 0;
}

static int announce_with_own_key(rmqr_message *message, void *context) {
    (void)context;
    const amqp_bytes_t body = rmqr_message_body(message);
    rmqr_emit(message, exchange.text, format_name("order.%d", number_of(body)).text, NULL, body);
    return 0;
}

static void declare_full(test_scene *scene, const char *key, int length) {
    client_declare(
        scene->client, full.text, QUEUE_CLASSIC,
        TABLE(entry_int("x-max-length", length), entry_text("x-overflow", "reject-publish")));
    client_bind(scene->client, full.text, exchange.text, key);
    client_send_numbered(scene->client, full.text, length);
}

static void empty_full(test_scene *scene) {
    assert_non_null(
        amqp_queue_purge(scene->client->connection, CLIENT_CHANNEL, amqp_cstring_bytes(full.text)));
}

enum { ANNOUNCED = 200, HELD = 50 };

/* Each held follow-up may have been sent once before the first refusal came. Then there are probes.
 */
static void check_back_pressure(test_scene *scene) {
    declare_full(scene, "", ANNOUNCED);
    rmqr_options_set_prefetch(scene->options, HELD);
    client_send_numbered(scene->client, scene->queue.text, ANNOUNCED);
    const int64_t started_ms = now_ms();
    scene_start(scene);
    WAIT_UNTIL(rmqr_worker_state(consumer_worker(scene->consumer), NULL) == RMQR_STATE_BLOCKED,
               PATIENCE_MS);
    scene_await_text(scene, RMQR_EVENT_COPY_REFUSED, "full");
    assert_int_equal(journal_calls(scene->journal, NULL), HELD);
    empty_full(scene);
    const int64_t most_probes = 8 + (now_ms() - started_ms) / 15000;

    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_FOLLOW_UPS) == ANNOUNCED, 2 * PATIENCE_MS);
    assert_in_range(client_depth(scene->client, good.text), ANNOUNCED,
                    ANNOUNCED + HELD + most_probes);
    assert_int_equal(client_depth(scene->client, full.text), ANNOUNCED);
    assert_int_equal(journal_calls(scene->journal, NULL), ANNOUNCED);
}

static void a_full_subscriber_is_back_pressure_with_one_probe(void **state) {
    test_scene *scene = *state;
    prepare(scene, "fanout", announce);
    check_back_pressure(scene);
    for (int number = 0; number < ANNOUNCED; number++) {
        received *next = client_get(scene->client, full.text, PATIENCE_MS);
        assert_int_equal(number_of(next->body), number);
        received_free(next);
    }
    finish(scene);
}

static void many_routing_keys_share_that_probe(void **state) {
    test_scene *scene = *state;
    prepare(scene, "fanout", announce_with_own_key);
    check_back_pressure(scene);
    finish(scene);
}

static void a_full_queue_holds_up_no_other_routing_key(void **state) {
    enum { OTHERS = 300 };
    test_scene *scene = *state;
    prepare(scene, "direct", lose_even);
    declare_full(scene, "lost", 1);
    scene_start(scene);
    scene_send(scene, "0");
    scene_await_text(scene, RMQR_EVENT_COPY_REFUSED, "full");
    for (int i = 0; i < OTHERS; i++)
        scene_send(scene, "1");
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_FOLLOW_UPS) == OTHERS, PATIENCE_MS);
    empty_full(scene);
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_FOLLOW_UPS) == OTHERS + 1, PATIENCE_MS);
    assert_int_equal(client_depth(scene->client, good.text), OTHERS);
    finish(scene);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_WAY(an_unroutable_follow_up_is_a_dead_letter_that_a_replay_sends_on, WAY_WORKER),
        ONE_WAY(an_unroutable_follow_up_is_a_dead_letter_that_a_replay_sends_on, WAY_DISPATCH),
        ONE_WAY(an_import_sends_an_unroutable_follow_up_on, WAY_DISPATCH),
        ONE_WAY(a_follow_up_for_a_missing_queue_is_stuck_before_it_is_sent, WAY_DISPATCH),
        ONE_WAY(a_replay_takes_the_whole_route_of_the_follow_up, WAY_DISPATCH),
        ONE_WAY(a_message_is_stored_in_place_of_a_follow_up_with_no_room_for_its_route,
                WAY_DISPATCH),
        ONE_WAY(unroutable_follow_ups_that_outnumber_the_prefetch_hold_up_no_others, WAY_WORKER),
        ONE_WAY(a_missing_exchange_neither_holds_up_nor_repeats_the_others, WAY_WORKER),
        ONE_WAY(an_unroutable_follow_up_waits_for_a_full_dlq, WAY_WORKER),
        ONE_WAY(a_full_subscriber_is_back_pressure_with_one_probe, WAY_WORKER),
        ONE_WAY(many_routing_keys_share_that_probe, WAY_WORKER),
        ONE_WAY(a_full_queue_holds_up_no_other_routing_key, WAY_WORKER),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
