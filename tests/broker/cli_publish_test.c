/* rmqretry publish. */
#include "harness/desk.h"
#include "support/proxy.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void expect_bodies(test_desk *desk, const char *const bodies[]) {
    for (; *bodies; bodies++) {
        received *next = client_get(desk->client, desk->queue.text, PATIENCE_MS);
        assert_int_equal(next->body.len, strlen(*bodies));
        assert_string_equal(next->body.bytes, *bodies);
        received_free(next);
    }
    assert_int_equal(client_depth(desk->client, desk->queue.text), 0);
}

static void the_body_is_the_input_byte_for_byte(void **state) {
    test_desk *desk = *state;
    desk_script(desk, "printf 'a\\r\\n\\0b\\n' | rmqretry publish $Q", 0, "Published 1 message.");
    received *message = client_try_get(desk->client, desk->queue.text);
    assert_int_equal(message->body.len, 6);
    assert_memory_equal(message->body.bytes, "a\r\n\0b\n", 6);
    assert_int_equal(message->properties.delivery_mode, AMQP_DELIVERY_PERSISTENT);
    received_free(message);
}

static void a_producer_that_prints_nothing_publishes_nothing(void **state) {
    test_desk *desk = *state;
    desk_script(desk, "cat absent | rmqretry publish $Q", 1, "not sent: standard input is empty");
    desk_script(desk, "echo | rmqretry publish $Q", 0, "Published 1 message.");
    expect_bodies(desk, ARGS("\n"));
}

static void a_fanout_needs_no_key(void **state) {
    test_desk *desk = *state;
    client_declare_exchange(desk->client, desk->queue.text, "fanout");
    client_bind(desk->client, desk->queue.text, desk->queue.text, "any");
    desk_script(desk, "printf a | rmqretry publish --exchange $Q", 0, "Published 1 message.");
    desk_script(desk, "printf b | rmqretry publish", 2, "TARGET is missing");
    expect_bodies(desk, ARGS("a"));
}

static void flags_set_the_route_headers_and_properties(void **state) {
    test_desk *desk = *state;
    client_bind(desk->client, desk->queue.text, "amq.topic",
                format_name("%s.*", desk->queue.text).text);
    desk_script(desk,
                "printf '\\nx\\n' | rmqretry publish $Q.paid --exchange amq.topic --lines "
                "--header a=b=c --header empty= --message-id run --correlation-id c "
                "--content-type text/plain --content-encoding e --type t --reply-to r --app-id p "
                "--user-id guest --priority 3 --expiration 1h",
                0, "Published 1 message.");
    received *message = client_try_get(desk->client, desk->queue.text);
    const amqp_basic_properties_t *all = &message->properties;
    assert_string_equal(message->exchange, "amq.topic");
    assert_string_equal(received_text(message, "a"), "b=c");
    assert_string_equal(received_text(message, "empty"), "");
    assert_true(bytes_are(all->message_id, "run-2") && bytes_are(all->correlation_id, "c"));
    assert_true(bytes_are(all->content_type, "text/plain") &&
                bytes_are(all->content_encoding, "e"));
    assert_true(bytes_are(all->type, "t") && bytes_are(all->reply_to, "r"));
    assert_true(bytes_are(all->app_id, "p") && bytes_are(all->user_id, "guest"));
    assert_true(bytes_are(all->expiration, "3600000"));
    assert_int_equal(all->priority, 3);
    received_free(message);
}

static void bad_flags_are_usage_errors(void **state) {
    test_desk *desk = *state;
    desk_script(desk, "echo | rmqretry publish $Q --header name", 2, "NAME=VALUE");
    desk_script(desk, "echo | rmqretry publish $Q --header a=1 --header a=2", 2, "'a' twice");
    desk_script(desk, "echo | rmqretry publish $Q --header CC=x", 2, "array");
    desk_script(desk, "echo | rmqretry publish $Q --type $(printf %0256d 0)", 2, "--type");
    desk_script(desk, "echo | rmqretry publish $(printf %0256d 0)", 2, "255 bytes");
    assert_int_equal(client_depth(desk->client, desk->queue.text), 0);
}

static void lines_are_read_as_editors_save_them(void **state) {
    test_desk *desk = *state;
    desk_script(desk,
                "printf '\\xef\\xbb\\xbfone\\r\\n\\r\\n \\t\\n two \\n\\nth\\rree\\nlast' | "
                "rmqretry publish $Q --lines",
                0, "Published 4 messages.");
    expect_bodies(desk, ARGS("one", " two ", "th\rree", "last"));
    desk_script(desk, "rmqretry publish $Q --lines </dev/null", 0, "Published 0 messages.");
    desk_script(desk, "printf '\\xff\\xfea\\0\\n\\0' | rmqretry publish $Q --lines", 1, "UTF-16");
    desk_script(desk, "printf 'a\\rb\\r' | rmqretry publish $Q --lines", 1, "carriage returns");
    desk_script(desk, "jq -n '{a: 1}' | rmqretry publish $Q --lines", 1, "jq -c");
    desk_script(desk, "jq -n '[1, 2]' | rmqretry publish $Q --lines", 1, "jq -c");
    desk_script(desk, "rmqretry publish $Q </", 1, "cannot read standard input");
    assert_int_equal(client_depth(desk->client, desk->queue.text), 0);
}

static void input_past_the_limit_is_refused_without_reading_on(void **state) {
    test_desk *desk = *state;
    desk_script(desk, "rmqretry publish $Q </dev/zero", 1, "larger than 16 MiB");
    desk_script(desk, "rmqretry publish $Q --lines < <(echo a; echo; yes | tr -d '\\n')", 1,
                "line 3 and all after it were not sent: it is larger than 16 MiB");
    expect_bodies(desk, ARGS("a"));
    desk_script(desk, "printf '%01048576d\\r\\n' 0 | rmqretry publish $Q --lines --max-size 1", 0,
                "Published 1 message.");
    desk_script(desk, "printf '%01048577d\\n' 0 | rmqretry publish $Q --lines --max-size 1", 1,
                "--max-size");
}

/* The lines that the messages on stderr name, each followed by a space. You free it. */
static char *lines_named(const char *output) {
    char *named = NULL;
    size_t size = 0;
    FILE *list = open_memstream(&named, &size);
    for (const char *at = output; (at = strstr(at, "rmqretry: line"));) {
        char *next = strchr(at + strlen("rmqretry: line"), ' ');
        while (*next != ':') {
            const long from = strtol(next + 1, &next, 10);
            const long to = *next == '-' ? strtol(next + 1, &next, 10) : from;
            for (long line = from; line <= to; line++)
                fprintf(list, "%ld ", line);
        }
        at = next;
    }
    fclose(list);
    return named;
}

static void the_lines_that_failed_are_named(void **state) {
    test_desk *desk = *state;
    client_delete(desk->client, desk->queue.text);
    desk_script(desk, "echo | rmqretry publish $Q", 1, "the queue does not exist");
    desk_script(desk, "echo | rmqretry publish $Q --exchange $Q", 1, "no exchange");
    desk_script(desk, "rmqretry publish $Q --lines < <(yes)", 1, "on was sent: stopped");
    client_declare(desk->client, desk->queue.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 2), entry_text("x-overflow", "reject-publish")));
    desk->other =
        command_start(ARGS("publish", desk->queue.text, "--lines"), NULL, "1\n2\n3\n\n5\n6\n7\n");
    command_finish(desk->other, 1);
    assert_string_equal(child_stdout(desk->other), "Published 2 of 6 messages.\n");
    assert_contains(child_stderr(desk->other), "full");
    char *named = lines_named(child_stderr(desk->other));
    assert_string_equal(named, "3 5 6 7 ");
    free(named);
    expect_bodies(desk, ARGS("1", "2"));
}

static void it_streams_with_progress_until_it_is_interrupted(void **state) {
    test_desk *desk = *state;
    desk->other = desk_start(desk, "mkfifo in; exec 3<>in; printf 'a\\nb\\nhalf' >&3; "
                                   "exec \"$RMQRETRY_CLI\" publish $Q --lines <in 2>$TTY");
    desk_await_screen(desk, "Published 2 of 2");
    child_signal(desk->other, SIGTERM);
    command_finish(desk->other, 1);
    desk_await_screen(desk, "nothing from line 3 on was sent: interrupted");
    expect_bodies(desk, ARGS("a", "b"));
}

static void the_rate_is_a_limit(void **state) {
    test_desk *desk = *state;
    const int64_t started_ms = now_ms();
    desk_script(desk, "seq 0 50 | rmqretry publish $Q --lines --rate 50", 0, "Published 51");
    assert_true(now_ms() - started_ms >= 1000);
    desk_expect_numbers(desk, desk->queue.text, 51);
}

static test_proxy *start_through_proxy(test_desk *desk, const char *script) {
    test_proxy *proxy = proxy_start(broker_node_port(1));
    assert_non_null(proxy);
    proxy_stall_at_confirm(proxy);
    desk->other = desk_start(
        desk,
        format_name("RMQRETRY_URL=%s; %s", broker_url_via(proxy_port(proxy)).text, script).text);
    WAIT_UNTIL(client_depth(desk->client, desk->queue.text) > 0, PATIENCE_MS);
    return proxy;
}

static void a_lost_connection_loses_no_line(void **state) {
    test_desk *desk = *state;
    test_proxy *proxy = start_through_proxy(desk, "seq 0 499 | rmqretry publish $Q --lines");
    proxy_cut(proxy);
    proxy_resume(proxy);
    command_finish(desk->other, 0);
    assert_string_equal(child_stdout(desk->other), "Published 500 messages.\n");
    desk_expect_numbers(desk, desk->queue.text, 500);
    proxy_free(proxy);
}

/* Endless input, of which it can hold only a part. */
static void an_outage_ends_it_at_the_timeout(void **state) {
    test_desk *desk = *state;
    test_proxy *proxy =
        start_through_proxy(desk, "rmqretry publish $Q --lines --timeout 3s < <(yes)");
    command_finish(desk->other, 1);
    assert_contains(child_stderr(desk->other), "may or may not have arrived");
    assert_contains(child_stderr(desk->other), "on was sent: stopped");
    const char *counts = child_stdout(desk->other);
    assert_contains(counts, "Published 0 of ");
    assert_in_range(strtol(counts + strlen("Published 0 of "), NULL, 10), 1, 16384);
    proxy_free(proxy);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST(the_body_is_the_input_byte_for_byte),
        DESK_TEST(a_producer_that_prints_nothing_publishes_nothing),
        DESK_TEST(a_fanout_needs_no_key),
        DESK_TEST(flags_set_the_route_headers_and_properties),
        DESK_TEST(bad_flags_are_usage_errors),
        DESK_TEST(lines_are_read_as_editors_save_them),
        DESK_TEST(input_past_the_limit_is_refused_without_reading_on),
        DESK_TEST(the_lines_that_failed_are_named),
        DESK_TEST(it_streams_with_progress_until_it_is_interrupted),
        DESK_TEST(the_rate_is_a_limit),
        DESK_TEST(a_lost_connection_loses_no_line),
        DESK_TEST(an_outage_ends_it_at_the_timeout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
