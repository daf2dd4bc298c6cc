/* `rmqretry run`: what the program is given, and what its end means. */
#include "harness/desk.h"

#include <stdlib.h>
#include <string.h>

/* Each message is a script, so that one worker serves many cases. */
#define RUN_BODIES "--no-quarantine", "--retries", "0", "--", "sh"

static void send_body(test_desk *desk, const char *body) {
    client_send(desk->client, desk->queue.text, body, amqp_empty_table);
}

static void send_with_id(test_desk *desk, const char *body, amqp_bytes_t id) {
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_MESSAGE_ID_FLAG, .message_id = id};
    client_publish(desk->client, "", desk->queue.text, &properties, amqp_cstring_bytes(body));
}

static void the_exit_code_decides_and_the_last_line_is_the_reason(void **state) {
    static const struct {
        const char *script, *failure_class;
        int code;
        const char *reason;
    } cases[] = {
        {"echo first >&2; echo 'no customer' >&2; exit 65", "poison", 65, "no customer"},
        {"exit 3", "exhausted", 3, "exit code 3"},
        {"printf 'gateway down\\r\\n\\r\\n  \\n' >&2; exit 1", "exhausted", 1, "gateway down"},
        {"printf 'a\\0b 100%%s' >&2; exit 1", "exhausted", 1, "a b 100%s"},
        {"echo oops >&2; kill -KILL $$", "exhausted", 137, "killed by signal 9 (Killed): oops"},
        {"kill -TERM $$; exit 0", "exhausted", 143, "killed by signal 15 (Terminated)"},
        {"kill -PIPE $$; exit 0", "exhausted", 141, "killed by signal 13 (Broken pipe)"},
        {"exec 2>&-; sleep 0.1; exit 4", "exhausted", 4, "exit code 4"},
        {"echo 'tool: not found' >&2; exit 127", "exhausted", 127, "tool: not found"},
    };
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS(RUN_BODIES));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        send_body(desk, cases[i].script);
        desk_expect_dead(desk, cases[i].failure_class, cases[i].code, cases[i].reason);
    }
    send_body(desk, "echo just a warning >&2");
    desk_await_log(desk, "Z stderr just a warning\n");
    desk_await_log(desk, "Z succeeded on attempt 1\n");
    desk_stop_worker(desk);
    assert_int_equal(client_depth(desk->client, desk->queue.text), 0);
    assert_int_equal(client_depth(desk->client, desk->dlq.text), 0);
}

static void each_attempt_sees_its_count_and_the_first_routing_key(void **state) {
    test_desk *desk = *state;
    const char *script =
        "echo $RMQRETRY_ATTEMPT $RMQRETRY_RETRY_COUNT $RMQRETRY_LAST_ATTEMPT "
        "$RMQRETRY_REPLAYED $RMQRETRY_ROUTING_KEY $RMQRETRY_CONTENT_TYPE $RMQRETRY_CORRELATION_ID "
        "\"<${RMQRETRY_MESSAGE_ID-unset}>\" $(cat); echo $RMQRETRY_QUEUE $RMQRETRY_EXCHANGE >&2; "
        "exit 1";
    test_name exchange = unique_name("events");
    client_declare_exchange(desk->client, exchange.text, "topic");
    client_bind(desk->client, desk->queue.text, exchange.text, "#");
    desk_start_worker(
        desk, ARGS("--no-quarantine", "--delays", "50ms", "--retries=2", "--", "sh", "-c", script));
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_CONTENT_TYPE_FLAG |
                                                    AMQP_BASIC_CORRELATION_ID_FLAG,
                                          .content_type = amqp_cstring_bytes("text/plain"),
                                          .correlation_id = amqp_cstring_bytes("c7")};
    client_publish(desk->client, exchange.text, "order.eu", &properties, amqp_cstring_bytes("hi"));
    test_name names = format_name("%s %s", desk->queue.text, exchange.text);
    desk_expect_dead(desk, "exhausted", 1, names.text);
    assert_string_equal(child_stdout(desk->worker), "1 0 0 0 order.eu text/plain c7 <> hi\n"
                                                    "2 1 0 0 order.eu text/plain c7 <> hi\n"
                                                    "3 2 1 0 order.eu text/plain c7 <> hi\n");
    desk_await_log(desk, "retry 2 of 2 in 50 ms");
    desk_stop_worker(desk);
}

static void the_program_sees_properties_and_headers(void **state) {
    test_desk *desk = *state;
    setenv("RMQRETRY_HEADER_STALE", "inherited", 1);
    desk_start_worker(desk, ARGS(RUN_BODIES));
    unsetenv("RMQRETRY_HEADER_STALE");
    amqp_field_value_t nested = {AMQP_FIELD_KIND_TABLE, {.table = TABLE(entry_bool("eu", true))}};
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_CONTENT_ENCODING_FLAG | AMQP_BASIC_REPLY_TO_FLAG |
                  AMQP_BASIC_TIMESTAMP_FLAG | AMQP_BASIC_HEADERS_FLAG,
        .content_encoding = amqp_cstring_bytes("gzip"),
        .reply_to = amqp_cstring_bytes("answers"),
        .timestamp = 1700000000,
        .headers = TABLE(entry_text("traceparent", "00-4b-01"), entry_int("x-Tenant", -7),
                         entry_value("zone", nested), entry_text("a=b\nPATH", "/evil"))};
    client_publish(
        desk->client, "", desk->queue.text, &properties,
        amqp_cstring_bytes("echo $RMQRETRY_CONTENT_ENCODING $RMQRETRY_REPLY_TO "
                           "$RMQRETRY_TIMESTAMP \"<${RMQRETRY_TYPE-unset}>\" "
                           "$RMQRETRY_OMITTED_HEADERS; env | grep -e _HEADER_ -e /evil | sort"));
    desk_await_log(desk, "succeeded");
    assert_string_equal(child_stdout(desk->worker), "gzip answers 1700000000 <> 0\n"
                                                    "RMQRETRY_HEADER_A_B_PATH=/evil\n"
                                                    "RMQRETRY_HEADER_TRACEPARENT=00-4b-01\n"
                                                    "RMQRETRY_HEADER_X_TENANT=-7\n"
                                                    "RMQRETRY_HEADER_ZONE={\"eu\":true}\n");
    desk_stop_worker(desk);
}

static void headers_that_would_overflow_the_environment_are_left_out(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS(RUN_BODIES));
    /* Escaped, these NULs pass what the kernel allows in one variable. */
    amqp_bytes_t zeros = {40000, must_alloc(40000)};
    amqp_field_value_t huge = {AMQP_FIELD_KIND_BYTES, {.bytes = zeros}};
    amqp_field_value_t large = {AMQP_FIELD_KIND_BYTES, {.bytes = {4000, zeros.bytes}}};
    client_send(desk->client, desk->queue.text,
                "echo $RMQRETRY_OMITTED_HEADERS ${RMQRETRY_HEADER_A-no} ${#RMQRETRY_HEADER_B} "
                "$RMQRETRY_HEADER_Z",
                TABLE(entry_value("a", huge), entry_value("b", large), entry_value("c", large),
                      entry_value("d", large), entry_value("e", large), entry_value("f", large),
                      entry_text("z", "small")));
    free(zeros.bytes);
    desk_await_output(desk, "2 no 16000 small\n");
    desk_stop_worker(desk);
}

static void an_uncaught_error_is_the_reason(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS(RUN_BODIES));
    send_body(desk, "cat tests/unit/stderr/node-cause.txt >&2; exit 1");
    desk_expect_dead(desk, "exhausted", 1, "Error: gateway down");
    desk_stop_worker(desk);
}

static void several_queues_share_the_flags_and_the_log_says_which(void **state) {
    test_desk *desk = *state;
    test_name second = unique_name("refunds"), exchange = unique_name("shop");
    test_name binding = format_name("%s:order.*", exchange.text);
    desk_start_worker(
        desk, ARGS(second.text, "--dlq", desk->dlq.text, "--bind", binding.text, RUN_BODIES));
    client_publish(desk->client, exchange.text, "order.paid", NULL,
                   amqp_cstring_bytes("echo $RMQRETRY_QUEUE >&2; exit 65"));
    desk_await_log(desk, format_name("stderr [%s] %s\n", second.text, second.text).text);
    desk_await_log(desk, format_name("stderr [%s] %s\n", desk->queue.text, desk->queue.text).text);
    WAIT_UNTIL(client_depth(desk->client, desk->dlq.text) == 2, PATIENCE_MS);
    desk_stop_worker(desk);

    command_expect(ARGS("run", "a", "b", "--retry-queue=r", "--", "true"), 2,
                   "--retry-queue names");
    command_expect(ARGS("run", "a", "b", "a", "--", "true"), 2, "'a' is given twice");
}

static void an_exit_code_can_have_its_own_retries(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS("--on-exit", "75=20ms,30ms", "--on-exit", "3=poison", "--delays",
                                 "40ms", "--no-quarantine", "--", "sh"));
    /* Two rate limits leave the one ordinary retry unspent. */
    send_body(desk, "echo $RMQRETRY_ATTEMPT; [ $RMQRETRY_ATTEMPT -le 2 ] && exit 75; exit 1");
    desk_expect_dead(desk, "exhausted", 1, "exit code 1");
    assert_string_equal(child_stdout(desk->worker), "1\n2\n3\n4\n");
    desk_await_log(desk, "in 30 ms");
    send_body(desk, "exit 75");
    desk_expect_dead(desk, "exhausted", 75, "exit code 75");
    send_body(desk, "exit 3");
    desk_expect_dead(desk, "poison", 3, "exit code 3");
    desk_stop_worker(desk);

    command_expect(ARGS("run", "q", "--on-exit=7=1s", "--on-exit=7=2s", "--", "true"), 2,
                   "--on-exit names code 7, which has a rule already");
    command_expect(ARGS("run", "q", "--on-exit=0=1s", "--", "true"), 2, "--on-exit names code 0");
    command_expect(ARGS("run", "q", "--on-exit=429=1s", "--", "true"), 2, "from 1 to 255");
}

static void ids_and_arguments_stay_text(void **state) {
    test_desk *desk = *state;
    static char id[] = "$(echo no)\0;`x`\n\x1b[2J\xff";
    desk_start_worker(desk, ARGS(RUN_BODIES, "-s", "--", "$HOME *", "--json", ""));
    send_with_id(desk, "printf '<%s>' \"$RMQRETRY_MESSAGE_ID\" \"$@\"; printf '\\033[31m' >&2",
                 (amqp_bytes_t){sizeof id - 1, id});
    desk_await_log(desk, "succeeded ($(echo no)\\x00;`x`\\n\\x1b[2J\\xff) on attempt 1");
    assert_string_equal(child_stdout(desk->worker),
                        "<$(echo no)\\x00;`x`\n\x1b[2J\xff><$HOME *><--json><>");
    assert_lacks(child_stderr(desk->worker), "\x1b");
    desk_stop_worker(desk);
}

static void the_program_inherits_no_password_descriptor_or_signal_state(void **state) {
    test_desk *desk = *state;
    /* A careless parent: it leaves a descriptor open, and SIGCHLD and SIGUSR1 ignored. */
    desk->worker =
        child_spawn(ARGS("bash", "-c", "trap '' CHLD USR1; exec \"$@\" 7</dev/null", "-",
                         must_getenv("RMQRETRY_CLI"), "run", desk->queue.text, RUN_BODIES),
                    NULL, NULL);
    send_body(desk, "echo url=${RMQRETRY_URL-unset}; ls -m /proc/$$/fd; exit 9");
    desk_expect_dead(desk, "exhausted", 9, "exit code 9");
    assert_string_equal(child_stdout(desk->worker), "url=unset\n0, 1, 2\n");
    desk_stop_worker(desk);

    /* Not through a shell, which would clear the mask itself. */
    desk_start_worker(
        desk, ARGS("--no-quarantine", "--retries=0", "--", "grep", "^Sig", "/proc/self/status"));
    send_body(desk, "");
    desk_await_output(desk, "SigBlk:\t0000000000000000\nSigIgn:\t");
    unsigned long long ignored =
        strtoull(strstr(child_stdout(desk->worker), "SigIgn:") + 7, NULL, 16);
    assert_int_equal(ignored & 0x7fffffff, 0); /* the C library keeps the next two for itself */
    desk_stop_worker(desk);
}

static void a_large_body_arrives_whole_or_may_be_left_unread(void **state) {
    test_desk *desk = *state;
    amqp_bytes_t body = {10000000, must_alloc(10000000)};
    const char *script = "if [ -e $DIR/seen ]; then head -c 300000 /dev/zero | tr '\\0' x >&2; "
                         "echo >&2; echo last >&2; exit 65; fi; touch $DIR/seen; wc -c";
    desk_start_worker(desk, ARGS(RUN_BODIES, "-c", script));
    for (int i = 0; i < 2; i++)
        client_publish(desk->client, "", desk->queue.text, NULL, body);
    free(body.bytes);
    desk_expect_dead(desk, "poison", 65, "last");
    assert_string_equal(child_stdout(desk->worker), "10000000\n");
    desk_stop_worker(desk);
}

static void a_long_last_line_keeps_its_start(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS(RUN_BODIES));
    send_body(desk, "{ printf 'Error: '; yes é | head -n 5000 | tr -d '\\n'; } >&2; exit 65");
    received *letter = client_get(desk->client, desk->dlq.text, PATIENCE_MS);
    assert_contains(received_text(letter, "x-failure-reason"), "Error: éé");
    received_free(letter);
    desk_stop_worker(desk);
    assert_lacks(child_stderr(desk->worker), "\\x");
}

static void a_process_left_behind_with_stderr_open_holds_nothing_up(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS(RUN_BODIES));
    /* It ends with the folder. */
    send_body(desk, "while [ -d $DIR ]; do sleep 0.1; done & echo gone >&2; exit 65");
    desk_expect_dead(desk, "poison", 65, "gone");
    desk_stop_worker(desk);
}

static void workers_run_programs_side_by_side(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS("--workers", "3", "--quiet", RUN_BODIES));
    for (int i = 0; i < 3; i++)
        send_body(desk,
                  "touch $DIR/$$; while [ $(ls $DIR | wc -l) = 1 ] || [ $(ls $DIR | wc -l) = 2 ]; "
                  "do sleep 0.02; done; echo met");
    desk_await_output(desk, "met\nmet\nmet\n");
    desk_stop_worker(desk);
    assert_lacks(child_stderr(desk->worker), "succeeded");
}

static void the_json_log_has_one_object_for_each_event(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS("--json", RUN_BODIES));
    send_with_id(desk, "printf 'bad \"\\377\\302\\233' >&2; exit 65", (amqp_bytes_t){3, "a\0b"});
    desk_await_log(desk, "dead_lettered");
    desk_stop_worker(desk);
    assert_lacks(child_stderr(desk->worker), "\xc2\x9b");
    json_t *lines = parse_json_lines(child_stderr(desk->worker));
    const char *const events[] = {"consuming", "stderr", "dead_lettered", "stopping", "stopped"};
    assert_int_equal(json_array_size(lines), 5);
    for (size_t i = 0; i < 5; i++) {
        const char *time = "", *event = "", *queue = "", *text = "";
        assert_int_equal(json_unpack(json_array_get(lines, i), "{ss ss ss ss}", "time", &time,
                                     "event", &event, "queue", &queue, "text", &text),
                         0);
        assert_string_equal(event, events[i]);
        assert_string_equal(queue, desk->queue.text);
        assert_int_equal(strlen(time), strlen("2026-01-02T03:04:05.678Z"));
    }
    json_t *dead = json_array_get(lines, 2);
    json_t *expected = json_pack("{ss% si si ss ss ss}", "message_id", "a\0b", (size_t)3, "attempt",
                                 1, "code", 65, "class", "poison", "target", desk->dlq.text,
                                 "reason", "bad \"\xef\xbf\xbd\xc2\x9b");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(expected, key, value) {
        assert_true(json_equal(json_object_get(dead, key), value));
    }
    assert_true(json_is_string(json_object_get(dead, "id")));
    json_decref(expected);
    json_decref(lines);
}

static void the_breaker_opens_and_closes_by_its_flags(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS("--breaker", "1", "--breaker-probe", "50ms", RUN_BODIES));
    send_body(desk, "test -e $DIR/up");
    desk_await_log(desk, "breaker_opened");
    desk_write(desk, "up", "", 0600);
    send_body(desk, "true");
    desk_await_log(desk, "breaker_closed");
    desk_stop_worker(desk);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST(the_exit_code_decides_and_the_last_line_is_the_reason),
        DESK_TEST(each_attempt_sees_its_count_and_the_first_routing_key),
        DESK_TEST(the_program_sees_properties_and_headers),
        DESK_TEST(headers_that_would_overflow_the_environment_are_left_out),
        DESK_TEST(an_uncaught_error_is_the_reason),
        DESK_TEST(several_queues_share_the_flags_and_the_log_says_which),
        DESK_TEST(an_exit_code_can_have_its_own_retries),
        DESK_TEST(ids_and_arguments_stay_text),
        DESK_TEST(the_program_inherits_no_password_descriptor_or_signal_state),
        DESK_TEST(a_large_body_arrives_whole_or_may_be_left_unread),
        DESK_TEST(a_long_last_line_keeps_its_start),
        DESK_TEST(a_process_left_behind_with_stderr_open_holds_nothing_up),
        DESK_TEST(workers_run_programs_side_by_side),
        DESK_TEST(the_json_log_has_one_object_for_each_event),
        DESK_TEST(the_breaker_opens_and_closes_by_its_flags),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
