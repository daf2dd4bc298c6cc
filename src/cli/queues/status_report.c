/* What `rmqretry status` prints. */
#include "cli/output/table.h"
#include "cli/queues/status.h"

#include <ctype.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

static json_t *json_count(int64_t count) { return count < 0 ? json_null() : json_integer(count); }

/* ---- Prometheus text, with the library's names and labels ---- */

static void print_label(const char *before, const char *value) {
    printf("%s=\"", before);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            putchar('\\');
        putchar(*value == '\n' ? 'n' : *value);
    }
    putchar('"');
}

static void begin_gauge(const char *name, const char *help) {
    printf("# HELP rmqretry_%s %s\n# TYPE rmqretry_%s gauge\n", name, help, name);
}

static void print_sample(const char *name, const cli_family *family, const cli_member *member,
                         int64_t value) {
    printf("rmqretry_%s", name);
    print_label("{queue", family->members[CLI_MAIN].name);
    if (member) {
        print_label(",role", cli_role_names[member->role]);
        print_label(",name", member->name);
    }
    printf("} %" PRId64 "\n", value);
}

static bool has_figures(const cli_family *family) {
    for (size_t i = 0; i < family->count; i++)
        if (family->members[i].exists && family->members[i].figures.ready < 0)
            return false;
    return true;
}

static bool is_scanning(const cli_family *family) {
    for (size_t i = 0; i < family->count; i++)
        if (family->members[i].scanning)
            return true;
    return false;
}

static void print_metrics(const cli_family *families, size_t count) {
    static const struct {
        const char *name, *help;
        size_t offset;
        bool despite_scan; /* no sample is better than one that calls a held DLQ empty */
    } gauges[] = {
        {"queue_messages", "Messages that are ready in a queue.", offsetof(cli_figures, ready),
         false},
        {"queue_consumers", "Consumers of a queue.", offsetof(cli_figures, consumers), false},
        {"queue_unacked_messages", "Messages that a consumer has and has not acked.",
         offsetof(cli_figures, unacked), true},
        {"queue_held_messages", "Messages that the broker holds back, such as overdue retries.",
         offsetof(cli_figures, held), true}};
    for (size_t gauge = 0; gauge < sizeof gauges / sizeof *gauges; gauge++) {
        begin_gauge(gauges[gauge].name, gauges[gauge].help);
        for (const cli_family *family = families; family < families + count; family++)
            for (const cli_member *member = family->members;
                 member < family->members + family->count; member++) {
                int64_t value = 0;
                memcpy(&value, (const char *)&member->figures + gauges[gauge].offset, sizeof value);
                if (value >= 0 && (gauges[gauge].despite_scan || !member->scanning))
                    print_sample(gauges[gauge].name, family, member, value);
            }
    }
    begin_gauge("dlq_scanning",
                "1 while a scan or a consumer holds the DLQ's letters, so its depth is unknown.");
    for (size_t i = 0; i < count; i++)
        print_sample("dlq_scanning", &families[i], NULL, is_scanning(&families[i]));
    begin_gauge("depths_up", "1 if the depths could be read from the broker.");
    for (size_t i = 0; i < count; i++)
        print_sample("depths_up", &families[i], NULL, has_figures(&families[i]));
}

/* ---- Rows, which are JSON objects. A table shows some of their keys. ---- */

enum { MOST_COLUMNS = 9 };

static const char *title_of(const char *key) {
    char *title = cli_format("%s", strcmp(key, "name") == 0 ? "queue" : key);
    for (char *letter = title; *letter; letter++)
        *letter = (char)(*letter == '_' ? ' ' : toupper(*letter));
    return cli_keep_text(title);
}

static void add_cell(cli_table *table, const json_t *row, const char *key) {
    const json_t *value = json_object_get(row, key);
    bool depth = strcmp(key, "messages") == 0;
    if (json_is_integer(value))
        cli_table_format(table, "%lld", (long long)json_integer_value(value));
    else if (json_is_string(value))
        cli_table_format(table, "%s", json_string_value(value));
    else if (json_is_false(json_object_get(row, "exists")))
        cli_table_format(table, "%s", depth ? "missing" : "-");
    else
        cli_table_format(table, "%s",
                         depth && json_is_true(json_object_get(row, "scanning")) ? "scanning"
                                                                                 : "unknown");
}

static void print_rows(const cli_args *args, const json_t *rows, const char *const keys[]) {
    if (cli_has(args, "json")) {
        for (size_t i = 0; i < json_array_size(rows) && cli_stdout_ok(); i++)
            cli_print_json(stdout, json_incref(json_array_get(rows, i)));
        fflush(stdout);
        return;
    }
    cli_column columns[MOST_COLUMNS];
    size_t count = 0;
    for (; keys[count]; count++)
        columns[count] =
            (cli_column){.title = title_of(keys[count]),
                         .right = !*cli_string_at(json_array_get(rows, 0), keys[count])};
    cli_table *table = cli_table_new(columns, count);
    for (size_t i = 0; i < json_array_size(rows); i++)
        for (size_t column = 0; column < count; column++)
            add_cell(table, json_array_get(rows, i), keys[column]);
    cli_table_finish(table);
    fflush(stdout);
}

static void explain_unknown(void) {
    cli_message("the broker has no figures for some queues: they are new or have no leader, or "
                "its statistics are switched off");
}

/* ---- One main queue ---- */

void cli_print_family(const cli_args *args, const cli_family *family) {
    static const char *const amqp_keys[] = {"name", "role", "messages", "consumers", NULL};
    static const char *const api_keys[] = {"name", "role",      "messages", "unacked",
                                           "held", "consumers", NULL};
    bool by_api = cli_api_given(args);
    if (cli_has(args, "prometheus")) {
        if (by_api)
            print_metrics(family, 1);
        return;
    }
    bool for_people = !cli_has(args, "json");
    bool holding = false;
    json_t *rows = cli_keep(json_array());
    for (const cli_member *one = family->members; one < family->members + family->count; one++) {
        const cli_figures *figures = &one->figures;
        /* The ready messages of a DLQ that is being read mislead, unless the rest stand beside. */
        bool misleads = one->scanning && !(by_api && for_people);
        json_array_append_new(
            rows,
            json_pack("{so ss sb sb so so so* so*}", "name", cli_json_text(one->name), "role",
                      cli_role_names[one->role], "exists", one->exists, "scanning", one->scanning,
                      "messages", json_count(misleads ? CLI_UNKNOWN : figures->ready), "consumers",
                      json_count(figures->consumers), "unacked",
                      by_api ? json_count(figures->unacked) : NULL, "held",
                      by_api ? json_count(figures->held) : NULL));
        holding = holding || (one->role == CLI_RETRY && figures->held > 0);
    }
    print_rows(args, rows, by_api ? api_keys : amqp_keys);
    if (for_people && holding)
        cli_message("held retries are due, but the main queue was full or missing; the broker "
                    "tries them again every 180 s");
    if (for_people && !has_figures(family))
        explain_unknown();
}

/* ---- The whole vhost ---- */

typedef struct {
    const cli_member *main;
    int64_t waiting, held, suspects, dead, retry_queues;
} totals;

static void add_to(int64_t *sum, int64_t count) {
    *sum = *sum < 0 || count < 0 ? CLI_UNKNOWN : *sum + count;
}

static totals totals_of(const cli_family *family) {
    totals sum = {.main = family->members};
    for (const cli_member *member = family->members; member < family->members + family->count;
         member++) {
        if (!member->exists)
            continue;
        bool retry = member->role == CLI_RETRY;
        bool dlq = member->role == CLI_DLQ;
        sum.retry_queues += retry;
        add_to(dlq ? &sum.dead : &sum.held, member->figures.held);
        if (member == sum.main)
            continue;
        int64_t *column = retry ? &sum.waiting : dlq ? &sum.dead : &sum.suspects;
        add_to(column, member->figures.ready);
        add_to(column, member->figures.unacked);
    }
    return sum;
}

static int64_t known(int64_t count) { return count < 0 ? 0 : count; }

/* The messages that will not be handled soon unless somebody acts. */
static int64_t stuck(const totals *sum) {
    return known(sum->dead) + known(sum->held) + known(sum->suspects) +
           (sum->main->figures.consumers == 0 ? known(sum->main->figures.ready) : 0) +
           (sum->main->exists ? 0 : known(sum->waiting));
}

static int worst_first(const void *first, const void *second) {
    totals a = totals_of(first);
    totals b = totals_of(second);
    const int64_t differences[] = {stuck(&b) - stuck(&a), known(b.waiting) - known(a.waiting),
                                   known(b.main->figures.ready) - known(a.main->figures.ready)};
    for (size_t i = 0; i < sizeof differences / sizeof *differences; i++)
        if (differences[i])
            return differences[i] < 0 ? -1 : 1;
    return strcmp(a.main->name, b.main->name);
}

static json_t *row_of(totals sum) {
    const cli_figures *figures = &sum.main->figures;
    return json_pack("{so sb so so so so so so so so}", "name", cli_json_text(sum.main->name),
                     "exists", sum.main->exists, "messages", json_count(figures->ready), "unacked",
                     json_count(figures->unacked), "consumers", json_count(figures->consumers),
                     "waiting", json_count(sum.waiting), "held", json_count(sum.held), "suspects",
                     json_count(sum.suspects), "dead", json_count(sum.dead), "retry_queues",
                     json_count(sum.retry_queues));
}

static void explain_shared_dlqs(const cli_family *families, size_t count) {
    json_t *users = cli_keep(json_object());
    for (const cli_family *family = families; family < families + count; family++)
        for (size_t i = CLI_DLQ; i < family->count; i++) {
            const cli_member *member = &family->members[i];
            json_int_t so_far = json_integer_value(json_object_get(users, member->name));
            if (member->role == CLI_DLQ)
                json_object_set_new(users, member->name, json_integer(so_far + 1));
        }
    const char *dlq = NULL;
    json_t *sharing = NULL;
    json_object_foreach(users, dlq, sharing) {
        if (json_integer_value(sharing) > 1)
            cli_message("%lld queues share the DLQ '%s', and each of their rows counts all that it "
                        "holds; 'rmqretry summary' tells them apart",
                        (long long)json_integer_value(sharing), dlq);
    }
}

void cli_print_overview(const cli_args *args, cli_family *families, size_t count) {
    static const char *const keys[MOST_COLUMNS + 1] = {"name",      "messages", "unacked",
                                                       "consumers", "waiting",  "held",
                                                       "suspects",  "dead",     "retry_queues"};
    qsort(families, count, sizeof *families, worst_first);
    if (cli_has(args, "prometheus")) {
        print_metrics(families, count);
        return;
    }
    json_t *rows = cli_keep(json_array());
    bool complete = true;
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(rows, row_of(totals_of(&families[i])));
        complete = complete && has_figures(&families[i]);
    }
    print_rows(args, rows, keys);
    if (cli_has(args, "json"))
        return;
    if (count == 0)
        cli_message("the vhost has no queues");
    explain_shared_dlqs(families, count);
    if (!complete)
        explain_unknown();
}
