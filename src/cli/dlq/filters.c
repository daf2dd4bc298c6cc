/* The flags that select letters. */
#include "cli/dlq/scan.h"
#include "cli/flags/values.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

static const cli_flag filter_flags[] = {
    {"id", CLI_TEXTS, "ID",
     "the id that list shows, or its first 4 or more characters if no other id starts so; one that "
     "matches nothing is a failure",
     .option = NULL},
    {"class", CLI_TEXTS, "CLASS",
     "poison, exhausted, crash, oversize, expired or unroutable; the broker's rejected, expired, "
     "maxlen or delivery_limit; another framework's failed; or unknown",
     .option = NULL},
    {"reason", CLI_TEXTS, "TEXT", "the reason contains this, or is this in a summary, with its '#'",
     .option = NULL},
    {"message-id", CLI_TEXTS, "ID", "the producer gave it this message_id", .option = NULL},
    {"correlation-id", CLI_TEXTS, "ID", "the producer gave it this correlation_id", .option = NULL},
    {"queue", CLI_TEXTS, "NAME", "it failed in this queue", .option = NULL},
    {"header", CLI_TEXTS, "K=V", "it has this header with this value; each K must match",
     .option = NULL},
    {"body", CLI_TEXTS, "TEXT", "the body contains this, once a gzip or deflate body is unpacked",
     .option = NULL},
    {"field", CLI_TEXTS, "PATH=VALUE",
     "the body is JSON and has this value, as in customer.id=42, or items.sku=A7 for any element "
     "of an array; each PATH must match",
     .option = NULL},
    {"older-than", CLI_DURATION, "D", "it last failed more than this long ago", 1, 50 * CLI_YEAR_MS,
     NULL},
    {"newer-than", CLI_DURATION, "D", "it last failed less than this long ago", 1, 50 * CLI_YEAR_MS,
     NULL},
    {"since", CLI_TEXT, "TIME",
     "it last failed at or after this time, such as 2026-01-02T03:04:05Z, '2026-01-02 03:04+01:00' "
     "or, in UTC, 2026-01-02",
     .option = NULL},
    {"until", CLI_TEXT, "TIME", "it last failed before this time", .option = NULL},
    {"limit", CLI_INTEGER, "N", "only the first N", 1, UINT32_MAX, "limit"},
    {"force", CLI_SWITCH, NULL,
     "go on although the DLQ has, or may have, a delivery limit under which reading too often "
     "deletes letters",
     .option = "force"},
    {0}};

#define FILTER_TITLE "Which letters (each filter must match; repeat one to give alternatives)"
const cli_flag_group dlq_filter_flags = {FILTER_TITLE, filter_flags};
const cli_flag_group dlq_filter_flags_but_id = {FILTER_TITLE, filter_flags + 1};

static void match_header(rmqr_scan *scan, const char *pair) {
    size_t length = strcspn(pair, "=");
    char *name = cli_must(strndup(pair, length));
    rmqr_scan_match_header(scan, name, pair + length + 1);
    free(name);
}

static int match_texts(dlq_scan *scan) {
    static const struct {
        const char *flag;
        void (*match)(rmqr_scan *, const char *);
    } filters[] = {{"class", rmqr_scan_match_class},
                   {"reason", rmqr_scan_match_reason},
                   {"message-id", rmqr_scan_match_message_id},
                   {"correlation-id", rmqr_scan_match_correlation_id},
                   {"queue", rmqr_scan_match_queue},
                   {"header", match_header}};
    const cli_args *args = scan->args;
    const char *value = NULL;
    for (size_t i = 0; (value = cli_text_at(args, "header", i)); i++)
        if (*value == '=' || !strchr(value, '='))
            return cli_usage_error(args, "--header takes NAME=VALUE, not '%s'", value);
    for (size_t f = 0; f < sizeof filters / sizeof *filters; f++)
        for (size_t i = 0; (value = cli_text_at(args, filters[f].flag, i)); i++)
            filters[f].match(scan->scan, value);
    for (size_t i = 0; (value = cli_text_at(args, "class", i)); i++)
        dlq_names_add(&scan->classes, value);
    return dlq_body_filter_init(&scan->bodies, args);
}

static int match_times(const dlq_scan *scan) {
    const cli_args *args = scan->args;
    int64_t since_ms = INT64_MIN;
    int64_t until_ms = INT64_MAX;
    rmqr_error error;
    if (cli_has(args, "since") && rmqr_parse_time(cli_text(args, "since"), &since_ms, &error))
        return cli_usage_error(args, "--since %s. For an age, use --newer-than", error.text);
    if (cli_has(args, "until") && rmqr_parse_time(cli_text(args, "until"), &until_ms, &error))
        return cli_usage_error(args, "--until %s. For an age, use --older-than", error.text);
    if (since_ms >= until_ms)
        return cli_usage_error(args, "--since must be before --until");
    /* As a fixed time, so that no letter grows too old while purge asks about it. */
    int64_t newer_ms = cli_clock_ms(CLOCK_REALTIME) - cli_integer(args, "newer-than", 0);
    if (cli_has(args, "newer-than") && newer_ms > since_ms)
        since_ms = newer_ms;
    if (since_ms > INT64_MIN)
        rmqr_scan_match_since_ms(scan->scan, since_ms);
    if (until_ms < INT64_MAX)
        rmqr_scan_match_until_ms(scan->scan, until_ms);
    if (cli_has(args, "older-than"))
        rmqr_scan_match_older_than_ms(scan->scan, cli_integer(args, "older-than", 0));
    return CLI_OK;
}

static int match_ids(dlq_scan *scan) {
    dlq_names *ids = &scan->ids;
    const char *id = scan->id;
    if (id)
        dlq_names_add(ids, id);
    for (size_t i = 0; !scan->id && (id = cli_text_at(scan->args, "id", i)); i++)
        dlq_names_add(ids, id);
    if (scan->ids_from && ids->count > 0)
        return cli_usage_error(scan->args, "--id and --ids-from both name the letters: choose one");
    int exit_code = scan->ids_from ? dlq_read_ids(ids, scan->ids_from) : dlq_complete_ids(scan);
    for (size_t i = 0; i < ids->count; i++)
        rmqr_scan_match_id(scan->scan, ids->list[i]->text);
    if (scan->ids_from && ids->count < scan->limit)
        scan->limit = ids->count;
    return exit_code;
}

int dlq_apply_filters(dlq_scan *scan) {
    scan->limit = (uint64_t)cli_integer(scan->args, "limit", INT64_MAX);
    int exit_code = match_texts(scan);
    if (exit_code == CLI_OK)
        exit_code = match_times(scan);
    return exit_code == CLI_OK ? match_ids(scan) : exit_code;
}

/* Another consumer may have classes of its own, so this is no error. */
static void warn_of_odd_class(const char *name) {
    static const char *const known[] = {"poison",   "exhausted", "crash",     "oversize",
                                        "rejected", "expired",   "maxlen",    "delivery_limit",
                                        "failed",   "unknown",   "unroutable"};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(known[i], name) == 0)
            return;
    cli_message("warning: no matching letter has the class '%s', which is none of those in --help",
                name);
}

/* Other filters may well match nothing, but --id names a letter that should be there. */
int dlq_report_unmet(const dlq_scan *scan) {
    enum { MOST_NAMED = 100 }; /* after an interrupted run, most of a long list has gone already */
    const char *dlq = scan->args->operands[0];
    for (size_t i = 0; i < scan->classes.count; i++)
        if (dlq_names_is_first(&scan->classes, i) && !scan->classes.list[i]->met)
            warn_of_odd_class(scan->classes.list[i]->text);
    size_t different = 0;
    size_t unmet = 0;
    for (size_t i = 0; i < scan->ids.count; i++) {
        const dlq_name *id = scan->ids.list[i];
        if (!dlq_names_is_first(&scan->ids, i))
            continue;
        different++;
        if (!id->met && ++unmet <= MOST_NAMED)
            cli_message("%sno matching letter in '%s' has the id '%s'",
                        scan->ids_from ? "warning: " : "", dlq, id->text);
    }
    if (unmet > 0 && scan->ids_from)
        cli_message("warning: no match in '%s' for %zu of the %zu listed id%s%s", dlq, unmet,
                    different, cli_plural(different),
                    unmet > MOST_NAMED ? ", of which only some are named above" : "");
    return unmet > 0 && !scan->ids_from ? CLI_FAILED : CLI_OK;
}
