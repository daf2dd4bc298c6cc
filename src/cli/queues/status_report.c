/* What `rmqretry status` prints from the management API. */
#include "cli/output/output.h"
#include "cli/output/table.h"
#include "cli/queues/status.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

static json_t *json_count(int64_t count) { return count < 0 ? json_null() : json_integer(count); }

static void add_count(cli_table *table, int64_t count) {
    if (count < 0)
        cli_table_format(table, "unknown");
    else
        cli_table_format(table, "%" PRId64, count);
}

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
        print_label(",role", member->role);
        print_label(",name", member->name);
    }
    printf("} %" PRId64 "\n", value);
}

static bool has_figures(const cli_family *family) {
    for (size_t i = 0; i < family->count; i++)
        if (family->members[i].queue && family->members[i].figures.ready < 0)
            return false;
    return true;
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
        print_sample("dlq_scanning", &families[i], NULL, families[i].members[CLI_DLQ].scanning);
    begin_gauge("depths_up", "1 if the depths could be read from the broker.");
    for (size_t i = 0; i < count; i++)
        print_sample("depths_up", &families[i], NULL, has_figures(&families[i]));
}

/* ---- One main queue ---- */

static void print_member(const cli_member *member) {
    const cli_figures *figures = &member->figures;
    cli_print_json(stdout,
                   json_pack("{so ss sb sb so so so so}", "name", cli_json_text(member->name),
                             "role", member->role, "exists", member->queue != NULL, "scanning",
                             member->scanning, "messages",
                             json_count(member->scanning ? CLI_UNKNOWN : figures->ready),
                             "consumers", json_count(figures->consumers), "unacked",
                             json_count(figures->unacked), "held", json_count(figures->held)));
}

static void add_member(cli_table *table, const cli_member *member) {
    const cli_figures *figures = &member->figures;
    const int64_t counts[] = {figures->ready, figures->unacked, figures->held, figures->consumers};
    cli_table_format(table, "%s", member->name);
    cli_table_format(table, "%s", member->role);
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        if (member->queue)
            add_count(table, counts[i]);
        else
            cli_table_format(table, "%s", i == 0 ? "missing" : "-");
}

static void explain_unknown(void) {
    cli_message("the broker has no figures for some queues: they are new or have no leader, or "
                "its statistics are switched off");
}

void cli_print_family(const cli_args *args, const cli_family *family) {
    static const cli_column columns[] = {{.title = "QUEUE"},
                                         {.title = "ROLE"},
                                         {.title = "MESSAGES", .right = true},
                                         {.title = "UNACKED", .right = true},
                                         {.title = "HELD", .right = true},
                                         {.title = "CONSUMERS", .right = true}};
    if (cli_has(args, "prometheus")) {
        print_metrics(family, 1);
        return;
    }
    cli_table *table =
        cli_has(args, "json") ? NULL : cli_table_new(columns, sizeof columns / sizeof *columns);
    bool holding = false;
    for (const cli_member *member = family->members; member < family->members + family->count;
         member++) {
        holding |= member->figures.held > 0 && strcmp(member->role, "retry") == 0;
        if (table)
            add_member(table, member);
        else
            print_member(member);
    }
    cli_table_finish(table);
    fflush(stdout);
    if (table && holding)
        cli_message("held retries are due, but the main queue was full or missing; the broker "
                    "tries them again every 180 s");
    if (table && !has_figures(family))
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
        if (!member->queue)
            continue;
        bool retry = strcmp(member->role, "retry") == 0;
        bool dlq = strcmp(member->role, "dlq") == 0;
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
           (sum->main->queue ? 0 : known(sum->waiting));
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

static void print_totals(const totals *sum) {
    const cli_figures *figures = &sum->main->figures;
    cli_print_json(
        stdout,
        json_pack("{so sb so so so so so so so so}", "name", cli_json_text(sum->main->name),
                  "exists", sum->main->queue != NULL, "messages", json_count(figures->ready),
                  "unacked", json_count(figures->unacked), "consumers",
                  json_count(figures->consumers), "waiting", json_count(sum->waiting), "held",
                  json_count(sum->held), "suspects", json_count(sum->suspects), "dead",
                  json_count(sum->dead), "retry_queues", json_count(sum->retry_queues)));
}

static void add_totals(cli_table *table, const totals *sum) {
    const int64_t counts[] = {sum->main->figures.ready,
                              sum->main->figures.consumers,
                              sum->waiting,
                              sum->held,
                              sum->suspects,
                              sum->dead,
                              sum->retry_queues};
    cli_table_format(table, "%s", sum->main->name);
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        if (i < 2 && !sum->main->queue)
            cli_table_format(table, "%s", i == 0 ? "missing" : "-");
        else
            add_count(table, counts[i]);
}

static void explain_shared_dlqs(const cli_family *families, size_t count) {
    json_t *users = json_object();
    for (const cli_family *family = families; family < families + count; family++)
        for (size_t i = CLI_DLQ; i < family->count; i++) {
            const cli_member *member = &family->members[i];
            json_int_t so_far = json_integer_value(json_object_get(users, member->name));
            if (strcmp(member->role, "dlq") == 0)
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
    json_decref(users);
}

void cli_print_overview(const cli_args *args, cli_family *families, size_t count) {
    static const cli_column columns[] = {{.title = "QUEUE"},
                                         {.title = "MESSAGES", .right = true},
                                         {.title = "CONSUMERS", .right = true},
                                         {.title = "WAITING", .right = true},
                                         {.title = "HELD", .right = true},
                                         {.title = "SUSPECTS", .right = true},
                                         {.title = "DEAD", .right = true},
                                         {.title = "RETRY QUEUES", .right = true}};
    qsort(families, count, sizeof *families, worst_first);
    if (cli_has(args, "prometheus")) {
        print_metrics(families, count);
        return;
    }
    cli_table *table =
        cli_has(args, "json") ? NULL : cli_table_new(columns, sizeof columns / sizeof *columns);
    bool complete = true;
    for (size_t i = 0; i < count && cli_stdout_ok(); i++) {
        totals sum = totals_of(&families[i]);
        complete &= has_figures(&families[i]);
        if (table)
            add_totals(table, &sum);
        else
            print_totals(&sum);
    }
    cli_table_finish(table);
    fflush(stdout);
    if (table && count == 0)
        cli_message("the vhost has no queues");
    if (table)
        explain_shared_dlqs(families, count);
    if (table && !complete)
        explain_unknown();
}
