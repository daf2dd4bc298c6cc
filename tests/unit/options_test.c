/* The table of options against the manual and the header, and options from text and variables. */
#include "config/config.h"
#include "config/table.h"
#include "harness/command.h"
#include "support/fail.h"
#include "support/name.h"
#include "support/test.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static rmqr_config config;
static char manual[1 << 16], header[1 << 17];

static rmqr_options *fresh(void) { return rmqr_options_new(NULL, "<queue>"); }

static void append_file(char *text, size_t size, const char *path) {
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    size_t used = strlen(text);
    text[used + fread(text + used, 1, size - used - 1, file)] = '\0';
    fclose(file);
}

static int read_sources(void **state) {
    (void)state;
    append_file(manual, sizeof manual, "docs/options.md");
    glob_t found;
    assert_int_equal(glob("include/*.h", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        append_file(header, sizeof header, found.gl_pathv[i]);
    globfree(&found);
    return 0;
}

static void set(rmqr_options *options, const char *name, const char *value) {
    rmqr_error error;
    if (rmqr_options_set(options, name, value, &error))
        fail_test("%s", error.text);
}

static void fill_in(const rmqr_options *options) {
    rmqr_error error;
    if (rmqr_config_init(&config, options, true, &error))
        fail_test("%s", error.text);
}

static double number_in(rmqr_options *options, const rmqr_option *option) {
    void *field = rmqr_option_field(options, option);
    switch (option->kind) {
    case RMQR_KIND_SWITCH:
        return *(bool *)field;
    case RMQR_KIND_COUNT:
    case RMQR_KIND_SECONDS:
    case RMQR_KIND_CHOICE:
    case RMQR_KIND_KEY:
        return *(int *)field;
    case RMQR_KIND_FRACTION:
        return *(double *)field;
    case RMQR_KIND_MILLISECONDS:
    case RMQR_KIND_BYTES:
        return (double)*(int64_t *)field;
    default:
        return (double)*(size_t *)field;
    }
}

static double meaning_of(const char *name, const char *text) {
    rmqr_options *options = fresh();
    set(options, name, text);
    double number = number_in(options, rmqr_option_find(name));
    rmqr_options_free(options);
    return number;
}

enum { DEFAULT_COLUMN = 2, RANGE_COLUMN = 3, MEANING_COLUMN = 4 };

/* Without its backquotes. */
static test_name cell(const rmqr_option *option, int column) {
    const char *at = strstr(manual, format_name("\n| `%s` |", option->name).text);
    if (!at)
        fail_test("docs/options.md has no row for %s", option->name);
    for (int i = 0; i <= column; i++)
        at = strchr(at, '|') + 1;
    test_name text = {""};
    for (char *end = text.text; *++at != '|' && at[1] != '|';)
        if (*at != '`')
            *end++ = *at;
    return text;
}

static test_name default_name(const rmqr_option *option) {
    const char *name = option->name, *set_name = rmqr_option_field(&config.options, option);
    if (strcmp(name, "lane_prefix") == 0)
        return format_name("%.*s", (int)strcspn(config.queues[RMQR_FIRST_LANE], "0123456789"),
                           config.queues[RMQR_FIRST_LANE]);
    return format_name("%s", !strcmp(name, "dlq") ? config.queues[RMQR_DLQ]
                             : !strcmp(name, "suspect_queue")
                                 ? config.queues[rmqr_suspect_queue(&config)]
                             : *set_name && strcmp(name, "queue") != 0 ? set_name
                                                                       : "none");
}

/* If the comment above the setter has "Default X", X must be right. */
static int check_header(const rmqr_option *option, const char *real) {
    const char *setter = strstr(header, format_name(" rmqr_options_set_%s(", option->name).text);
    if (!setter) {
        assert_contains(cell(option, MEANING_COLUMN).text, "In C, ");
        return 0;
    }
    const char *comment = setter;
    while (strncmp(comment, "\n/*", 3) != 0)
        comment--;
    const char *word = memmem(comment, (size_t)(setter - comment), "Default ", 8);
    if (!word)
        return 0;
    word += 8;
    if (option->kind == RMQR_KIND_TEXT) {
        assert_contains(format_name("%.40s", word).text,
                        format_name("\"%s\"", strcmp(real, "none") ? real : "").text);
        return 1;
    }
    int length = (int)strcspn(word, " ,;:\n");
    test_name value = format_name("%.*s%s", length - (word[length - 1] == '.'), word,
                                  strncmp(word + length, " MiB", 4) == 0 ? "MiB" : "");
    assert_true(meaning_of(option->name, value.text) == meaning_of(option->name, real));
    return 1;
}

static void the_manual_and_the_header_give_the_real_defaults_and_ranges(void **state) {
    (void)state;
    rmqr_options *options = fresh();
    fill_in(options);
    rmqr_options_free(options);
    int rows = 0, defaults_in_header = 0;
    for (const rmqr_option *option = rmqr_option_table; option->name; option++, rows++) {
        test_name shown = cell(option, DEFAULT_COLUMN), range = cell(option, RANGE_COLUMN);
        if (option->kind == RMQR_KIND_TEXT)
            assert_string_equal(shown.text, default_name(option).text);
        else if (number_in(&config.options, option) !=
                 (strcmp(shown.text, "none") ? meaning_of(option->name, shown.text) : 0))
            fail_test("the default of %s is not %s", option->name, shown.text);
        defaults_in_header += check_header(option, shown.text);
        char least[32], most[32];
        if (option->kind > RMQR_KIND_TEXT) {
            assert_string_equal(range.text, format_name("%.0f entries", option->most).text);
        } else if (option->kind == RMQR_KIND_CHOICE) {
            for (int i = 0; i <= (int)option->most; i++)
                assert_contains(range.text, option->words[i]);
        } else if (option->kind < RMQR_KIND_CHOICE && option->kind != RMQR_KIND_SWITCH) {
            assert_int_equal(sscanf(range.text, "%31s to %31s", least, most), 2);
            assert_true(meaning_of(option->name, least) == option->least);
            assert_true(meaning_of(option->name, most) == option->most);
        }
    }
    assert_true(defaults_in_header >= 22);
    assert_true(rows < RMQR_MAX_LABELS);
    const char *end = strstr(manual, "Callbacks can be set");
    for (const char *row = manual; (row = strstr(row + 1, "\n| `")) && row < end;)
        rows--;
    assert_int_equal(rows, 0);
}

static void text_means_what_it_says(void **state) {
    (void)state;
    assert_true(meaning_of("delay_ms", "1500") == 1500 && meaning_of("delay", "1.5s") == 1500);
    assert_true(meaning_of("heartbeat_s", "7") == 7 && meaning_of("heartbeat", "1001ms") == 2);
    assert_true(meaning_of("memory_budget", "2MB") == 2e6 && meaning_of("declare", "Off") == 0);
    rmqr_options *options = fresh();
    set(options, "delay_list", "1s, 1m");
    set(options, "rules", "429=1m,5m  -3=250ms");
    set(options, "poison_codes", "22, 65 22");
    set(options, "bindings", "shop:order.* Shop\\:Paid: a:b:c\\ d");
    const rmqr_policy *policy = &options->policy;
    assert_true(policy->list_length == 2 && policy->list_ms[1] == 60000);
    assert_true(policy->rule_count == 2 && policy->rules[0].retries == 2);
    assert_true(policy->rules[1].code == -3 && policy->rules[1].list_ms[0] == 250);
    assert_true(options->poison_codes.count == 2 && options->poison_codes.list[1] == 65);
    const char *const bound[] = {"shop|order.*", "Shop:Paid|", "a|b:c d"};
    assert_int_equal(options->binding_count, 3);
    for (size_t i = 0; i < 3; i++)
        assert_string_equal(
            format_name("%s|%s", options->bindings[i].exchange, options->bindings[i].routing_key)
                .text,
            bound[i]);
    assert_int_equal(rmqr_options_set(options, "delay_s", "1", NULL), RMQR_E_NOT_FOUND);
    assert_int_equal(rmqr_options_check(options, NULL), RMQR_OK);
    rmqr_options_free(options);
    assert_int_equal(rmqr_options_set(NULL, "retries", "1", NULL), RMQR_E_NO_MEMORY);
}

static void bad_text_is_refused_by_name_and_remembered(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"retries", "3x", "option retries '3x': it must be a whole number"},
        {"retries", "", "option retries is missing or empty"},
        {"retries", NULL, "option retries is missing or empty"},
        {"delay", "500", "option delay_ms '500': it needs a unit"},
        {"delay", "366d", "at most 365d"},
        {"heartbeat", "999ms", "at least 1s"},
        {"jitter", "0,5", "it must be a number"},
        {"declare", "maybe", "true or false"},
        {"memory_budget", "64", "at least 64KiB"},
        {"memory_budget", "64M", "such as 512KiB"},
        {"rules", "7=1s 7=2s", "option rules names code 7, which has a rule already"},
        {"rules", "0=1s", "option rules names code 0, which means success"},
        {"rules", "7", "a code and its delays"},
        {"rules", "4294967303=1s", "a code and its delays"},
        {"rules", "7=1", "needs a unit"},
        {"poison_codes", "0", "means success"},
        {"bindings", "shop", "EXCHANGE:KEY"},
        {"bindings", ":key", "(its exchange) is missing"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        rmqr_options *options = fresh();
        rmqr_error error, later;
        assert_int_equal(rmqr_options_set(options, cases[i][0], cases[i][1], &error),
                         RMQR_E_INVALID);
        assert_contains(error.text, cases[i][2]);
        assert_int_equal(rmqr_config_init(&config, options, true, &later), RMQR_E_INVALID);
        assert_string_equal(later.text, error.text);
        rmqr_options_free(options);
    }
}

/* The entries are NAME=value. */
static rmqr_options *read_variables(rmqr_options *options, const char *const entries[]) {
    for (size_t i = 0; entries[i]; i++)
        putenv((char *)entries[i]);
    rmqr_options_read_environment(options, "ORDERS_");
    for (size_t i = 0; entries[i]; i++)
        unsetenv(format_name("%.*s", (int)strcspn(entries[i], "="), entries[i]).text);
    return options;
}

static void variables_replace_what_the_program_set(void **state) {
    (void)state;
    rmqr_options *options = fresh();
    set(options, "delay", "2s");
    set(options, "threads", "2");
    set(options, "rules", "429=1s 503=1s");
    fill_in(read_variables(options, ARGS("ORDERS_THREADS=8", "ORDERS_DELAY_LIST=10s,1m",
                                         "ORDERS_RULES=429=1m", "ORDERS_URL=amqp://mq",
                                         "REFUNDS_THREADS=3")));
    const rmqr_policy *policy = &config.options.policy;
    assert_true(config.options.threads == 8 && policy->retries == 2 && policy->list_ms[0] == 10000);
    assert_true(policy->rule_count == 1 && policy->rules[0].list_ms[0] == 60000);
    assert_string_equal(config.options.urls, "amqp://mq");
    fill_in(read_variables(options, ARGS("ORDERS_DELAY_MS=300")));
    assert_true(policy->delay_ms == 300 && policy->list_length == 0);
    rmqr_options_free(options);
}

static void expect_bad_variables(const char *const entries[], const char *words) {
    rmqr_options *options = read_variables(fresh(), entries);
    rmqr_error error;
    assert_int_equal(rmqr_config_init(&config, options, true, &error), RMQR_E_INVALID);
    assert_contains(error.text, words);
    assert_lacks(error.text, "hunter2");
    rmqr_options_free(options);
}

static void a_bad_or_mistyped_variable_is_named(void **state) {
    (void)state;
    expect_bad_variables(ARGS("ORDERS_THREADS=0"), "ORDERS_THREADS '0': it must be at least 1");
    expect_bad_variables(ARGS("ORDERS_DLQ="), "ORDERS_DLQ is missing or empty");
    expect_bad_variables(ARGS("ORDERS_RETRYS=1"), "did you mean ORDERS_RETRIES?");
    expect_bad_variables(ARGS("ORDERS_ULR=amqp://a:hunter2@mq"), "did you mean ORDERS_URL?");
    expect_bad_variables(ARGS("ORDERS_DELAY_S=1"), "did you mean ORDERS_DELAY_MS?");
    expect_bad_variables(ARGS("ORDERS_DELAY=1s", "ORDERS_DELAY_MS=5"), "set the same option");
    expect_bad_variables(ARGS("ORDERS_DELAY=1s", "ORDERS_DELAY_LIST=1s"), "replaces");
    expect_bad_variables(ARGS("ORDERS_DELAY_LIST=1s", "ORDERS_DELAY=1s"), "replaces");
}

static void any_other_variable_gets_one_warning_whenever_the_callback_is_set(void **state) {
    (void)state;
    for (int callback_first = 0; callback_first < 2; callback_first++) {
        char log[512] = "";
        FILE *file = fmemopen(log, sizeof log, "w");
        rmqr_options *options = fresh();
        if (callback_first)
            rmqr_options_set_event_callback(options, rmqr_log_text, file);
        read_variables(options, ARGS("ORDERS_MAX_RETRIES=hunter2", "ORDERS_SERVICE_HOST=mq",
                                     "ORDERS_PORT_80_TCP=mq"));
        rmqr_options_set_event_callback(options, rmqr_log_text, file);
        fill_in(options);
        assert_string_equal(strchr(log, ' '), " warning [<queue>] these variables name no option, "
                                              "and are ignored: ORDERS_MAX_RETRIES\n");
        fclose(file);
        rmqr_options_free(options);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_manual_and_the_header_give_the_real_defaults_and_ranges),
        cmocka_unit_test(text_means_what_it_says),
        cmocka_unit_test(bad_text_is_refused_by_name_and_remembered),
        cmocka_unit_test(variables_replace_what_the_program_set),
        cmocka_unit_test(a_bad_or_mistyped_variable_is_named),
        cmocka_unit_test(any_other_variable_gets_one_warning_whenever_the_callback_is_set),
    };
    return cmocka_run_group_tests(tests, read_sources, NULL);
}
