/* Looking at a DLQ loses nothing, keeps the order and always ends. */
#include "harness/command.h"
#include "harness/dlq_rig.h"
#include "harness/users.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static rmqr_status look(dlq_rig *rig) { return rmqr_scan_look(rig->scan, &rig->error); }

static void thirty_looks_lose_nothing_and_keep_the_order(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 300, 0);
    dlq_check_order(rig, 0, 1, 300);
    test_name id = rig->reports[0].id;
    assert_string_not_equal(id.text, rig->reports[1].id.text);
    for (int i = 1; i < 30; i++) {
        dlq_scan(rig);
        dlq_check(rig, look(rig), 300, 0, 0);
        assert_string_equal(rig->reports[0].id.text, id.text);
    }
    dlq_check_order(rig, 0, 1, 300);
}

static void stop_at_the_third(dlq_rig *rig, const rmqr_letter *letter) {
    (void)letter;
    if (rig->count == 3)
        rmqr_scan_stop(rig->scan);
}

static void partial_looks_keep_the_order(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 600, 0);
    for (int round = 0; round < 2; round++) {
        rmqr_scan_set_limit(dlq_scan(rig), 5);
        dlq_check(rig, look(rig), 5, 0, 0);
        assert_int_equal(rmqr_scan_get_totals(rig->scan)->depth, 600);
        assert_int_equal(client_depth(rig->client, rig->dlq), 600);
        dlq_check_order(rig, 0, 1, 600);
    }
    dlq_scan(rig);
    rig->on_letter = stop_at_the_third;
    dlq_check(rig, look(rig), 3, 0, 0);
    assert_true(rmqr_scan_get_totals(rig->scan)->stopped);
    dlq_check_order(rig, 0, 1, 600);
}

static void more_letters_than_a_prefetch_can_hold(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 70000, 0);
    dlq_check_order(rig, 0, 1, 70000);
}

static void a_default_quorum_queue_is_refused_where_it_has_a_limit(void **state) {
    dlq_rig *rig = *state;
    dlq_remake(rig, QUEUE_QUORUM, amqp_empty_table);
    dlq_fill(rig, rig->queue, 0, 40, 0);
    for (int i = 0; i < 30; i++) {
        dlq_scan(rig);
        if (broker_major_version() < 4)
            dlq_check(rig, look(rig), 40, 0, 0);
        else
            dlq_check_refused(rig, look(rig), RMQR_E_CONFLICT, "delivery-limit to 2147483647");
    }
    dlq_check_order(rig, 0, 1, 40);
}

static void the_policy_that_the_refusal_names_lifts_the_limit(void **state) {
    dlq_rig *rig = *state;
    api_set_policy("/", unique_name("lift").text, format_name("^%s$", rig->dlq).text, 0,
                   "{\"delivery-limit\": 2147483647}");
    dlq_remake(rig, QUEUE_QUORUM, amqp_empty_table);
    dlq_fill(rig, rig->queue, 0, 3, 0);
    for (int i = 0; i < 23; i++)
        dlq_check_order(rig, 0, 1, 3);
}

static void a_limit_is_found_among_other_arguments(void **state) {
    dlq_rig *rig = *state;
    dlq_remake(rig, QUEUE_QUORUM,
               TABLE(entry_int("x-message-ttl", 3600000), entry_text("x-dead-letter-exchange", ""),
                     entry_text("x-dead-letter-routing-key", "it's 5"),
                     entry_bool("x-single-active-consumer", false),
                     entry_int("x-delivery-limit", 1)));
    dlq_fill(rig, rig->queue, 0, 1, 0);
    dlq_check_refused(rig, look(rig), RMQR_E_CONFLICT, "delivery limit of 1,");
    dlq_check_refused(rig, rmqr_scan_replay(rig->scan, &rig->error), RMQR_E_CONFLICT, "force");
    dlq_check_refused(rig, rmqr_scan_delete(rig->scan, rig->dlq, &rig->error), RMQR_E_CONFLICT,
                      "force");
    dlq_check_order(rig, 0, 1, 1);
}

static void a_negative_limit_is_judged_by_the_brokers_version(void **state) {
    dlq_rig *rig = *state;
    dlq_remake(rig, QUEUE_QUORUM, TABLE(entry_int("x-delivery-limit", -1)));
    dlq_fill(rig, rig->queue, 0, 1, 0);
    for (int forced = 0; forced < 2; forced++) {
        rmqr_scan_set_force(rig->scan, forced);
        assert_int_equal(look(rig), broker_major_version() < 4 ? RMQR_E_CONFLICT : RMQR_OK);
    }
    assert_int_equal(client_depth(rig->client, rig->dlq), 1);
}

static void force_is_neither_offered_nor_taken_if_the_first_look_deletes(void **state) {
    dlq_rig *rig = *state;
    dlq_remake(rig, QUEUE_QUORUM, TABLE(entry_int("x-delivery-limit", 0)));
    dlq_fill(rig, rig->queue, 0, 1, 0);
    for (int forced = 0; forced < 2; forced++) {
        rmqr_scan_set_force(rig->scan, forced);
        dlq_check_refused(rig, look(rig), RMQR_E_CONFLICT, "first look");
        assert_lacks(rig->error.text, "force");
    }
    assert_int_equal(client_depth(rig->client, rig->dlq), 1);
}

static void check_not_a_dlq(dlq_rig *rig, const char *queue, const char *word) {
    client_send(rig->client, queue, "order", amqp_empty_table);
    rmqr_options *options = rmqr_options_new(broker_url(), NULL);
    rmqr_options_set_dlq(options, queue);
    rmqr_scan *scan = rmqr_scan_new(options);
    rmqr_options_free(options);
    rmqr_scan_set_force(scan, true);
    dlq_check_refused(rig, rmqr_scan_delete(scan, queue, &rig->error), RMQR_E_CONFLICT, word);
    rmqr_scan_free(scan);
    WAIT_UNTIL(client_depth(rig->client, queue) == 1, PATIENCE_MS);
}

static void a_work_queue_and_a_lane_are_refused_even_by_force(void **state) {
    dlq_rig *rig = *state;
    test_name prefix = format_name("%s7", unique_name("wait").text);
    test_name lane = format_name("%s3600000", prefix.text);
    scene_fixed_delay(rig->scene, 1, 3600000);
    rmqr_options_set_lane_prefix(rig->scene->options, prefix.text);
    assert_int_equal(rmqr_queues_declare(rig->scene->options, NULL), RMQR_OK);
    check_not_a_dlq(rig, rig->queue, rig->dlq);
    check_not_a_dlq(rig, lane.text, "is a retry queue");
    client_delete(rig->client, lane.text);
}

static void an_auto_delete_queue_is_refused_even_by_force(void **state) {
    dlq_rig *rig = *state;
    client_delete(rig->client, rig->dlq);
    assert_non_null(amqp_queue_declare(rig->client->connection, CLIENT_CHANNEL,
                                       amqp_cstring_bytes(rig->dlq), false, true, false, true,
                                       amqp_empty_table));
    dlq_fill(rig, rig->queue, 0, 1, 0);
    rmqr_scan_set_force(rig->scan, true);
    dlq_check_refused(rig, look(rig), RMQR_E_CONFLICT, "auto-delete");
    assert_int_equal(client_depth(rig->client, rig->dlq), 1);
}

static void a_mistyped_name_creates_nothing(void **state) {
    dlq_rig *rig = *state;
    client_delete(rig->client, rig->dlq);
    dlq_check_refused(rig, look(rig), RMQR_E_NOT_FOUND, rig->dlq);
    assert_int_equal(client_depth(rig->client, rig->dlq), -1);
    assert_int_equal(client_depth(rig->client, format_name("%s.scan", rig->dlq).text), -1);
}

/* With letters of this size, the scan cannot finish while its callback is busy. */
enum { BULKY_COUNT = 100, BULKY_SIZE = 50000 };

static void scan_again(dlq_rig *rig, const rmqr_letter *letter) {
    (void)letter;
    rig->on_letter = NULL;
    rmqr_scan *second = rmqr_scan_new(rig->scene->options);
    rmqr_scan_set_force(second, true);
    dlq_check_refused(rig, rmqr_scan_look(second, &rig->error), RMQR_E_BUSY, "another scan");
    rmqr_scan_free(second);
    client_send(rig->client, rig->dlq, "100", amqp_empty_table);
}

static void a_second_scan_is_busy_and_a_newcomer_is_left(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, BULKY_COUNT, BULKY_SIZE);
    rig->on_letter = scan_again;
    dlq_check(rig, look(rig), BULKY_COUNT, 0, 0);
    dlq_check_order(rig, 0, 1, BULKY_COUNT + 1);
}

static amqp_connection_state_t consume_dlq(const dlq_rig *rig, uint16_t prefetch) {
    amqp_connection_state_t other = plain_connect(NULL);
    amqp_basic_qos(other, CLIENT_CHANNEL, 0, prefetch, false);
    amqp_basic_consume(other, CLIENT_CHANNEL, amqp_cstring_bytes(rig->dlq), amqp_empty_bytes, false,
                       false, false, amqp_empty_table);
    return other;
}

static void another_consumer_is_reported(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 5, 0);
    amqp_connection_state_t other = consume_dlq(rig, 2);
    WAIT_UNTIL(client_depth(rig->client, rig->dlq) == 3, PATIENCE_MS);
    rmqr_scan_set_force(rig->scan, true);
    dlq_check_refused(rig, look(rig), RMQR_E_BUSY, "has consumers");
    assert_int_equal(client_depth(rig->client, rig->dlq), 3);
    plain_close(other);
    WAIT_UNTIL(client_depth(rig->client, rig->dlq) == 5, PATIENCE_MS);
    dlq_check_order(rig, 0, 1, 5);
}

/* A consumer that holds letters for a while, and then gives them back. */
static struct {
    amqp_connection_state_t connection;
    int64_t stay_ms;
    pthread_t thread;
} visitor;

static void *leave_later(void *unused) {
    sleep_ms(visitor.stay_ms);
    amqp_destroy_connection(visitor.connection);
    return unused;
}

static void visit(const dlq_rig *rig, int64_t stay_ms) {
    visitor.connection = consume_dlq(rig, BULKY_COUNT);
    visitor.stay_ms = stay_ms;
    assert_int_equal(pthread_create(&visitor.thread, NULL, leave_later, NULL), 0);
}

static bool finds_three(dlq_rig *rig) {
    dlq_scan(rig);
    return !look(rig) && rig->count == 3;
}

static bool sees_no_scan(dlq_rig *rig) {
    char *metrics = rmqr_queues_metrics(rig->scene->options, NULL);
    const char *sample = metrics ? strstr(metrics, "\nrmqretry_dlq_scanning{") : NULL;
    bool undisturbed = sample && strncmp(strchr(sample, '}'), "} 0\n", 4) == 0;
    free(metrics);
    return undisturbed;
}

/* On a busy machine, a visit can last too long. */
static bool despite_a_visit(dlq_rig *rig, bool (*works)(dlq_rig *rig)) {
    visit(rig, 1200);
    bool worked = works(rig);
    pthread_join(visitor.thread, NULL);
    return worked;
}

static void a_consumer_as_brief_as_a_workers_upkeep_is_waited_for(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 3, 0);
    WAIT_UNTIL(despite_a_visit(rig, finds_three), PATIENCE_MS);
    WAIT_UNTIL(despite_a_visit(rig, sees_no_scan), PATIENCE_MS);
}

static void delay_the_return(dlq_rig *rig, const rmqr_letter *letter) {
    (void)letter;
    rig->on_letter = NULL;
    visit(rig, 5000);
}

static void letters_that_a_consumer_still_holds_have_not_vanished(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, BULKY_COUNT, BULKY_SIZE);
    rig->on_letter = delay_the_return;
    rmqr_status status = look(rig);
    pthread_join(visitor.thread, NULL);
    assert_int_equal(status, RMQR_OK);
    assert_int_equal(rmqr_scan_get_totals(rig->scan)->vanished, 0);
}

static void take_the_ready_letters(dlq_rig *rig, const rmqr_letter *letter) {
    (void)letter;
    rig->on_letter = NULL;
    assert_non_null(
        amqp_queue_purge(rig->client->connection, CLIENT_CHANNEL, amqp_cstring_bytes(rig->dlq)));
}

static void it_ends_when_letters_vanish_meanwhile(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 300, BULKY_SIZE);
    rig->on_letter = take_the_ready_letters;
    assert_int_equal(look(rig), RMQR_OK);
    assert_in_range(rig->count, 16, 299);
    assert_int_equal(rmqr_scan_get_totals(rig->scan)->depth, 300);
    dlq_check_order(rig, 0, 1, rig->count);
}

static void log_in_with(dlq_rig *rig, const char *configure, const char *write, const char *read) {
    test_name url = user_grant(unique_name("reader").text, configure, write, read);
    scene_reset_options(rig->scene, url.text);
}

static void the_permissions_of_release_1_are_enough(void **state) {
    dlq_rig *rig = *state;
    log_in_with(rig, format_name("^%s([.]scan)?$", rig->dlq).text, "^amq[.]default$",
                format_name("^%s$", rig->dlq).text);
    dlq_fill(rig, rig->queue, 0, 20, 0);
    dlq_check(rig, rmqr_scan_replay(dlq_scan(rig), &rig->error), 20, 0, 0);
}

static void a_user_who_may_only_read_needs_force(void **state) {
    dlq_rig *rig = *state;
    log_in_with(rig, "^$", "^$", ".*");
    dlq_fill(rig, rig->queue, 0, 20, 0);
    dlq_scan(rig);
    dlq_check_refused(rig, look(rig), RMQR_E_CONFLICT, "configure permission");
    assert_contains(rig->error.text, "auto-delete");
    dlq_check_order(rig, 0, 1, 20);

    rmqr_scan_set_force(dlq_scan(rig), true);
    dlq_check_refused(rig, rmqr_scan_replay(rig->scan, &rig->error), RMQR_E_ACCESS, "amq.default");
    assert_int_equal(rmqr_scan_get_totals(rig->scan)->done, 0);
    dlq_check_order(rig, 0, 1, 20);
}

static void tell_process(const dlq_rig *rig, const char *action) {
    broker_ctl(ARGS("eval", format_name("sys:%s('%%2F_%s').", action, rig->dlq).text));
}

/* The broker answers for such a queue, and says that it is empty. */
static void a_queue_too_busy_to_count_is_not_taken_for_empty(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 3, 0);
    rmqr_options_set_network_timeout_ms(rig->scene->options, 2000);
    dlq_scan(rig);
    rmqr_error error = {RMQR_OK, ""};
    tell_process(rig, "suspend");
    rmqr_status status = look(rig);
    char *metrics = rmqr_queues_metrics(rig->scene->options, &error);
    tell_process(rig, "resume");
    dlq_check_refused(rig, status, RMQR_E_TIMEOUT, rig->dlq);
    assert_null(metrics);
    assert_contains(error.text, rig->dlq);
    rmqr_options_set_network_timeout_ms(rig->scene->options, PATIENCE_MS);
    dlq_check_order(rig, 0, 1, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_DLQ(thirty_looks_lose_nothing_and_keep_the_order),
        EACH_DLQ(partial_looks_keep_the_order),
        EACH_DLQ(more_letters_than_a_prefetch_can_hold),
        ONE_DLQ(a_default_quorum_queue_is_refused_where_it_has_a_limit, QUEUE_CLASSIC),
        ONE_DLQ(the_policy_that_the_refusal_names_lifts_the_limit, QUEUE_CLASSIC),
        ONE_DLQ(a_limit_is_found_among_other_arguments, QUEUE_CLASSIC),
        ONE_DLQ(a_negative_limit_is_judged_by_the_brokers_version, QUEUE_CLASSIC),
        ONE_DLQ(force_is_neither_offered_nor_taken_if_the_first_look_deletes, QUEUE_CLASSIC),
        ONE_DLQ(a_work_queue_and_a_lane_are_refused_even_by_force, QUEUE_CLASSIC),
        ONE_DLQ(an_auto_delete_queue_is_refused_even_by_force, QUEUE_CLASSIC),
        ONE_DLQ(a_mistyped_name_creates_nothing, QUEUE_CLASSIC),
        EACH_DLQ(a_second_scan_is_busy_and_a_newcomer_is_left),
        EACH_DLQ(another_consumer_is_reported),
        ONE_DLQ(a_consumer_as_brief_as_a_workers_upkeep_is_waited_for, QUEUE_CLASSIC),
        ONE_DLQ(letters_that_a_consumer_still_holds_have_not_vanished, QUEUE_CLASSIC),
        EACH_DLQ(it_ends_when_letters_vanish_meanwhile),
        ONE_DLQ(a_queue_too_busy_to_count_is_not_taken_for_empty, QUEUE_QUORUM),
        ONE_DLQ(the_permissions_of_release_1_are_enough, QUEUE_QUORUM),
        ONE_DLQ(a_user_who_may_only_read_needs_force, QUEUE_QUORUM),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
