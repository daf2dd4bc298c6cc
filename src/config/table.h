/* The one table of options. Setters, text, the environment and URL parameters go through it. */
#ifndef RMQR_CONFIG_TABLE_H
#define RMQR_CONFIG_TABLE_H

#include "config/options.h"

#define RMQR_DAY_MS INT64_C(86400000)
#define RMQR_MAX_DELAY_MS (365 * RMQR_DAY_MS)

typedef enum {
    /* Numbers, from `least` to `most`. */
    RMQR_KIND_SWITCH,       /* a bool */
    RMQR_KIND_COUNT,        /* an int */
    RMQR_KIND_SECONDS,      /* an int */
    RMQR_KIND_FRACTION,     /* a double */
    RMQR_KIND_MILLISECONDS, /* an int64_t */
    RMQR_KIND_BYTES,        /* an int64_t */
    RMQR_KIND_CHOICE,       /* an enum, whose values have the names in `words` */
    RMQR_KIND_KEY,          /* no number: what rmqr_options_set_order_by takes */
    /* An array of `most` characters and a NUL. It may be empty if `least` is 0. */
    RMQR_KIND_TEXT,
    /* Lists of up to `most` entries. The field is their number. */
    RMQR_KIND_DELAYS,
    RMQR_KIND_RULES,
    RMQR_KIND_CODES,
    RMQR_KIND_BINDINGS,
    RMQR_KIND_LOGINS
} rmqr_option_kind;

typedef struct {
    const char *name;
    rmqr_option_kind kind;
    size_t offset; /* of its field in rmqr_options */
    double least, most;
    bool for_worker;           /* an engine cannot honour it, unless it is 0 or false */
    const char *url_parameter; /* what RabbitMQ's URIs call it, if anything */
    const char *const *words;
} rmqr_option;

/* Ends with a row that has no name. */
extern const rmqr_option rmqr_option_table[];

/* The length of the option's name without its unit, such as "_ms". */
size_t rmqr_option_stem(const rmqr_option *option);

/* By its name, with or without the unit. NULL if there is none. */
const rmqr_option *rmqr_option_find(const char *name);

static inline void *rmqr_option_field(rmqr_options *options, const rmqr_option *option) {
    return (char *)options + option->offset;
}

/* Records "<the option's name> <text>" as the problem, unless there is one. Returns false. */
bool rmqr_option_refuse(rmqr_options *options, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* These check the value and store it. `options` may be NULL. */
void rmqr_option_set_number(rmqr_options *options, const char *name, double value);
void rmqr_option_set_text(rmqr_options *options, const char *name, const char *text);

/* The same checks for a `part` of an option's value, such as "(its key) ", or "" for all of it. */
bool rmqr_option_in_range(rmqr_options *options, const char *name, const char *part, double value,
                          double least, double most);
void rmqr_option_copy_text(rmqr_options *options, const char *name, const char *part, char *field,
                           size_t size, const char *text);

/* NULL, or what is wrong with the text. */
const char *rmqr_read_duration(const char *text, int64_t *duration_ms);

#endif
