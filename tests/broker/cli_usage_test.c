/* What every command shares: help, the manual, usage errors and exit codes. */
#include "harness/command.h"
#include "rmqretry.h"
#include "support/broker.h"
#include "support/fail.h"
#include "support/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* As `make manual` would write it, with roff's escaped hyphens as plain ones. You free it. */
static char *read_manual(void) {
    enum { SIZE = 1 << 17 };
    FILE *file = fopen(format_name("%s/rmqretry.1", must_getenv("RMQRETRY_BUILD")).text, "re");
    assert_non_null(file);
    char *text = must_alloc(SIZE);
    size_t length = 0;
    for (int c; length < SIZE - 1 && (c = fgetc(file)) != EOF;) {
        length -= c == '-' && length > 0 && text[length - 1] == '\\';
        text[length++] = (char)c;
    }
    fclose(file);
    return text;
}

/* Each flag needs an entry of its own, and not just a mention. */
static void assert_has_entry(const char *manual, const char *flag, int length) {
    test_name bare = format_name("\n.B %.*s\n", length, flag);
    test_name with_value = format_name("\n.BI %.*s \"", length, flag);
    if (!strstr(manual, bare.text) && !strstr(manual, with_value.text))
        fail_test("the manual has no entry for %.*s", length, flag);
}

static void check_help(const char *command, const char *manual) {
    test_child *run = command_run(ARGS(command, "--help"), 0);
    const char *help = child_stdout(run);
    test_name example = format_name("rmqretry %s ", command);
    assert_contains(help, "\nExample:\n");
    assert_contains(strstr(help, "\nExample:\n"), example.text);
    test_name heading = format_name("\n.SS \"%s ", command);
    assert_contains(manual, heading.text);
    assert_contains(help, "\n  --url ");
    for (const char *flag = help; (flag = strstr(flag, "\n  --")); flag += 3)
        assert_has_entry(manual, flag + 3, (int)strcspn(flag + 3, " \n"));
    for (const char *name = help; (name = strstr(name, "RMQRETRY_")); name++)
        assert_contains(
            manual,
            format_name("%.*s", (int)strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"), name).text);
    child_free(run);
}

static void every_command_has_an_example_and_all_its_flags_are_in_the_manual(void **state) {
    (void)state;
    char *manual = read_manual();
    test_child *overview = command_run(ARGS("--help"), 0);
    int commands = 0;
    for (const char *line = strstr(child_stdout(overview), "Commands:\n") + 10; *line == ' ';
         line = strchr(line, '\n') + 1, commands++) {
        test_name command = format_name("%.*s", (int)strcspn(line + 2, " "), line + 2);
        check_help(command.text, manual);
    }
    assert_in_range(commands, 13, 64);
    child_free(overview);
    free(manual);
}

static void the_version_is_the_librarys(void **state) {
    (void)state;
    test_child *run = command_run(ARGS("--version"), 0);
    test_name expected = format_name("rmqretry %s\n", rmqr_version());
    assert_string_equal(child_stdout(run), expected.text);
    child_free(run);
}

static void wrong_usage_exits_2_and_names_the_cause(void **state) {
    (void)state;
    static const struct {
        const char *error, *args[10];
    } cases[] = {
        {"Commands:", {NULL}},
        {"there is no command 'stats': did you mean 'status'?", {"stats"}},
        {"did you mean 'replay'?", {"relpay", "q"}},
        {"did you mean 'summary'?", {"help", "sum"}},
        {"did you mean 'list'?", {"LIST"}},
        {"there is no command 'frobnicate'\n", {"frobnicate"}},
        {"must be bash or zsh", {"completion", "fish"}},
        {"needs the management API", {"prune", "q", "--yes"}},
        {"--max-dead is about one queue", {"status", "--api=http://127.0.0.1", "--max-dead=0"}},
        {"the command comes first", {"--json", "status"}},
        {"QUEUE is missing", {"status"}},
        {"QUEUE is empty", {"status", ""}},
        {"unexpected argument 'b\\x1b'", {"status", "a", "b\x1b"}},
        {"no flag --bogus", {"status", "q", "--bogus"}},
        {"no flag -x", {"status", "q", "-x"}},
        {"did you mean --prometheus?", {"status", "q", "--prom"}},
        {"--json takes no value", {"status", "q", "--json=no"}},
        {"--dlq needs a value", {"status", "q", "--dlq"}},
        {"--dlq needs a value", {"status", "q", "--dlq", "--json"}},
        {"the value of --dlq is empty", {"status", "q", "--dlq="}},
        {"--dlq is given twice", {"status", "q", "--dlq=a", "--dlq=b"}},
        {"choose one", {"status", "q", "--json", "--prometheus"}},
        {"--retries '1.5': it must be a whole number", {"status", "q", "--retries=1.5"}},
        {"--retries '-1': it must be at least 0", {"status", "q", "--retries", "-1"}},
        {"at most 1000000", {"status", "q", "--retries=99999999999999999999999"}},
        {"--jitter '20%': it must be a number", {"status", "q", "--jitter=20%"}},
        {"--factor 'nan'", {"status", "q", "--factor=nan"}},
        {"--delay '500': it needs a unit", {"status", "q", "--delay=500"}},
        {"--delay '366d': it must be at most 365d", {"status", "q", "--delay=366d"}},
        {"--delays '1s,,2s': write a duration", {"status", "q", "--delays=1s,,2s"}},
        {"each delay must be from 1ms", {"status", "q", "--delays=1s,0"}},
        {"the program is missing", {"run", "q"}},
        {"write it last, after --", {"run", "q", "true"}},
        {"put -- before the program", {"run", "q", "sh", "-c", "true"}},
        {"write HOST:PORT", {"run", "q", "--metrics=9464", "--", "true"}},
        {"write HOST:PORT", {"run", "q", "--metrics=127.0.0.1:65536", "--", "true"}},
        {"need --breaker", {"run", "q", "--breaker-probe=1s", "--", "true"}},
        /* The library finds these, and its names for options become flags. */
        {"--delays replaces --delay: set one", {"declare", "q", "--delays=1s", "--delay=1s"}},
        {"--prefetch is less than --workers",
         {"run", "q", "--workers=4", "--prefetch=2", "--", "true"}},
        {"--max-delay is", {"status", "q", "--delay=2s", "--max-delay=1s"}},
        {"--retry-queue is one queue", {"status", "q", "--retry-queue=r", "--factor=2"}},
        {"queue 'my dlq' is named for two", {"status", "my dlq", "--dlq=my dlq"}},
        {"--cert-file is missing", {"status", "q", "--key-file=k.pem"}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        test_child *run = command_run(cases[i].args, 2);
        assert_contains(child_stderr(run), cases[i].error);
        assert_string_equal(child_stdout(run), "");
        child_free(run);
    }
}

static void an_empty_url_variable_is_not_taken_for_localhost(void **state) {
    (void)state;
    test_child *run = command_start(ARGS("declare", "q", "--print"), ARGS("RMQRETRY_URL="), NULL);
    command_finish(run, 2);
    assert_contains(child_stderr(run), "RMQRETRY_URL");
    child_free(run);
}

static void no_error_shows_the_password(void **state) {
    (void)state;
    test_name url = broker_url_as("guest", "hunter2", "%2f");
    test_name misspelt = format_name("--ulr=%s", url.text);
    test_name malformed = format_name("%s/a/b", url.text);
    const struct {
        int exit_code;
        const char *args[8];
    } cases[] = {
        {1, {"status", "q", "--url", url.text}},
        {1, {"run", "q", "--url", url.text, "--", "true"}},
        {2, {"status", "q", "--url", malformed.text}},
        {2, {"declare", "q", "--print", "--url", malformed.text}},
        {2, {"status", "q", misspelt.text}},
        {2, {"status", "q", url.text}},
        {2, {"declare", url.text, "--print"}},
        {2, {url.text, "status"}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        test_child *run = command_run(cases[i].args, cases[i].exit_code);
        assert_contains(child_stderr(run), "rmqretry: ");
        assert_lacks(child_stderr(run), "hunter2");
        child_free(run);
    }
}

static void output_that_is_lost_is_a_failure(void **state) {
    (void)state;
    const char *const scripts[] = {"\"$0\" declare q --print >/dev/full", "\"$0\" --version >&-"};
    for (size_t i = 0; i < 2; i++) {
        test_child *run =
            child_spawn(ARGS("sh", "-c", scripts[i], must_getenv("RMQRETRY_CLI")), NULL, NULL);
        command_finish(run, 1);
        assert_contains(child_stderr(run), "cannot write to standard output");
        child_free(run);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_command_has_an_example_and_all_its_flags_are_in_the_manual),
        cmocka_unit_test(the_version_is_the_librarys),
        cmocka_unit_test(wrong_usage_exits_2_and_names_the_cause),
        cmocka_unit_test(an_empty_url_variable_is_not_taken_for_localhost),
        cmocka_unit_test(no_error_shows_the_password),
        cmocka_unit_test(output_that_is_lost_is_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
