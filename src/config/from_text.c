/* Options from text. */
#include "base/error.h"
#include "config/table.h"

#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DECIMAL_DIGITS "0123456789"

/* The readers return NULL, or what is wrong with the text. */

static const char *read_decimal(const char *text, double *number) {
    /* strtod alone would also take spaces, hexadecimal, "inf", "nan" and a locale's comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return "there is no memory to read it";
    char *end = NULL;
    *number = strtod_l(text, &end, plain);
    freelocale(plain);
    return *text && !*end && !text[strspn(text, DECIMAL_DIGITS ".-+eE")]
               ? NULL
               : "it must be a number, such as 2 or 0.5";
}

static const char *read_whole(const char *text, double *number) {
    return read_decimal(text, number) || strpbrk(text, ".eE") ? "it must be a whole number" : NULL;
}

static const char *read_switch(const char *text, double *number) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strcasecmp(text, words[i]) == 0) {
            *number = (double)(i % 2);
            return NULL;
        }
    return "it must be true or false";
}

static const char *read_size(const char *text, double *bytes) {
    static const struct {
        const char *name;
        double bytes;
    } sizes[] = {{"", 1},     {"B", 1},        {"KB", 1e3},     {"MB", 1e6},
                 {"GB", 1e9}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}};
    size_t digits = strspn(text, DECIMAL_DIGITS);
    for (size_t i = 0; digits > 0 && i < sizeof sizes / sizeof *sizes; i++)
        if (strcasecmp(text + digits, sizes[i].name) == 0) {
            *bytes = (double)strtoull(text, NULL, 10) * sizes[i].bytes;
            return NULL;
        }
    return "write a size such as 512KiB, 64MiB or 1GiB";
}

/* A bare number is in units of `bare_ms`. If that is 0, it is refused. */
static const char *read_time(const char *text, double bare_ms, double *time_ms) {
    if (bare_ms > 0 && !read_whole(text, time_ms)) {
        *time_ms *= bare_ms;
        return NULL;
    }
    int64_t duration_ms = 0;
    const char *problem = rmqr_read_duration(text, &duration_ms);
    *time_ms = (double)duration_ms;
    return problem;
}

/* Each limit is a whole number of one unit. */
static rmqr_label limit_text(const rmqr_option *option, double limit) {
    const char *unit = "";
    double size = 1;
    if (option->kind == RMQR_KIND_SECONDS) {
        unit = "s";
    } else if (option->kind == RMQR_KIND_MILLISECONDS) {
        unit = limit >= RMQR_DAY_MS ? "d" : limit >= 1000 ? "s" : "ms";
        size = limit >= RMQR_DAY_MS ? (double)RMQR_DAY_MS : limit >= 1000 ? 1000 : 1;
    } else if (option->kind == RMQR_KIND_BYTES) {
        unit = limit >= 0x1p30 ? "GiB" : "KiB";
        size = limit >= 0x1p30 ? 0x1p30 : 0x1p10;
    }
    rmqr_label shown;
    (void)snprintf(shown.text, sizeof shown.text, "%.15g%s", limit / size, unit);
    return shown;
}

static const char *read_option_number(const rmqr_option *option, const char *text, bool unit_named,
                                      double *number) {
    switch (option->kind) {
    case RMQR_KIND_SWITCH:
        return read_switch(text, number);
    case RMQR_KIND_COUNT:
        return read_whole(text, number);
    case RMQR_KIND_FRACTION:
        return read_decimal(text, number);
    case RMQR_KIND_BYTES:
        return read_size(text, number);
    case RMQR_KIND_SECONDS: {
        const char *problem = read_time(text, unit_named ? 1000 : 0, number);
        *number /= 1000;
        return problem;
    }
    default:
        return read_time(text, unit_named, number);
    }
}

static void set_number_from(rmqr_options *options, const rmqr_option *option, const char *text,
                            bool unit_named) {
    double number = 0;
    const char *problem = read_option_number(option, text, unit_named, &number);
    bool low = number < option->least;
    if (problem)
        rmqr_option_refuse(options, option->name, "'%s': %s", text, problem);
    else if (low || number > option->most)
        rmqr_option_refuse(options, option->name, "'%s': it must be at %s %s", text,
                           low ? "least" : "most",
                           limit_text(option, low ? option->least : option->most).text);
    else if (option->kind == RMQR_KIND_SECONDS)
        rmqr_option_set_number(options, option->name, (int)number + (number > (int)number));
    else
        rmqr_option_set_number(options, option->name, number);
}

static void set_choice_from(rmqr_options *options, const rmqr_option *option, const char *text) {
    const int last = (int)option->most;
    char words[128] = "";
    for (int i = 0; i <= last; i++) {
        if (strcmp(text, option->words[i]) == 0) {
            rmqr_option_set_number(options, option->name, i);
            return;
        }
        const char *joint = i == last ? " or " : ", ";
        size_t used = strlen(words);
        (void)snprintf(words + used, sizeof words - used, "%s%s", i > 0 ? joint : "",
                       option->words[i]);
    }
    rmqr_option_refuse(options, option->name, "'%.200s': it must be %s", text, words);
}

typedef struct {
    int64_t ms[RMQR_MAX_LISTED_DELAYS];
    size_t count;
} delay_list;

/* From here on, the readers cut `text` into pieces. */

static const char *read_delay_list(char *text, bool unit_named, delay_list *delays) {
    for (delays->count = 0; text; delays->count++) {
        if (delays->count == RMQR_MAX_LISTED_DELAYS)
            return "it may have at most 64 delays";
        const char *item = strsep(&text, ",");
        double delay_ms = 0;
        const char *problem = read_time(item + strspn(item, " "), unit_named, &delay_ms);
        if (problem || delay_ms < 1 || delay_ms > RMQR_MAX_DELAY_MS)
            return problem ? problem : "each delay must be from 1ms to 365d";
        delays->ms[delays->count] = (int64_t)delay_ms;
    }
    return NULL;
}

static const char *read_code(const char *text, int *code) {
    double number = 0;
    if (read_whole(text, &number) || number < INT_MIN || number > INT_MAX)
        return "an error code must be a whole number";
    *code = (int)number;
    return NULL;
}

static const char *add_rule_from(rmqr_options *options, char *text) {
    int code = 0;
    if (read_code(strsep(&text, "="), &code) || !text)
        return "write a code and its delays, such as 75=10s,1m,1m";
    delay_list delays;
    const char *problem = read_delay_list(text, false, &delays);
    if (!problem)
        rmqr_options_add_rule(options, code, (int)delays.count, delays.ms, delays.count);
    return problem;
}

static const char *add_code_from(rmqr_options *options, const rmqr_option *option,
                                 const char *text) {
    int code = 0;
    const char *problem = read_code(text, &code);
    if (problem)
        return problem;
    if (strcmp(option->name, "discard_codes") == 0)
        rmqr_options_add_discard_code(options, code);
    else
        rmqr_options_add_poison_code(options, code);
    return NULL;
}

/*
 * Cuts off the text up to the first of `ends`, which goes to `*ended_by`. A backslash takes the
 * next character as it is, since a name may hold a colon or a space.
 */
static const char *take_name(char **rest, const char *ends, char *ended_by) {
    char *name = *rest;
    char *end = name;
    char *at = name;
    for (; *at && !strchr(ends, *at); at++) {
        if (*at == '\\' && at[1])
            at++;
        *end++ = *at;
    }
    *ended_by = *at;
    *rest = *at ? at + 1 : at;
    *end = '\0';
    return name;
}

static const char *add_binding_from(rmqr_options *options, char **rest) {
    char ended_by = 0;
    const char *exchange = take_name(rest, ": ", &ended_by);
    if (ended_by != ':')
        return "write EXCHANGE:KEY, with a backslash before a space in either";
    rmqr_options_add_binding(options, exchange, NULL, take_name(rest, " ", &ended_by));
    return NULL;
}

static const char *add_entry(rmqr_options *options, const rmqr_option *option, char **rest) {
    char ended_by = 0;
    switch (option->kind) {
    case RMQR_KIND_RULES:
        return add_rule_from(options, strsep(rest, " "));
    case RMQR_KIND_CODES:
        return add_code_from(options, option, strsep(rest, " ,"));
    case RMQR_KIND_LOGINS:
        rmqr_options_add_trusted_login(options, take_name(rest, " ", &ended_by));
        return NULL;
    default:
        return add_binding_from(options, rest);
    }
}

static const char *add_entries(rmqr_options *options, const rmqr_option *option, char *text) {
    const char *problem = NULL;
    while (!problem && text && *(text += strspn(text, " ")))
        problem = add_entry(options, option, &text);
    return problem;
}

static void set_list_from(rmqr_options *options, const rmqr_option *option, const char *text,
                          bool unit_named) {
    char *pieces = strdup(text);
    const char *problem = NULL;
    delay_list delays;
    if (!pieces)
        rmqr_error_no_memory(&options->problem);
    else if (option->kind != RMQR_KIND_DELAYS)
        problem = add_entries(options, option, pieces);
    else if (!(problem = read_delay_list(pieces, unit_named, &delays)))
        rmqr_options_set_delay_list_ms(options, delays.ms, delays.count);
    if (problem)
        rmqr_option_refuse(options, option->name, "'%.200s': %s", text, problem);
    free(pieces);
}

rmqr_status rmqr_options_set(rmqr_options *options, const char *name, const char *value,
                             rmqr_error *error) {
    const rmqr_option *option = rmqr_option_find(name);
    if (!option)
        return rmqr_error_set(error, RMQR_E_NOT_FOUND, "there is no option '%s'", name);
    if (rmqr_options_check(options, NULL))
        return rmqr_options_check(options, error);
    bool unit_named = name[rmqr_option_stem(option)];
    if (option->kind == RMQR_KIND_TEXT)
        rmqr_option_set_text(options, option->name, value);
    else if (!value || !*value) /* most often an unset shell variable */
        rmqr_option_refuse(options, option->name, "is missing or empty");
    else if (option->kind == RMQR_KIND_KEY)
        rmqr_options_set_order_by(options, value);
    else if (option->kind == RMQR_KIND_CHOICE)
        set_choice_from(options, option, value);
    else if (option->kind < RMQR_KIND_TEXT)
        set_number_from(options, option, value, unit_named);
    else
        set_list_from(options, option, value, unit_named);
    return rmqr_options_check(options, error);
}
