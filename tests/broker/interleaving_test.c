/* Something happens on the broker at an exact point between two of the library's steps. */
#include "harness/desk.h"
#include "topology/upkeep.h"

#include <string.h>
#include <sys/socket.h>

#define DLQ "orders.dlq"

/* Called before each method that the library sends, but not for those that it causes itself. */
static void (*before_method)(amqp_channel_t channel, const amqp_method_t *method);
static amqp_connection_state_t sending; /* the connection that it is about to go on */
static test_desk *desk;
static int steps;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
int __real_amqp_send_frame(amqp_connection_state_t connection, const amqp_frame_t *frame);
int __wrap_amqp_send_frame(amqp_connection_state_t connection, const amqp_frame_t *frame);
/* NOLINTEND(bugprone-reserved-identifier) */

int __wrap_amqp_send_frame(amqp_connection_state_t connection, const amqp_frame_t *frame) {
    if (before_method && frame->frame_type == AMQP_FRAME_METHOD &&
        connection != desk->client->connection) {
        sending = connection;
        before_method(frame->channel, &frame->payload.method);
    }
    return __real_amqp_send_frame(connection, frame);
}

static int set_up(void **state) {
    *state = desk = desk_new_in_vhost(NULL);
    steps = 0;
    return 0;
}

static int tear_down(void **state) {
    before_method = NULL;
    return desk_teardown(state);
}

static bool declares(const amqp_method_t *method, const char *queue) {
    const amqp_queue_declare_t *declare = method->decoded;
    return method->id == AMQP_QUEUE_DECLARE_METHOD && declare->queue.len == strlen(queue) &&
           memcmp(declare->queue.bytes, queue, strlen(queue)) == 0;
}

static void declare_dlq(queue_type type) {
    client_declare(desk->client, DLQ, type,
                   type == QUEUE_QUORUM ? TABLE(entry_text("x-overflow", "reject-publish"),
                                                entry_int("x-delivery-limit", INT32_MAX))
                                        : amqp_empty_table);
}

static void pass_over_the_odd(const rmqr_letter *letter, rmqr_review *review, void *context) {
    (void)context;
    review->pass_over = ((const char *)letter->body.bytes)[letter->body.len - 1] % 2;
}

/* Reads the DLQ, or deletes every second letter, and checks how many letters that was. */
static void scan(bool deletes, int expected) {
    rmqr_options *options = rmqr_options_new(desk->url.text, "orders");
    rmqr_scan *run = rmqr_scan_new(options);
    rmqr_options_free(options);
    if (deletes)
        rmqr_scan_set_review_callback(run, pass_over_the_odd, NULL);
    rmqr_error error;
    if (deletes ? rmqr_scan_delete(run, DLQ, &error) : rmqr_scan_look(run, &error))
        fail_test("the run failed: %s", error.text);
    assert_int_equal(rmqr_scan_get_totals(run)->done, expected);
    rmqr_scan_free(run);
}

enum { MANY = 6000 };

static int last_acking_channel, acking_channels;

/* As when the scan that had the lock ends, and its letters return. */
static void fill_at_the_lock(amqp_channel_t channel, const amqp_method_t *method) {
    if (declares(method, DLQ ".scan") && steps++ == 0)
        client_send_numbered(desk->client, DLQ, MANY);
    if (method->id == AMQP_BASIC_ACK_METHOD && channel != last_acking_channel) {
        last_acking_channel = channel;
        acking_channels++;
    }
}

static void letters_that_were_hidden_at_first_are_spread_over_channels(void **state) {
    (void)state;
    declare_dlq(QUEUE_CLASSIC);
    before_method = fill_at_the_lock;
    scan(true, MANY / 2);
    assert_true(acking_channels >= MANY / 2 / 1000);
}

static int false_depths;

/* A scrape believes the depth of a DLQ that has no consumer. */
static void scrape(amqp_channel_t channel, const amqp_method_t *method) {
    (void)channel;
    steps += method->id == AMQP_BASIC_CONSUME_METHOD;
    false_depths +=
        client_consumers(desk->client, DLQ) == 0 && client_depth(desk->client, DLQ) < MANY;
}

static void a_classic_dlq_has_a_consumer_for_as_long_as_it_is_read(void **state) {
    (void)state;
    declare_dlq(QUEUE_CLASSIC);
    client_send_numbered(desk->client, DLQ, MANY);
    before_method = scrape;
    scan(false, MANY);
    assert_true(steps > 3);
    assert_int_equal(false_depths, 0);
}

static void a_classic_dlq_with_a_single_active_consumer_is_read_to_its_end(void **state) {
    (void)state;
    client_declare(desk->client, DLQ, QUEUE_CLASSIC,
                   TABLE(entry_bool("x-single-active-consumer", true)));
    client_send_numbered(desk->client, DLQ, 300);
    scan(false, 300);
}

static void outlast_the_network_timeout(amqp_channel_t channel, const amqp_method_t *method) {
    (void)channel;
    if (declares(method, DLQ ".probe.dlq") && steps++ == 0)
        sleep_ms(10100);
}

static void a_scan_waits_for_a_broker_that_is_slow_to_create_the_scratch_queue(void **state) {
    (void)state;
    declare_dlq(QUEUE_QUORUM);
    client_send_numbered(desk->client, DLQ, 3);
    before_method = outlast_the_network_timeout;
    scan(false, 3);
    assert_true(steps > 0);
}

static void refuse_the_second_scratch_queue(amqp_channel_t channel, const amqp_method_t *method) {
    (void)channel;
    if (declares(method, DLQ ".probe.dlq") && ++steps == 2)
        api_set_vhost_limit(desk->vhost.text, "max-queues", 1);
}

/* The first measurement stops short of this limit, and the letter is one return from its end. */
static void a_worn_letter_is_renewed_if_the_limit_cannot_be_measured_again(void **state) {
    (void)state;
    enum { LIMIT = 6 };
    api_set_policy(desk->vhost.text, "limit", ".*", 0,
                   format_name("{\"delivery-limit\": %d}", LIMIT).text);
    declare_dlq(QUEUE_QUORUM);
    client_send_numbered(desk->client, DLQ, 1);
    for (int i = 0; i < LIMIT; i++) {
        json_decref(api_call(
            "POST", format_name("queues/%s/" DLQ "/get", desk->vhost.text).text,
            "{\"count\": 1, \"ackmode\": \"reject_requeue_true\", \"encoding\": \"auto\"}"));
        desk_expect_depth(desk, DLQ, 1);
    }
    before_method = refuse_the_second_scratch_queue;
    scan(false, 1);
    assert_int_equal(steps, 2);
    assert_int_equal(client_depth(desk->client, DLQ), 1);
}

static void tell(const char *queue, const char *function) {
    broker_ctl(
        ARGS("eval", format_name("{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<\"%s\">>, "
                                 "queue, <<\"%s\">>)), sys:%s(amqqueue:get_pid(Q)).",
                                 desk->vhost.text, queue, function)
                         .text));
}

/* Such a queue is what a broker leaves if it is killed during a scan's first second. */
static void a_scratch_queue_that_answers_nothing_is_replaced(void **state) {
    (void)state;
    declare_dlq(QUEUE_QUORUM);
    client_send_numbered(desk->client, DLQ, 3);
    client_declare(desk->client, DLQ ".probe.dlq", QUEUE_QUORUM, amqp_empty_table);
    tell(DLQ ".probe.dlq", "suspend");
    scan(false, 3);
    assert_int_equal(client_depth(desk->client, DLQ ".probe.dlq"), -1);
}

static int cuts;

/* At the second window, and again as the next connection takes the lock. */
static void cut_twice(amqp_channel_t channel, const amqp_method_t *method) {
    (void)channel;
    steps += method->id == AMQP_BASIC_QOS_METHOD;
    if ((cuts == 0 && steps == 2) || (cuts == 1 && declares(method, DLQ ".scan"))) {
        cuts++;
        shutdown(amqp_get_sockfd(sending), SHUT_RDWR);
    }
}

static void a_scan_survives_a_second_lost_connection_while_it_recovers(void **state) {
    (void)state;
    declare_dlq(QUEUE_CLASSIC);
    client_send_numbered(desk->client, DLQ, 300);
    before_method = cut_twice;
    scan(false, 300);
    assert_int_equal(cuts, 2);
}

static void resume_after_one_look(amqp_channel_t channel, const amqp_method_t *method) {
    (void)channel;
    if (steps == 0 && !declares(method, DLQ))
        return;
    if (++steps == 2)
        tell(DLQ, "resume");
}

/* Renews a DLQ that holds "0" and "1", as a worker does, and checks that "0" is still first. */
static void renew_and_expect_the_order(bool may_take) {
    rmqr_options *options = rmqr_options_new(desk->url.text, "orders");
    rmqr_options_set_network_timeout_ms(options, 2 * (int64_t)PATIENCE_MS);
    static rmqr_config config;
    assert_int_equal(rmqr_config_init(&config, options, true, NULL), RMQR_OK);
    rmqr_link link;
    rmqr_link_init(&link, options, "testing", (rmqr_listener){0});
    assert_int_equal(rmqr_link_open(&link), RMQR_OK);
    rmqr_setup setup = {.config = &config};
    setup.roster.presence[RMQR_DLQ] = RMQR_PRESENT;
    setup.queues[RMQR_DLQ].type = RMQR_TYPE_QUORUM;
    assert_int_equal(rmqr_renew(&setup, &link, RMQR_DLQ, may_take, NULL), RMQR_OK);
    rmqr_link_destroy(&link);
    rmqr_options_free(options);
    received *first = client_get(desk->client, DLQ, PATIENCE_MS);
    assert_string_equal(first->body.bytes, "0");
    received_free(first);
}

/* The broker says that a quorum queue which is slow to answer is empty. */
static void the_upkeep_takes_nothing_from_a_busy_dlq(void **state) {
    (void)state;
    declare_dlq(QUEUE_QUORUM);
    client_send_numbered(desk->client, DLQ, 2);
    tell(DLQ, "suspend");
    before_method = resume_after_one_look;
    renew_and_expect_the_order(false);
}

static void unlock_after_one_try(amqp_channel_t channel, const amqp_method_t *method) {
    (void)channel;
    if (declares(method, DLQ ".scan") && ++steps == 2)
        client_delete(desk->client, DLQ ".scan");
}

static void a_renewal_that_follows_another_keeps_the_order(void **state) {
    (void)state;
    declare_dlq(QUEUE_QUORUM);
    client_send_numbered(desk->client, DLQ, 2);
    assert_non_null(amqp_queue_declare(desk->client->connection, CLIENT_CHANNEL,
                                       amqp_cstring_bytes(DLQ ".scan"), false, false, true, false,
                                       amqp_empty_table));
    before_method = unlock_after_one_try;
    renew_and_expect_the_order(true);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(letters_that_were_hidden_at_first_are_spread_over_channels),
        TEST(a_classic_dlq_has_a_consumer_for_as_long_as_it_is_read),
        TEST(a_classic_dlq_with_a_single_active_consumer_is_read_to_its_end),
        TEST(a_scan_waits_for_a_broker_that_is_slow_to_create_the_scratch_queue),
        TEST(a_worn_letter_is_renewed_if_the_limit_cannot_be_measured_again),
        TEST(a_scratch_queue_that_answers_nothing_is_replaced),
        TEST(a_scan_survives_a_second_lost_connection_while_it_recovers),
        TEST(the_upkeep_takes_nothing_from_a_busy_dlq),
        TEST(a_renewal_that_follows_another_keeps_the_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
