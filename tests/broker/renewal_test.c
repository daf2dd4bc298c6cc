/* One renewal of one queue, as a worker's upkeep makes it, and the lock that it holds meanwhile. */
#include "base/clock.h"
#include "dlq/letter.h"
#include "harness/scene.h"
#include "harness/users.h"
#include "message/moment.h"
#include "topology/upkeep.h"

enum { TTL_MS = 600000, LONG_QUEUE = 150 };

typedef struct {
    test_scene *scene;
    rmqr_config config;
    rmqr_link link;
    rmqr_setup setup;
    size_t lane_index;
    test_name lane;
} rig;

static int set_up(void **state) {
    static rig the_rig;
    rig *at = *state = &the_rig;
    at->scene = scene_new(WAY_WORKER);
    scene_fixed_delay(at->scene, 1, TTL_MS);
    assert_int_equal(rmqr_queues_declare(at->scene->options, NULL), RMQR_OK);
    assert_int_equal(rmqr_config_init(&at->config, at->scene->options, true, NULL), RMQR_OK);
    rmqr_link_init(&at->link, &at->config.options, "testing", (rmqr_listener){0});
    assert_int_equal(rmqr_link_open(&at->link), RMQR_OK);
    rmqr_setup_init(&at->setup, &at->config, NULL, NULL);
    assert_int_equal(rmqr_setup_start(&at->setup, &at->link, true, NULL), RMQR_OK);
    at->lane_index = rmqr_suspect_queue(&at->config) - 1;
    at->lane = scene_lane(at->scene, TTL_MS);
    return 0;
}

static int tear_down(void **state) {
    rig *at = *state;
    rmqr_setup_release(&at->setup);
    rmqr_link_destroy(&at->link);
    scene_free(at->scene);
    return 0;
}

/* The broker would keep it for the whole TTL. Only its header says that it is due sooner. */
static void add_retry(rig *at, int number, int64_t due_unix_ms) {
    char failed_at[RMQR_MOMENT_SIZE];
    rmqr_moment_write(failed_at, due_unix_ms - TTL_MS);
    client_send(at->scene->client, at->lane.text, format_name("%d", number).text,
                TABLE(entry_text("x-failed-at", failed_at)));
}

static void renew_lane(rig *at) {
    assert_int_equal(rmqr_renew(&at->setup, &at->link, at->lane_index, true, NULL), RMQR_OK);
}

/* It checks that the message has been neither copied nor given back. */
static void expect_untouched(rig *at, const char *queue, int number) {
    received *message = client_get(at->scene->client, queue, PATIENCE_MS);
    assert_string_equal(message->body.bytes, format_name("%d", number).text);
    assert_false(message->redelivered);
    assert_null(table_find(message->headers, "x-renewed-id"));
    received_free(message);
}

static void a_retry_that_is_due_goes_back_and_the_others_stay_as_they_are(void **state) {
    rig *at = *state;
    for (int i = 0; i < LONG_QUEUE; i++)
        add_retry(at, i, rmqr_unix_ms() + (i == 0 ? 0 : TTL_MS));
    renew_lane(at);
    /* Before RabbitMQ 4 a renewal takes nothing. */
    bool takes = broker_major_version() >= 4;
    for (int i = 0; i < LONG_QUEUE; i++)
        expect_untouched(at, i == 0 && takes ? at->scene->queue.text : at->lane.text, i);
}

static void a_retry_that_is_nearly_due_does_not_go_back_early(void **state) {
    rig *at = *state;
    int64_t due_unix_ms = rmqr_unix_ms() + 100;
    add_retry(at, 0, due_unix_ms);
    renew_lane(at);
    bool takes = broker_major_version() >= 4;
    assert_true(!takes || rmqr_unix_ms() >= due_unix_ms);
    expect_untouched(at, takes ? at->scene->queue.text : at->lane.text, 0);
}

/* It would be replayed to the retry queue, if it reached the DLQ with the broker's headers. */
static void a_retry_that_was_sent_on_its_way_has_not_failed_in_its_retry_queue(void **state) {
    rig *at = *state;
    const char *queue = at->scene->queue.text;
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_HEADERS_FLAG | AMQP_BASIC_EXPIRATION_FLAG,
        /* Before RabbitMQ 4 it is left to expire. */
        .expiration = amqp_cstring_bytes(broker_major_version() >= 4 ? "60000" : "100"),
        .headers = TABLE(entry_text("x-failed-at", "2020-01-01T00:00:00.000Z"),
                         entry_text("x-failure-id", "id"), entry_text("x-original-queue", queue))};
    client_publish(at->scene->client, "", at->lane.text, &properties, amqp_cstring_bytes("order"));
    renew_lane(at);
    received *message = client_get(at->scene->client, queue, PATIENCE_MS);
    assert_false(message->properties._flags & AMQP_BASIC_EXPIRATION_FLAG);
    assert_true(broker_major_version() < 4 || !table_find(message->headers, "x-delivery-count"));
    static rmqr_reading reading;
    rmqr_letter_read(&reading, &(rmqr_content){.properties = message->properties}, 0);
    assert_string_equal(reading.letter.queue, queue);
    received_free(message);
}

static rig *onlooker;
static rmqr_shape nameplate;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
int __real_amqp_send_frame(amqp_connection_state_t connection, const amqp_frame_t *frame);
int __wrap_amqp_send_frame(amqp_connection_state_t connection, const amqp_frame_t *frame);
/* NOLINTEND(bugprone-reserved-identifier) */

/* The onlooker reads the nameplate at the moment when another link takes a message. */
int __wrap_amqp_send_frame(amqp_connection_state_t connection, const amqp_frame_t *frame) {
    if (onlooker && frame->frame_type == AMQP_FRAME_METHOD &&
        frame->payload.method.id == AMQP_BASIC_GET_METHOD)
        rmqr_shape_learn(&onlooker->link, format_name("%s.scan.by", onlooker->lane.text).text, NULL,
                         &nameplate, NULL);
    return __real_amqp_send_frame(connection, frame);
}

static void a_renewal_names_itself_though_it_may_not_write_to_the_default_exchange(void **state) {
    rig *at = *state;
    test_name exchange = format_name("%s.x", at->scene->queue.text);
    client_declare_exchange(at->scene->client, exchange.text, "direct");
    client_bind(at->scene->client, at->lane.text, exchange.text, at->lane.text);
    rmqr_options_set_copy_exchange(&at->config.options, exchange.text);
    test_name url = user_grant(unique_name("worker").text, ".*", "[.]x$", ".*");
    rmqr_options *options = rmqr_options_new(url.text, at->scene->queue.text);
    rmqr_options_set_copy_exchange(options, exchange.text);
    rmqr_link worker;
    rmqr_link_init(&worker, options, "testing", (rmqr_listener){0});
    assert_int_equal(rmqr_link_open(&worker), RMQR_OK);

    add_retry(at, 0, rmqr_unix_ms() + TTL_MS);
    onlooker = at;
    assert_int_equal(rmqr_renew(&at->setup, &worker, at->lane_index, true, NULL), RMQR_OK);
    onlooker = NULL;
    const char *holder = rmqr_shape_text(&nameplate, RMQR_DLX_KEY);
    assert_contains(holder ? holder : "nobody",
                    broker_major_version() >= 4 ? RMQR_RENEWING_WORKER : "nobody");
    assert_int_equal(client_depth(at->scene->client, format_name("%s.scan.by", at->lane.text).text),
                     -1);
    rmqr_link_destroy(&worker);
    rmqr_options_free(options);
}

/* A scan of an earlier release has no nameplate. A renewal would be awaited for three timeouts. */
static void a_holder_with_no_name_is_not_awaited(void **state) {
    rig *at = *state;
    const char *dlq = at->scene->dlq.text;
    assert_non_null(amqp_queue_declare(at->scene->client->connection, CLIENT_CHANNEL,
                                       amqp_cstring_bytes(format_name("%s.scan", dlq).text), false,
                                       false, true, false, amqp_empty_table));
    rmqr_queue_lock lock = {0};
    rmqr_error error;
    int64_t start_ms = rmqr_now_ms();
    assert_int_equal(rmqr_queue_lock_take(&lock, &at->link, dlq, 0, &error), RMQR_E_BUSY);
    assert_true(rmqr_now_ms() - start_ms < 3 * at->config.options.network_timeout_ms);
    assert_contains(error.text, "another scan");
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_retry_that_is_due_goes_back_and_the_others_stay_as_they_are),
        TEST(a_retry_that_is_nearly_due_does_not_go_back_early),
        TEST(a_retry_that_was_sent_on_its_way_has_not_failed_in_its_retry_queue),
        TEST(a_renewal_names_itself_though_it_may_not_write_to_the_default_exchange),
        TEST(a_holder_with_no_name_is_not_awaited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
