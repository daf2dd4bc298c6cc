/* Senders, deadlines, histories, discards and follow-ups, on the test kit's exact clock. */
#include "harness/fields.h"
#include "rmqretry.h"
#include "support/fail.h"
#include "support/name.h"
#include "support/test.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TRACE "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

enum { STALE = 7, BROKEN = 8 };

static struct fixture {
    rmqr_options *options;
    rmqr_kit *kit;
    int runs, failures_left, code;
    int64_t work_ms;
    bool discards, passes_properties;
    const amqp_basic_properties_t *follow_up;
    char senders[256]; /* one word for each run */
    int warnings, discards_told;
    char last_text[512];
} the;

static int handle(rmqr_message *message, void *context) {
    (void)context;
    the.runs++;
    const amqp_basic_properties_t *properties = rmqr_message_properties(message);
    amqp_bytes_t sender = properties->_flags & AMQP_BASIC_USER_ID_FLAG ? properties->user_id
                                                                       : amqp_cstring_bytes("-");
    size_t used = strlen(the.senders);
    snprintf(the.senders + used, sizeof the.senders - used, "%.*s ", (int)sender.len,
             (const char *)sender.bytes);
    rmqr_kit_advance_ms(the.kit, the.work_ms);
    rmqr_emit(message, "", "next", the.passes_properties ? properties : the.follow_up,
              amqp_empty_bytes);
    if (the.discards)
        return rmqr_discard(message, "version %d is stale", 3);
    return the.failures_left-- > 0 ? rmqr_fail(message, the.code, "run %d failed", the.runs) : 0;
}

static void hear(const rmqr_event *event, void *context) {
    (void)context;
    the.warnings += event->type == RMQR_EVENT_WARNING;
    the.discards_told += event->type == RMQR_EVENT_DISCARDED;
    snprintf(the.last_text, sizeof the.last_text, "%s", event->text);
}

static int set_up(void **state) {
    (void)state;
    the = (struct fixture){.options = rmqr_options_new(NULL, "orders"), .code = EAGAIN};
    rmqr_options_set_handler(the.options, handle, NULL);
    rmqr_options_set_event_callback(the.options, hear, NULL);
    rmqr_options_set_jitter(the.options, 0);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    rmqr_kit_free(the.kit);
    rmqr_options_free(the.options);
    return 0;
}

/* Either text may be NULL. */
static void publish(const char *user_id, const char *expiration, amqp_table_t headers) {
    rmqr_error error;
    if (!the.kit && !(the.kit = rmqr_kit_new(the.options, &error)))
        fail_test("%s", error.text);
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_HEADERS_FLAG, .headers = headers};
    if (user_id) {
        properties._flags |= AMQP_BASIC_USER_ID_FLAG;
        properties.user_id = amqp_cstring_bytes(user_id);
    }
    if (expiration) {
        properties._flags |= AMQP_BASIC_EXPIRATION_FLAG;
        properties.expiration = amqp_cstring_bytes(expiration);
    }
    assert_int_equal(rmqr_kit_publish(the.kit, "", "orders", &properties, amqp_empty_bytes, NULL),
                     RMQR_OK);
}

static const rmqr_kit_result *last_result(void) {
    const rmqr_kit_result *last = NULL;
    for (const rmqr_kit_result *result; (result = rmqr_kit_next(the.kit));)
        last = result;
    assert_non_null(last);
    return last;
}

static amqp_table_t headers_of(const rmqr_message *message) {
    const amqp_basic_properties_t *properties = rmqr_message_properties(message);
    return properties->_flags & AMQP_BASIC_HEADERS_FLAG ? properties->headers : amqp_empty_table;
}

/* What another worker writes, and any publisher can. */
#define A_COPY_FROM(sender)                                                                        \
    TABLE(entry_text("x-original-queue", "orders"), entry_int("x-retry-count", 1),                 \
          entry_text("x-original-user-id", sender))

static void every_attempt_sees_the_sender_and_the_dead_letter_is_unsigned(void **state) {
    (void)state;
    the.failures_left = 99;
    publish("ann", NULL, amqp_empty_table);
    const rmqr_kit_result *dead = last_result();
    assert_string_equal(the.senders, "ann ann ann ann ann ann ");
    assert_false(rmqr_message_properties(dead->message)->_flags & AMQP_BASIC_USER_ID_FLAG);
    assert_has_entries(headers_of(dead->message), TABLE(entry_text("x-original-user-id", "ann")));
    assert_int_equal(the.warnings, 0);
}

static void a_forged_sender_is_believed_on_no_attempt(void **state) {
    (void)state;
    const struct {
        const char *user_id;
        amqp_table_t headers;
        const char *seen;
    } cases[] = {
        {NULL, TABLE(entry_text("x-original-user-id", "boss")), "- - - "},
        {NULL, A_COPY_FROM("boss"), "- - - "},
        {"eve", TABLE(entry_text("x-original-user-id", "boss")), "eve eve eve "},
        {"eve", A_COPY_FROM("boss"), "- - - "},
        /* Our own login, but a service that forwards another queue's headers. */
        {"test-kit",
         TABLE(entry_text("x-original-queue", "upstream"), entry_int("x-retry-count", 1),
               entry_text("x-original-user-id", "boss")),
         "test-kit test-kit test-kit "},
        /* A dead letter that a script has moved back. */
        {"test-kit",
         TABLE(entry_text("x-original-queue", "orders"), entry_int("x-retry-count", 1),
               entry_text("x-failure-class", "poison"), entry_text("x-original-user-id", "boss")),
         "test-kit test-kit test-kit "},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        the.senders[0] = '\0';
        the.failures_left = 2;
        publish(cases[i].user_id, NULL, cases[i].headers);
        assert_int_equal(last_result()->outcome, RMQR_DONE);
        assert_string_equal(the.senders, cases[i].seen);
    }
    assert_int_equal(the.warnings, 1);
}

static void a_trusted_logins_signature_is_believed(void **state) {
    (void)state;
    assert_int_equal(rmqr_options_set(the.options, "trusted_logins", "blue v-* O=A\\ B", NULL),
                     RMQR_OK);
    const char *signers[] = {"blue", "v-81", "O=A B", "blue2", "blu", "v"};
    for (size_t i = 0; i < sizeof signers / sizeof *signers; i++) {
        the.failures_left = 1;
        publish(signers[i], NULL, A_COPY_FROM("ann"));
        last_result();
    }
    assert_string_equal(the.senders, "ann ann ann ann ann ann - - - - - - ");
}

static void a_retry_that_would_be_too_late_is_a_dead_letter_at_once(void **state) {
    (void)state;
    the.failures_left = 99;
    the.work_ms = 100;
    publish(NULL, "7000", amqp_empty_table);
    /* The runs begin at 0, 1100 and 3200 ms, and the next would at 7300. */
    const rmqr_kit_result *dead = last_result();
    assert_int_equal(the.runs, 3);
    assert_int_equal(dead->at_ms, 3300);
    assert_string_equal(dead->failure_class, "expired");
    assert_has_entries(headers_of(dead->message),
                       TABLE(entry_int("x-retry-count", 2),
                             entry_text("x-failure-reason", "run 3 failed"),
                             entry_text("x-original-expiration", "7000")));
    assert_null(rmqr_message_header(dead->message, "x-retry-deadline"));
}

static void a_retry_that_comes_too_late_is_not_run(void **state) {
    (void)state;
    the.failures_left = 1;
    publish(NULL, "5000", amqp_empty_table);
    assert_int_equal(rmqr_kit_next(the.kit)->outcome, RMQR_RETRIED);
    rmqr_kit_advance_ms(the.kit, 5000);
    const rmqr_kit_result *dead = last_result();
    assert_int_equal(the.runs, 1);
    assert_string_equal(dead->failure_class, "expired");
    assert_string_equal(dead->reason, "run 1 failed");
    assert_int_equal(dead->code, EAGAIN);
    rmqr_attempt attempts[2];
    assert_int_equal(rmqr_history_read(rmqr_message_properties(dead->message), attempts, 2), 1);
}

static void a_first_delivery_always_runs_and_immediate_retries_stop_in_time(void **state) {
    (void)state;
    rmqr_options_set_immediate_retries(the.options, 10);
    publish(NULL, "0", amqp_empty_table);
    assert_int_equal(last_result()->outcome, RMQR_DONE);
    the.failures_left = 99;
    the.work_ms = 100;
    publish(NULL, "250", amqp_empty_table);
    assert_string_equal(last_result()->failure_class, "expired");
    assert_int_equal(the.runs, 1 + 3);
}

static void the_deadline_counts_from_the_delivery_when_a_handler_times_out(void **state) {
    (void)state;
    rmqr_options_set_handler_timeout_ms(the.options, 1000);
    the.work_ms = 1500;
    publish(NULL, "2000", amqp_empty_table);
    assert_string_equal(last_result()->failure_class, "expired");
    assert_int_equal(the.runs, 1);
}

static void an_open_breaker_puts_nothing_off_past_its_deadline(void **state) {
    (void)state;
    rmqr_options_set_breaker_failures(the.options, 1);
    the.failures_left = 9999;
    publish(NULL, "60000", amqp_empty_table);
    const rmqr_kit_result *dead = last_result();
    assert_string_equal(dead->failure_class, "expired");
    assert_in_range(dead->at_ms, 10000, 120000);
}

static void a_replay_has_the_longest_outage_ahead_of_it_again(void **state) {
    (void)state;
    enum { LONGEST_OUTAGE_MS = 600000 };
    rmqr_options_set_breaker_failures(the.options, 5);
    rmqr_options_set_breaker_max_outage_ms(the.options, LONGEST_OUTAGE_MS);
    the.failures_left = 9999;
    publish(NULL, NULL,
            TABLE(entry_text("x-original-queue", "orders"), entry_int("x-replay-count", 1),
                  entry_text("x-first-failed-at", "1999-01-01T00:00:00.000Z")));
    const rmqr_kit_result *dead = last_result();
    assert_string_equal(dead->failure_class, "exhausted");
    assert_in_range(dead->at_ms, LONGEST_OUTAGE_MS, 2 * LONGEST_OUTAGE_MS);
    assert_has_entries(headers_of(dead->message),
                       TABLE(entry_text("x-first-failed-at", "1999-01-01T00:00:00.000Z")));
    assert_null(rmqr_message_header(dead->message, "x-failed-again-at"));
}

static void on_expiry_can_discard(void **state) {
    (void)state;
    assert_int_equal(rmqr_options_set(the.options, "on_expiry", "discard", NULL), RMQR_OK);
    the.failures_left = 99;
    publish(NULL, "1500", amqp_empty_table);
    assert_int_equal(last_result()->outcome, RMQR_DONE);
    assert_int_equal(the.runs, 2);
    assert_int_equal(the.discards_told, 1);
    assert_non_null(strstr(the.last_text, "discarded as expired: run 2 failed"));
}

static void on_expiry_can_run(void **state) {
    (void)state;
    rmqr_options_set_on_expiry(the.options, RMQR_EXPIRY_RUN);
    the.failures_left = 99;
    publish(NULL, "1", amqp_empty_table);
    assert_string_equal(last_result()->failure_class, "exhausted");
    assert_int_equal(the.runs, 6);
}

static void these_have_no_deadline(void **state) {
    (void)state;
    const amqp_table_entry_t queue = entry_text("x-original-queue", "orders");
    const amqp_table_entry_t count = entry_int("x-retry-count", 1);
    const amqp_table_entry_t long_ago = entry_value("x-retry-deadline", FIELD(I64, i64, 1));
    const amqp_table_entry_t life = entry_text("x-original-expiration", "1");
    const struct {
        const char *what, *expiration;
        amqp_table_t headers;
    } cases[] = {
        {"an earlier release's copy", NULL, TABLE(queue, count, life)},
        {"a copy that a shovel took from its retry queue", "1", TABLE(queue, count)},
        {"an earlier release's replay", NULL, TABLE(queue, life, long_ago)},
        {"a letter that was moved back", NULL,
         TABLE(queue, count, life, long_ago, entry_text("x-failure-class", "expired"))},
        {"another queue's deadline", NULL,
         TABLE(entry_text("x-original-queue", "upstream"), count, life, long_ago)},
        {"another queue's, on an earlier release's copy", NULL, TABLE(queue, count, long_ago)},
        {"an earlier release's copy of its replay", NULL,
         TABLE(queue, count, life, long_ago, entry_int("x-replay-count", 1))},
        {"nonsense", NULL, TABLE(queue, count, life, entry_text("x-retry-deadline", "soon"))},
        {"an expiration past all bounds", "99999999999999999999999", amqp_empty_table},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        the.failures_left = 2;
        publish(NULL, cases[i].expiration, cases[i].headers);
        if (last_result()->outcome != RMQR_DONE)
            fail_test("%s has expired", cases[i].what);
    }
}

static void the_history_has_every_attempt_with_a_copy_or_without(void **state) {
    (void)state;
    rmqr_options_set_immediate_retries(the.options, 2);
    rmqr_options_set_retries(the.options, 2);
    the.failures_left = 99;
    the.work_ms = 10;
    publish(NULL, NULL, amqp_empty_table);
    const amqp_basic_properties_t *letter = rmqr_message_properties(last_result()->message);
    rmqr_attempt attempts[8];
    const int64_t times_ms[] = {10, 20, 30, 1040, 3050};
    assert_int_equal(rmqr_history_read(letter, attempts, 8), 5);
    for (int i = 0; i < 5; i++) {
        assert_int_equal(attempts[i].number, i + 1);
        assert_int_equal(attempts[i].code, EAGAIN);
        assert_int_equal(attempts[i].failed_at_ms, INT64_C(946684800000) + times_ms[i]);
        assert_string_equal(attempts[i].failed_by, "test-kit:0");
        assert_string_equal(attempts[i].reason, format_name("run %d failed", i + 1).text);
    }
    assert_int_equal(rmqr_history_read(letter, attempts, 2), 2);
    assert_int_equal(attempts[0].number, 4);
    assert_int_equal(rmqr_history_read(letter, NULL, 0), 0);
}

static void expect_discard(int code, const char *reason) {
    const int runs = the.runs;
    const int told = the.discards_told;
    publish(NULL, NULL, amqp_empty_table);
    const rmqr_kit_result *result = last_result();
    assert_int_equal(result->outcome, RMQR_DONE);
    assert_int_equal(result->code, code);
    assert_string_equal(result->reason, reason);
    assert_int_equal(result->follow_up_count, 0);
    assert_int_equal(the.runs, runs + 1);
    assert_int_equal(the.discards_told, told + 1);
    assert_non_null(strstr(the.last_text, reason));
}

static rmqr_verdict discard_the_stale(rmqr_message *message, int code, void *context) {
    (void)message;
    (void)context;
    return code == STALE ? RMQR_DISCARD : RMQR_POISON;
}

static void the_classifier_a_code_and_the_handler_can_each_discard(void **state) {
    (void)state;
    rmqr_options_set_immediate_retries(the.options, 3);
    rmqr_options_set_breaker_failures(the.options, 1);
    rmqr_options_set_classifier(the.options, discard_the_stale, NULL);
    rmqr_options_add_discard_code(the.options, BROKEN);
    the.failures_left = 99;
    the.code = STALE;
    expect_discard(STALE, "run 1 failed");
    the.code = BROKEN;
    expect_discard(BROKEN, "run 2 failed");
    the.discards = true;
    expect_discard(ECANCELED, "version 3 is stale");
}

static void nothing_is_discarded_by_default_or_after_a_timeout(void **state) {
    (void)state;
    rmqr_options_set_retries(the.options, 0);
    rmqr_options_set_handler_timeout_ms(the.options, 1000);
    the.failures_left = 99;
    const int codes[] = {RMQR_DISCARD, ECANCELED, ETIME};
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++) {
        the.code = codes[i];
        publish(NULL, NULL, amqp_empty_table);
        assert_int_equal(last_result()->outcome, RMQR_DEAD);
    }
    the.discards = true;
    the.work_ms = 1000;
    publish(NULL, NULL, amqp_empty_table);
    assert_int_equal(last_result()->code, ETIMEDOUT);
    assert_int_equal(the.discards_told, 0);
}

static void bad_values_are_refused_by_name(void **state) {
    (void)state;
    const struct {
        const char *name, *value, *words;
    } cases[] = {
        {"on_expiry", "drop", "option on_expiry 'drop': it must be dead-letter, discard or run"},
        {"trusted_logins", "blue *", "any publisher"},
        {"discard_codes", "0", "means success"},
        {"discard_codes", "65", "is poison already"},
        {"poison_codes", "66", "is discarded already"},
        {"rules", "66=1s", "is discarded already"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        rmqr_error error;
        rmqr_options *options = rmqr_options_new(NULL, "orders");
        rmqr_options_add_poison_code(options, 65);
        rmqr_options_add_discard_code(options, 66);
        assert_int_equal(rmqr_options_set(options, cases[i].name, cases[i].value, &error),
                         RMQR_E_INVALID);
        assert_non_null(strstr(error.text, cases[i].words));
        rmqr_options_free(options);
    }
    rmqr_options_set_on_expiry(the.options, (rmqr_on_expiry)3);
    assert_null(rmqr_kit_new(the.options, NULL));
}

static void the_environment_sets_them(void **state) {
    (void)state;
    setenv("SAME_ON_EXPIRY", "run", 1);
    setenv("SAME_DISCARD_CODES", "8", 1);
    setenv("SAME_TRUSTED_LOGINS", "blue", 1);
    rmqr_options_read_environment(the.options, "SAME_");
    the.failures_left = 1;
    publish(NULL, "1", amqp_empty_table);
    assert_int_equal(last_result()->attempt, 2);
    publish("blue", NULL, A_COPY_FROM("ann"));
    last_result();
    assert_string_equal(the.senders, "- - ann ");
    the.failures_left = 1;
    the.code = BROKEN;
    expect_discard(BROKEN, "run 4 failed");
}

static const rmqr_message *only_follow_up(void) {
    const rmqr_kit_result *result = last_result();
    assert_int_equal(result->follow_up_count, 1);
    return result->follow_ups[0];
}

static void a_follow_up_with_its_messages_properties_starts_fresh(void **state) {
    (void)state;
    rmqr_options_add_rule(the.options, EAGAIN, 5, (int64_t[]){10}, 1);
    the.failures_left = 2;
    the.passes_properties = true;
    publish("ann", "60000",
            TABLE(entry_text("tenant", "acme"), entry_int("x-replay-count", 1),
                  entry_text("x-replay-id", "7"), entry_int("x-death", 1)));
    const rmqr_message *follow_up = only_follow_up();
    assert_int_equal(headers_of(follow_up).num_entries, 1);
    assert_has_entries(headers_of(follow_up), TABLE(entry_text("tenant", "acme")));
    assert_false(rmqr_message_properties(follow_up)->_flags & AMQP_BASIC_USER_ID_FLAG);

    publish("test-kit", NULL, amqp_empty_table);
    assert_true(bytes_are(rmqr_message_properties(only_follow_up())->user_id, "test-kit"));
}

static void expect_follow_up_headers(amqp_table_t cause, amqp_table_t own, amqp_table_t expected) {
    const amqp_basic_properties_t properties = {._flags = AMQP_BASIC_HEADERS_FLAG, .headers = own};
    the.follow_up = own.num_entries > 0 ? &properties : NULL;
    the.failures_left = 1;
    publish(NULL, NULL, cause);
    amqp_table_t headers = headers_of(only_follow_up());
    the.follow_up = NULL;
    assert_has_entries(headers, expected);
    assert_int_equal(headers.num_entries, expected.num_entries);
}

static void a_follow_up_carries_on_the_trace_unless_it_has_its_own(void **state) {
    (void)state;
    const amqp_table_entry_t parent = entry_text("traceparent", TRACE);
    const amqp_table_entry_t vendor = entry_text("tracestate", "a=1");
    const amqp_table_entry_t own_parent = entry_text("traceparent", "mine");
    const amqp_table_entry_t own_vendor = entry_text("tracestate", "b=2");
    const amqp_table_t traced = TABLE(parent, vendor, entry_text("tenant", "acme"));
    expect_follow_up_headers(traced, amqp_empty_table, TABLE(parent, vendor));
    expect_follow_up_headers(traced, TABLE(own_parent), TABLE(own_parent));
    expect_follow_up_headers(traced, TABLE(own_vendor), TABLE(parent, own_vendor));
    expect_follow_up_headers(traced, traced, traced);
    expect_follow_up_headers(TABLE(vendor), amqp_empty_table, amqp_empty_table);
    expect_follow_up_headers(TABLE(entry_int("traceparent", 1)), amqp_empty_table,
                             amqp_empty_table);

    /* A trace must not cost the follow-up its place in a frame. */
    char *large = filler(131072 - 130);
    const amqp_table_t full = TABLE(entry_text("large", large));
    expect_follow_up_headers(traced, full, full);
    free(large);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_attempt_sees_the_sender_and_the_dead_letter_is_unsigned),
        TEST(a_forged_sender_is_believed_on_no_attempt),
        TEST(a_trusted_logins_signature_is_believed),
        TEST(a_retry_that_would_be_too_late_is_a_dead_letter_at_once),
        TEST(a_retry_that_comes_too_late_is_not_run),
        TEST(a_first_delivery_always_runs_and_immediate_retries_stop_in_time),
        TEST(the_deadline_counts_from_the_delivery_when_a_handler_times_out),
        TEST(an_open_breaker_puts_nothing_off_past_its_deadline),
        TEST(a_replay_has_the_longest_outage_ahead_of_it_again),
        TEST(on_expiry_can_discard),
        TEST(on_expiry_can_run),
        TEST(these_have_no_deadline),
        TEST(the_history_has_every_attempt_with_a_copy_or_without),
        TEST(the_classifier_a_code_and_the_handler_can_each_discard),
        TEST(nothing_is_discarded_by_default_or_after_a_timeout),
        TEST(bad_values_are_refused_by_name),
        TEST(the_environment_sets_them),
        TEST(a_follow_up_with_its_messages_properties_starts_fresh),
        TEST(a_follow_up_carries_on_the_trace_unless_it_has_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
