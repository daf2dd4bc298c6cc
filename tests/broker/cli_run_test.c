/* `rmqretry run`: what the program is given, and what its end means. */
#include "harness/run_rig.h"
#include "support/test.h"

#include <stdlib.h>
#include <string.h>

/* Each message is a script, so that one worker serves many cases. */
#define RUN_BODIES "--no-quarantine", "--retries", "0", "--", "sh"

static void send_body(run_rig *rig, const char *body) {
    client_send(rig->client, rig->queue.text, body, amqp_empty_table);
}

static void send_with_id(run_rig *rig, const char *body, amqp_bytes_t id) {
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_MESSAGE_ID_FLAG, .message_id = id};
    client_publish(rig->client, "", rig->queue.text, &properties, amqp_cstring_bytes(body));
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
    run_rig *rig = *state;
    run_rig_start(rig, ARGS(RUN_BODIES));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        send_body(rig, cases[i].script);
        run_rig_expect_dead(rig, cases[i].failure_class, cases[i].code, cases[i].reason);
    }
    send_body(rig, "echo just a warning >&2");
    run_rig_await_log(rig, "Z stderr just a warning\n");
    run_rig_await_log(rig, "Z succeeded on attempt 1\n");
    run_rig_stop(rig);
    assert_int_equal(client_depth(rig->client, rig->queue.text), 0);
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 0);
}

static void each_attempt_sees_its_count_and_the_first_routing_key(void **state) {
    run_rig *rig = *state;
    const char *script =
        "echo $RMQRETRY_ATTEMPT $RMQRETRY_RETRY_COUNT $RMQRETRY_LAST_ATTEMPT "
        "$RMQRETRY_REPLAYED $RMQRETRY_ROUTING_KEY $RMQRETRY_CONTENT_TYPE $RMQRETRY_CORRELATION_ID "
        "\"<${RMQRETRY_MESSAGE_ID-unset}>\" $(cat); echo $RMQRETRY_QUEUE $RMQRETRY_EXCHANGE >&2; "
        "exit 1";
    test_name exchange = unique_name("events");
    client_declare_exchange(rig->client, exchange.text, "topic");
    client_bind(rig->client, rig->queue.text, exchange.text, "#");
    run_rig_start(
        rig, ARGS("--no-quarantine", "--delays", "50ms", "--retries=2", "--", "sh", "-c", script));
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_CONTENT_TYPE_FLAG |
                                                    AMQP_BASIC_CORRELATION_ID_FLAG,
                                          .content_type = amqp_cstring_bytes("text/plain"),
                                          .correlation_id = amqp_cstring_bytes("c7")};
    client_publish(rig->client, exchange.text, "order.eu", &properties, amqp_cstring_bytes("hi"));
    test_name names = format_name("%s %s", rig->queue.text, exchange.text);
    run_rig_expect_dead(rig, "exhausted", 1, names.text);
    assert_string_equal(child_stdout(rig->worker), "1 0 0 0 order.eu text/plain c7 <> hi\n"
                                                   "2 1 0 0 order.eu text/plain c7 <> hi\n"
                                                   "3 2 1 0 order.eu text/plain c7 <> hi\n");
    run_rig_await_log(rig, "retry 2 of 2 in 50 ms");
    run_rig_stop(rig);
}

static void the_program_sees_properties_and_headers(void **state) {
    run_rig *rig = *state;
    setenv("RMQRETRY_HEADER_STALE", "inherited", 1);
    run_rig_start(rig, ARGS(RUN_BODIES));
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
        rig->client, "", rig->queue.text, &properties,
        amqp_cstring_bytes("echo $RMQRETRY_CONTENT_ENCODING $RMQRETRY_REPLY_TO "
                           "$RMQRETRY_TIMESTAMP \"<${RMQRETRY_TYPE-unset}>\" "
                           "$RMQRETRY_OMITTED_HEADERS; env | grep -e _HEADER_ -e /evil | sort"));
    run_rig_await_log(rig, "succeeded");
    assert_string_equal(child_stdout(rig->worker), "gzip answers 1700000000 <> 0\n"
                                                   "RMQRETRY_HEADER_A_B_PATH=/evil\n"
                                                   "RMQRETRY_HEADER_TRACEPARENT=00-4b-01\n"
                                                   "RMQRETRY_HEADER_X_TENANT=-7\n"
                                                   "RMQRETRY_HEADER_ZONE={\"eu\":true}\n");
    run_rig_stop(rig);
}

static void headers_that_would_overflow_the_environment_are_left_out(void **state) {
    run_rig *rig = *state;
    run_rig_start(rig, ARGS(RUN_BODIES));
    /* Escaped, these NULs pass what the kernel allows in one variable. */
    amqp_bytes_t zeros = {40000, must_alloc(40000)};
    amqp_field_value_t huge = {AMQP_FIELD_KIND_BYTES, {.bytes = zeros}};
    amqp_field_value_t large = {AMQP_FIELD_KIND_BYTES, {.bytes = {4000, zeros.bytes}}};
    client_send(rig->client, rig->queue.text,
                "echo $RMQRETRY_OMITTED_HEADERS ${RMQRETRY_HEADER_A-no} ${#RMQRETRY_HEADER_B} "
                "$RMQRETRY_HEADER_Z",
                TABLE(entry_value("a", huge), entry_value("b", large), entry_value("c", large),
                      entry_value("d", large), entry_value("e", large), entry_value("f", large),
                      entry_text("z", "small")));
    free(zeros.bytes);
    run_rig_await_output(rig, "2 no 16000 small\n");
    run_rig_stop(rig);
}

static void an_uncaught_error_is_the_reason(void **state) {
    run_rig *rig = *state;
    run_rig_start(rig, ARGS(RUN_BODIES));
    send_body(rig, "cat tests/unit/stderr/node-cause.txt >&2; exit 1");
    run_rig_expect_dead(rig, "exhausted", 1, "Error: gateway down");
    run_rig_stop(rig);
}

static void several_queues_share_the_flags_and_the_log_says_which(void **state) {
    run_rig *rig = *state;
    test_name second = unique_name("refunds"), exchange = unique_name("shop");
    test_name binding = format_name("%s:order.*", exchange.text);
    run_rig_start(rig,
                  ARGS(second.text, "--dlq", rig->dlq.text, "--bind", binding.text, RUN_BODIES));
    client_publish(rig->client, exchange.text, "order.paid", NULL,
                   amqp_cstring_bytes("echo $RMQRETRY_QUEUE >&2; exit 65"));
    run_rig_await_log(rig, format_name("stderr [%s] %s\n", second.text, second.text).text);
    run_rig_await_log(rig, format_name("stderr [%s] %s\n", rig->queue.text, rig->queue.text).text);
    WAIT_UNTIL(client_depth(rig->client, rig->dlq.text) == 2, PATIENCE_MS);
    run_rig_stop(rig);

    command_expect(ARGS("run", "a", "b", "--retry-queue=r", "--", "true"), 2,
                   "--retry-queue names");
    command_expect(ARGS("run", "a", "b", "a", "--", "true"), 2, "'a' is given twice");
}

static void an_exit_code_can_have_its_own_retries(void **state) {
    run_rig *rig = *state;
    run_rig_start(rig, ARGS("--on-exit", "75=20ms,30ms", "--on-exit", "3=poison", "--delays",
                            "40ms", "--no-quarantine", "--", "sh"));
    /* Two rate limits leave the one ordinary retry unspent. */
    send_body(rig, "echo $RMQRETRY_ATTEMPT; [ $RMQRETRY_ATTEMPT -le 2 ] && exit 75; exit 1");
    run_rig_expect_dead(rig, "exhausted", 1, "exit code 1");
    assert_string_equal(child_stdout(rig->worker), "1\n2\n3\n4\n");
    run_rig_await_log(rig, "in 30 ms");
    send_body(rig, "exit 75");
    run_rig_expect_dead(rig, "exhausted", 75, "exit code 75");
    send_body(rig, "exit 3");
    run_rig_expect_dead(rig, "poison", 3, "exit code 3");
    run_rig_stop(rig);

    command_expect(ARGS("run", "q", "--on-exit=7=1s", "--on-exit=7=2s", "--", "true"), 2,
                   "--on-exit names code 7, which has a rule already");
    command_expect(ARGS("run", "q", "--on-exit=0=1s", "--", "true"), 2, "--on-exit names code 0");
    command_expect(ARGS("run", "q", "--on-exit=429=1s", "--", "true"), 2, "from 1 to 255");
}

static void ids_and_arguments_stay_text(void **state) {
    run_rig *rig = *state;
    static char id[] = "$(echo no)\0;`x`\n\x1b[2J\xff";
    run_rig_start(rig, ARGS(RUN_BODIES, "-s", "--", "$HOME *", "--json", ""));
    send_with_id(rig, "printf '<%s>' \"$RMQRETRY_MESSAGE_ID\" \"$@\"; printf '\\033[31m' >&2",
                 (amqp_bytes_t){sizeof id - 1, id});
    run_rig_await_log(rig, "succeeded ($(echo no)\\x00;`x`\\n\\x1b[2J\\xff) on attempt 1");
    assert_string_equal(child_stdout(rig->worker),
                        "<$(echo no)\\x00;`x`\n\x1b[2J\xff><$HOME *><--json><>");
    assert_lacks(child_stderr(rig->worker), "\x1b");
    run_rig_stop(rig);
}

static void the_program_inherits_no_password_descriptor_or_signal_state(void **state) {
    run_rig *rig = *state;
    /* A careless parent: it leaves a descriptor open, and SIGCHLD and SIGUSR1 ignored. */
    rig->worker = child_spawn(ARGS("bash", "-c", "trap '' CHLD USR1; exec \"$@\" 7</dev/null", "-",
                                   must_getenv("RMQRETRY_CLI"), "run", rig->queue.text, RUN_BODIES),
                              NULL, NULL);
    send_body(rig, "echo url=${RMQRETRY_URL-unset}; ls -m /proc/$$/fd; exit 9");
    run_rig_expect_dead(rig, "exhausted", 9, "exit code 9");
    assert_string_equal(child_stdout(rig->worker), "url=unset\n0, 1, 2\n");
    run_rig_stop(rig);

    /* Not through a shell, which would clear the mask itself. */
    run_rig_start(
        rig, ARGS("--no-quarantine", "--retries=0", "--", "grep", "^Sig", "/proc/self/status"));
    send_body(rig, "");
    run_rig_await_output(rig, "SigBlk:\t0000000000000000\nSigIgn:\t");
    unsigned long long ignored =
        strtoull(strstr(child_stdout(rig->worker), "SigIgn:") + 7, NULL, 16);
    assert_int_equal(ignored & 0x7fffffff, 0); /* the C library keeps the next two for itself */
    run_rig_stop(rig);
}

static void a_large_body_arrives_whole_or_may_be_left_unread(void **state) {
    run_rig *rig = *state;
    amqp_bytes_t body = {10000000, must_alloc(10000000)};
    const char *script = "if [ -e $DIR/seen ]; then head -c 300000 /dev/zero | tr '\\0' x >&2; "
                         "echo >&2; echo last >&2; exit 65; fi; touch $DIR/seen; wc -c";
    run_rig_start(rig, ARGS(RUN_BODIES, "-c", script));
    for (int i = 0; i < 2; i++)
        client_publish(rig->client, "", rig->queue.text, NULL, body);
    free(body.bytes);
    run_rig_expect_dead(rig, "poison", 65, "last");
    assert_string_equal(child_stdout(rig->worker), "10000000\n");
    run_rig_stop(rig);
}

static void a_long_last_line_keeps_its_start(void **state) {
    run_rig *rig = *state;
    run_rig_start(rig, ARGS(RUN_BODIES));
    send_body(rig, "{ printf 'Error: '; yes é | head -n 5000 | tr -d '\\n'; } >&2; exit 65");
    received *letter = client_get(rig->client, rig->dlq.text, PATIENCE_MS);
    assert_contains(received_text(letter, "x-failure-reason"), "Error: éé");
    received_free(letter);
    run_rig_stop(rig);
    assert_lacks(child_stderr(rig->worker), "\\x");
}

static void a_process_left_behind_with_stderr_open_holds_nothing_up(void **state) {
    run_rig *rig = *state;
    run_rig_start(rig, ARGS(RUN_BODIES));
    /* It ends with the folder. */
    send_body(rig, "while [ -d $DIR ]; do sleep 0.1; done & echo gone >&2; exit 65");
    run_rig_expect_dead(rig, "poison", 65, "gone");
    run_rig_stop(rig);
}

static void workers_run_programs_side_by_side(void **state) {
    run_rig *rig = *state;
    run_rig_start(rig, ARGS("--workers", "3", "--quiet", RUN_BODIES));
    for (int i = 0; i < 3; i++)
        send_body(rig,
                  "touch $DIR/$$; while [ $(ls $DIR | wc -l) = 1 ] || [ $(ls $DIR | wc -l) = 2 ]; "
                  "do sleep 0.02; done; echo met");
    run_rig_await_output(rig, "met\nmet\nmet\n");
    run_rig_stop(rig);
    assert_lacks(child_stderr(rig->worker), "succeeded");
}

static void the_json_log_has_one_object_for_each_event(void **state) {
    run_rig *rig = *state;
    run_rig_start(rig, ARGS("--json", RUN_BODIES));
    send_with_id(rig, "printf 'bad \"\\377\\302\\233' >&2; exit 65", (amqp_bytes_t){3, "a\0b"});
    run_rig_await_log(rig, "dead_lettered");
    run_rig_stop(rig);
    assert_lacks(child_stderr(rig->worker), "\xc2\x9b");
    json_t *lines = parse_json_lines(child_stderr(rig->worker));
    const char *const events[] = {"consuming", "stderr", "dead_lettered", "stopping", "stopped"};
    assert_int_equal(json_array_size(lines), 5);
    for (size_t i = 0; i < 5; i++) {
        const char *time = "", *event = "", *queue = "", *text = "";
        assert_int_equal(json_unpack(json_array_get(lines, i), "{ss ss ss ss}", "time", &time,
                                     "event", &event, "queue", &queue, "text", &text),
                         0);
        assert_string_equal(event, events[i]);
        assert_string_equal(queue, rig->queue.text);
        assert_int_equal(strlen(time), strlen("2026-01-02T03:04:05.678Z"));
    }
    json_t *dead = json_array_get(lines, 2);
    json_t *expected = json_pack("{ss% si si ss ss ss}", "message_id", "a\0b", (size_t)3, "attempt",
                                 1, "code", 65, "class", "poison", "target", rig->dlq.text,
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
    run_rig *rig = *state;
    run_rig_start(rig, ARGS("--breaker", "1", "--breaker-probe", "50ms", RUN_BODIES));
    send_body(rig, "test -e $DIR/up");
    run_rig_await_log(rig, "breaker_opened");
    run_rig_write(rig, "up", "", 0600);
    send_body(rig, "true");
    run_rig_await_log(rig, "breaker_closed");
    run_rig_stop(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RUN_TEST(the_exit_code_decides_and_the_last_line_is_the_reason),
        RUN_TEST(each_attempt_sees_its_count_and_the_first_routing_key),
        RUN_TEST(the_program_sees_properties_and_headers),
        RUN_TEST(headers_that_would_overflow_the_environment_are_left_out),
        RUN_TEST(an_uncaught_error_is_the_reason),
        RUN_TEST(several_queues_share_the_flags_and_the_log_says_which),
        RUN_TEST(an_exit_code_can_have_its_own_retries),
        RUN_TEST(ids_and_arguments_stay_text),
        RUN_TEST(the_program_inherits_no_password_descriptor_or_signal_state),
        RUN_TEST(a_large_body_arrives_whole_or_may_be_left_unread),
        RUN_TEST(a_long_last_line_keeps_its_start),
        RUN_TEST(a_process_left_behind_with_stderr_open_holds_nothing_up),
        RUN_TEST(workers_run_programs_side_by_side),
        RUN_TEST(the_json_log_has_one_object_for_each_event),
        RUN_TEST(the_breaker_opens_and_closes_by_its_flags),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
