/* Replaying and deleting: each letter goes where it should, once, or stays. */
#include "harness/dlq_rig.h"
#include "support/proxy.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static rmqr_status replay(dlq_rig *rig) { return rmqr_scan_replay(rig->scan, &rig->error); }

static int poison(rmqr_message *message, void *context) {
    (void)context;
    return rmqr_fail(message, POISON_CODE, "again");
}

static void a_limit_and_a_rate_hold_while_letters_fail_again(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 5000, 0);
    rig->scene->handler = poison;
    scene_start(rig->scene);
    rmqr_scan_set_limit(rig->scan, 1000);
    rmqr_scan_set_rate(rig->scan, 1000);
    int64_t began_ms = now_ms();
    dlq_check(rig, replay(rig), 1000, 0, 0);
    assert_true(now_ms() - began_ms >= 999);
    assert_true(rig->ticks > 0);
    WAIT_UNTIL(client_depth(rig->client, rig->dlq) == 5000, PATIENCE_MS);
    assert_int_equal(journal_calls(rig->scene->journal, NULL), 1000);

    /* With no limit it ends too, although every letter comes back. */
    rmqr_scan_set_max_replays(dlq_scan(rig), 1);
    dlq_check(rig, replay(rig), 4000, 1000, 0);
    WAIT_UNTIL(client_depth(rig->client, rig->dlq) == 5000, PATIENCE_MS);
    assert_int_equal(journal_calls(rig->scene->journal, NULL), 5000);
}

static void check_none_is_lost(dlq_rig *rig, int count) {
    int *times = must_alloc((size_t)count * sizeof *times);
    WAIT_UNTIL(client_consumers(rig->client, rig->dlq) == 0 &&
                   client_depth(rig->client, rig->dlq) + client_depth(rig->client, rig->queue) >=
                       count,
               PATIENCE_MS);
    assert_true(dlq_drain(rig, rig->dlq, times, count) > 0);
    dlq_drain(rig, rig->queue, times, count);
    for (int i = 0; i < count; i++)
        assert_true(times[i] >= 1);
    free(times);
}

/* This program, run with a queue's name. */
static int replay_until_killed(const char *queue) {
    rmqr_options *options = rmqr_options_new(broker_url(), queue);
    rmqr_scan *scan = rmqr_scan_new(options);
    rmqr_options_free(options);
    rmqr_scan_set_rate(scan, 500);
    rmqr_status status = rmqr_scan_replay(scan, NULL);
    rmqr_scan_free(scan);
    return (int)status;
}

static void a_killed_replay_loses_nothing(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 3000, 0);
    test_child *child = child_spawn(ARGS("/proc/self/exe", rig->queue), NULL, NULL);
    WAIT_UNTIL(client_depth(rig->client, rig->queue) >= 100, PATIENCE_MS);
    child_signal(child, SIGKILL);
    assert_int_equal(child_wait(child, PATIENCE_MS), 128 + SIGKILL);
    child_free(child);
    check_none_is_lost(rig, 3000);
}

static test_proxy *proxy;

static void silence_the_broker(dlq_rig *rig, const rmqr_letter *letter) {
    (void)letter;
    rig->on_letter = NULL;
    proxy_stall_replies(proxy);
}

static void a_silent_broker_ends_the_replay_and_loses_nothing(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 3000, 0);
    proxy = proxy_start(broker_node_port(1));
    scene_reset_options(rig->scene, broker_url_via(proxy_port(proxy)).text);
    rmqr_options_set_heartbeat_s(rig->scene->options, 1);
    rmqr_options_set_network_timeout_ms(rig->scene->options, 3000);
    rmqr_scan_set_rate(dlq_scan(rig), 500);
    rig->on_letter = silence_the_broker;
    assert_int_not_equal(replay(rig), RMQR_OK);
    const rmqr_scan_totals *totals = rmqr_scan_get_totals(rig->scan);
    assert_in_range(totals->done + totals->unknown, 1, 2999);
    proxy_free(proxy);
    check_none_is_lost(rig, 3000);
}

static void stop(dlq_rig *rig, const rmqr_letter *letter) {
    (void)letter;
    rmqr_scan_stop(rig->scan);
}

static void a_stop_leaves_each_letter_in_one_place(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 6000, 0);
    rig->on_letter = stop;
    assert_int_equal(replay(rig), RMQR_OK);
    int moved = rig->count;
    assert_true(rmqr_scan_get_totals(rig->scan)->stopped);
    assert_int_equal(client_depth(rig->client, rig->queue), moved);
    dlq_check_order(rig, moved, 1, 6000 - moved);
}

static void letters_return_to_their_own_queue_and_not_to_the_fanout(void **state) {
    dlq_rig *rig = *state;
    test_name fanout = unique_name("fanout");
    client_declare_exchange(rig->client, fanout.text, "fanout");
    test_scene *scenes[3];
    for (int i = 0; i < 3; i++) {
        scenes[i] = scene_new(WAY_DISPATCH);
        client_bind(rig->client, scenes[i]->queue.text, fanout.text, "");
        rmqr_options_set_retries(scenes[i]->options, 0);
        rmqr_options_set_dlq(scenes[i]->options, rig->dlq);
    }
    client_publish(rig->client, fanout.text, "", NULL, amqp_cstring_bytes("poison"));
    /* The third queue does not fail it. */
    received_free(client_get(rig->client, scenes[2]->queue.text, PATIENCE_MS));
    for (int i = 0; i < 2; i++) {
        scene_start(scenes[i]);
        journal_await_event(scenes[i]->journal, RMQR_EVENT_DEAD_LETTERED, 1);
        consumer_stop(scenes[i]->consumer);
        scenes[i]->consumer = NULL;
    }
    dlq_check(rig, replay(rig), 2, 0, 0);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(client_depth(rig->client, scenes[i]->queue.text), i < 2);
        scene_free(scenes[i]);
    }
}

static void letters_that_cannot_go_stay_and_say_why(void **state) {
    dlq_rig *rig = *state;
    test_name full = unique_name("full");
    client_declare(rig->client, full.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 0), entry_text("x-overflow", "reject-publish")));
    test_name gone = unique_name("gone");
    client_send(rig->client, rig->dlq, "0", amqp_empty_table);
    dlq_fill(rig, gone.text, 1, 1, 0);
    dlq_fill(rig, rig->dlq, 2, 1, 0);
    dlq_fill(rig, full.text, 3, 1, 0);
    dlq_fill(rig, rig->queue, 4, 2, 0);

    rmqr_scan_set_dry_run(rig->scan, true);
    dlq_check(rig, replay(rig), 3, 0, 3);
    assert_int_equal(client_depth(rig->client, rig->queue), 0);

    /* Those that stay do not use up the limit. */
    rmqr_scan_set_limit(dlq_scan(rig), 1);
    dlq_check(rig, replay(rig), 1, 0, 4);
    const char *words[] = {"unknown", "does not exist", "this DLQ", "full"};
    for (int i = 0; i < 4; i++)
        assert_non_null(strstr(rig->reports[i].why.text, words[i]));
    assert_int_equal(rig->reports[4].outcome, RMQR_LETTER_REPLAYED);
    assert_string_equal(rig->reports[4].target.text, rig->queue);
    assert_int_equal(client_depth(rig->client, gone.text), -1);

    rmqr_scan_set_target(dlq_scan(rig), gone.text);
    dlq_check_refused(rig, replay(rig), RMQR_E_NOT_FOUND, gone.text);
    rmqr_scan_set_target(dlq_scan(rig), rig->queue);
    dlq_check(rig, replay(rig), 5, 0, 0);
    assert_int_equal(client_depth(rig->client, rig->queue), 6);
    assert_int_equal(client_depth(rig->client, rig->dlq), 0);
    client_delete(rig->client, full.text);
}

static void a_letter_goes_to_the_last_service_and_not_to_an_earlier_one(void **state) {
    dlq_rig *rig = *state;
    test_name intake = unique_name("intake");
    test_name billing = unique_name("billing");
    client_declare(rig->client, intake.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 0), entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", rig->queue)));
    client_declare(rig->client, billing.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 0), entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", rig->dlq)));
    client_send(rig->client, intake.text, "0", amqp_empty_table);
    received *forwarded = client_get(rig->client, rig->queue, PATIENCE_MS);
    client_send(rig->client, billing.text, "0", forwarded->headers);
    received_free(forwarded);
    WAIT_UNTIL(client_depth(rig->client, rig->dlq) == 1, PATIENCE_MS);
    rmqr_scan_match_class(rig->scan, "expired");
    dlq_check(rig, replay(rig), 1, 0, 0);
    assert_string_equal(rig->reports[0].target.text, billing.text);
    client_delete(rig->client, intake.text);
    client_delete(rig->client, billing.text);
}

static void a_named_exchange_carries_the_replay(void **state) {
    dlq_rig *rig = *state;
    test_name exchange = unique_name("direct");
    dlq_fill(rig, rig->queue, 0, 1, 0);
    rmqr_options_set_copy_exchange(rig->scene->options, exchange.text);
    dlq_scan(rig);
    dlq_check_refused(rig, replay(rig), RMQR_E_NOT_FOUND, exchange.text);
    client_declare_exchange(rig->client, exchange.text, "direct");
    rmqr_options_set_declare(rig->scene->options, false);
    dlq_scan(rig);
    dlq_check(rig, replay(rig), 0, 0, 1);
    assert_non_null(strstr(rig->reports[0].why.text, "not bound"));
    client_bind(rig->client, rig->queue, exchange.text, rig->queue);
    dlq_scan(rig);
    dlq_check(rig, replay(rig), 1, 0, 0);
    received *message = client_get(rig->client, rig->queue, PATIENCE_MS);
    assert_string_equal(message->exchange, exchange.text);
    received_free(message);
}

static void deleting_takes_only_the_matches_and_must_be_confirmed(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, "keep", 0, 20, 0);
    dlq_fill(rig, "drop", 1000, 3000, 0);
    dlq_fill(rig, "keep", 20, 20, 0);
    rmqr_scan_match_queue(rig->scan, "drop");
    dlq_check_refused(rig, rmqr_scan_delete(rig->scan, rig->queue, &rig->error), RMQR_E_INVALID,
                      "nothing is deleted");
    rmqr_scan_set_dry_run(rig->scan, true);
    dlq_check(rig, rmqr_scan_delete(rig->scan, rig->dlq, &rig->error), 3000, 0, 0);
    rmqr_scan_set_max_replays(dlq_scan(rig), 3);
    dlq_check_refused(rig, rmqr_scan_delete(rig->scan, rig->dlq, &rig->error), RMQR_E_INVALID,
                      "for a replay");
    rmqr_scan_set_target(dlq_scan(rig), rig->queue);
    dlq_check_refused(rig, rmqr_scan_delete(rig->scan, rig->dlq, &rig->error), RMQR_E_INVALID,
                      "for a replay");
    assert_int_equal(client_depth(rig->client, rig->dlq), 3040);

    rmqr_scan_match_queue(dlq_scan(rig), "drop");
    dlq_check(rig, rmqr_scan_delete(rig->scan, rig->dlq, &rig->error), 3000, 0, 0);
    assert_int_equal(rig->reports[0].outcome, RMQR_LETTER_DELETED);
    dlq_check_order(rig, 0, 1, 40);
}

/* The runs end inside a window and at its edge, and the later ones are on other channels. */
static void an_ack_for_a_run_of_letters_takes_none_that_stays(void **state) {
    dlq_rig *rig = *state;
    static const int runs[] = {15, 1, 254, 1200, 3, 1100};
    enum { RUNS = sizeof runs / sizeof *runs };
    int sent = 0;
    for (int i = 0; i < RUNS; sent += runs[i++]) {
        dlq_fill(rig, rig->queue, RUNS + sent, runs[i], 0);
        dlq_fill(rig, "keep", i, 1, 0);
    }
    rmqr_scan_match_queue(rig->scan, rig->queue);
    dlq_check(rig, replay(rig), (uint64_t)sent, 0, 0);
    assert_int_equal(client_depth(rig->client, rig->queue), sent);
    dlq_check_order(rig, 0, 1, RUNS);
}

int main(int argc, char **argv) {
    if (argc == 2)
        return replay_until_killed(argv[1]);
    const struct CMUnitTest tests[] = {
        EACH_DLQ(a_limit_and_a_rate_hold_while_letters_fail_again),
        EACH_DLQ(a_killed_replay_loses_nothing),
        ONE_DLQ(a_silent_broker_ends_the_replay_and_loses_nothing, QUEUE_CLASSIC),
        EACH_DLQ(a_stop_leaves_each_letter_in_one_place),
        EACH_DLQ(letters_return_to_their_own_queue_and_not_to_the_fanout),
        EACH_DLQ(letters_that_cannot_go_stay_and_say_why),
        ONE_DLQ(a_letter_goes_to_the_last_service_and_not_to_an_earlier_one, QUEUE_CLASSIC),
        ONE_DLQ(a_named_exchange_carries_the_replay, QUEUE_CLASSIC),
        EACH_DLQ(deleting_takes_only_the_matches_and_must_be_confirmed),
        EACH_DLQ(an_ack_for_a_run_of_letters_takes_none_that_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
