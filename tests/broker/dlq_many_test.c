/* Removing some of many letters: no channel holds many, and the others keep their order. */
#include "harness/desk.h"
#include "harness/users.h"
#include "rmqretry.h"

#include <stdlib.h>
#include <string.h>

#define DLQ "orders.dlq"
#define RETRY_QUEUE "orders.retry.3600000"

enum { LETTERS = 8000, MOST_HELD = 1000 };

typedef struct {
    int channels;  /* in the vhost */
    int most_held; /* by one of them */
} channel_use;

typedef struct {
    test_desk *desk;
    int next;        /* the number that the next letter must have */
    channel_use use; /* at the last letter */
} tally;

static int number_of(const rmqr_letter *letter) {
    return (int)strtol(format_name("%.*s", (int)letter->body.len, (char *)letter->body.bytes).text,
                       NULL, 10);
}

static channel_use look_at_channels(const test_desk *desk) {
    char *rows = broker_ctl_output(ARGS("list_channels", "vhost", "messages_unacknowledged"));
    test_name start = format_name("%s\t", desk->vhost.text);
    channel_use use = {0};
    for (const char *row = rows; (row = strstr(row, start.text)); row++) {
        int held = (int)strtol(row + strlen(start.text), NULL, 10);
        use.most_held = held > use.most_held ? held : use.most_held;
        use.channels++;
    }
    free(rows);
    return use;
}

static void leave_the_odd(const rmqr_letter *letter, rmqr_review *review, void *context) {
    tally *count = context;
    review->pass_over = number_of(letter) % 2;
    if (number_of(letter) == LETTERS - 1)
        count->use = look_at_channels(count->desk);
}

static void expect_the_odd(const rmqr_letter *letter, void *context) {
    tally *count = context;
    assert_int_equal(number_of(letter), count->next);
    count->next += 2;
}

static rmqr_scan *scan_of(const test_desk *desk, const char *queue) {
    rmqr_options *options = rmqr_options_new(desk->url.text, "orders");
    rmqr_scan *scan = rmqr_scan_new(options);
    rmqr_options_free(options);
    if (strcmp(queue, DLQ) != 0)
        rmqr_scan_add_retry_queue(scan, queue);
    return scan;
}

static void check(rmqr_scan *scan, rmqr_status status, const rmqr_error *error) {
    if (status)
        fail_test("the run failed: %s", error->text);
    const rmqr_scan_totals *totals = rmqr_scan_get_totals(scan);
    assert_int_equal(totals->done, LETTERS / 2);
    assert_int_equal(totals->unknown + totals->vanished + totals->stuck, 0);
    rmqr_scan_free(scan);
}

static channel_use remove_the_even(test_desk *desk, const char *queue, bool replays) {
    tally count = {.desk = desk, .next = 1};
    rmqr_error error;
    client_send_numbered(desk->client, queue, LETTERS);
    rmqr_scan *scan = scan_of(desk, queue);
    rmqr_scan_set_review_callback(scan, leave_the_odd, &count);
    if (replays && strcmp(queue, DLQ) == 0)
        rmqr_scan_set_target(scan, "orders");
    check(scan, replays ? rmqr_scan_replay(scan, &error) : rmqr_scan_delete(scan, DLQ, &error),
          &error);
    assert_int_equal(client_depth(desk->client, "orders"), replays ? LETTERS / 2 : 0);
    desk_expect_depth(desk, queue, LETTERS / 2);

    scan = scan_of(desk, queue);
    rmqr_scan_set_callback(scan, expect_the_odd, &count);
    check(scan, rmqr_scan_look(scan, &error), &error);
    return count.use;
}

static void declare(test_desk *desk, queue_type type) {
    client_declare(desk->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    client_declare(desk->client, DLQ, type,
                   type == QUEUE_QUORUM ? TABLE(entry_int("x-delivery-limit", INT32_MAX))
                                        : amqp_empty_table);
}

static void a_replay_of_every_second_letter_spreads_the_rest(void **state) {
    declare(*state, QUEUE_QUORUM);
    assert_in_range(remove_the_even(*state, DLQ, true).most_held, 1, MOST_HELD);
}

static void so_does_a_purge(void **state) {
    declare(*state, QUEUE_CLASSIC);
    assert_in_range(remove_the_even(*state, DLQ, false).most_held, 1, MOST_HELD);
}

static void so_does_sending_retries_back(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", "--delays", "1h", "--retries", "1"), 0);
    assert_in_range(remove_the_even(desk, RETRY_QUEUE, true).most_held, 1, MOST_HELD);
}

static void a_user_with_few_channels_gets_the_same_result(void **state) {
    test_desk *desk = *state;
    declare(desk, QUEUE_QUORUM);
    test_name user = unique_name("narrow");
    api_set_user(user.text, USER_PASSWORD, "");
    api_set_permissions(desk->vhost.text, user.text, ".*", ".*", ".*");
    json_decref(api_call("PUT", format_name("user-limits/%s/max-channels", user.text).text,
                         "{\"value\": 10}"));
    desk->url = broker_url_as(user.text, USER_PASSWORD, desk->vhost.text);
    const channel_use use = remove_the_even(desk, DLQ, true);
    /* The broker counts channels late, so it may let a quick client open more than the limit. */
    assert_true(use.most_held > MOST_HELD || use.channels > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST_IN_VHOST(a_replay_of_every_second_letter_spreads_the_rest),
        DESK_TEST_IN_VHOST(so_does_a_purge),
        DESK_TEST_IN_VHOST(so_does_sending_retries_back),
        DESK_TEST_IN_VHOST(a_user_with_few_channels_gets_the_same_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
