/* rmqretry purge. */
#include "cli/dlq/print.h"
#include "cli/output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const cli_flag_group purge_flags = {
    "Purge",
    (const cli_flag[]){{"yes", CLI_SWITCH, NULL,
                        "do not ask; needed without a terminal, or with --force", .option = NULL},
                       {"dry-run", CLI_SWITCH, NULL,
                        "summarise what would be deleted, and delete nothing", .option = NULL},
                       DLQ_IDS_FROM_FLAG,
                       {0}}};

/* Which letters a look found, in constant memory. */
typedef struct {
    uint64_t fingerprint;
    dlq_groups groups;
} selection;

static bool select_letter(const rmqr_letter *letter, void *context) {
    selection *found = context;
    /* FNV-1a. With the time, a letter that was replayed and died again counts as another. */
    uint64_t hash = UINT64_C(0xcbf29ce484222325) ^ (uint64_t)letter->failed_at_ms;
    for (const char *c = letter->id; *c; c++)
        hash = (hash ^ (unsigned char)*c) * UINT64_C(0x100000001b3);
    found->fingerprint += hash ^ hash >> 32;
    return dlq_count_letter(letter, &found->groups);
}

static bool user_agrees(const char *dlq, rmqr_scan_totals totals) {
    fflush(stdout);
    fprintf(stderr, "\nDelete %" PRIu64 " of the %" PRIu64 " letter%s in '", totals.done,
            totals.depth, dlq_plural(totals.depth));
    cli_print_safe(stderr, amqp_cstring_bytes(dlq));
    fputs("' for good? [y/N] ", stderr);
    char answer[16];
    if (fgets(answer, sizeof answer, stdin))
        return strcasecmp(answer, "y\n") == 0 || strcasecmp(answer, "yes\n") == 0;
    fputc('\n', stderr);
    return false;
}

/* A `limit` of 0 leaves it to the flags. */
static int delete_letters(const cli_args *args, dlq_names *listed, uint64_t limit,
                          int64_t aged_ms) {
    dlq_scan scan = {.args = args,
                     .progress = "Deleted",
                     .removes = true,
                     .limit = limit,
                     .listed = listed,
                     .aged_ms = aged_ms};
    int exit_code = dlq_scan_prepare(&scan);
    if (exit_code == CLI_OK)
        exit_code = dlq_scan_run(&scan, DLQ_DELETE);
    if (!scan.started)
        return exit_code;
    printf("Deleted %" PRIu64 " of %" PRIu64 " letter%s", scan.totals.done, scan.totals.depth,
           dlq_plural(scan.totals.depth));
    if (scan.totals.skipped)
        printf("; %" PRIu64 " skipped (newer than this run)", scan.totals.skipped);
    puts(".");
    return exit_code;
}

/*
 * Nothing is held while the question waits. New letters line up behind the ones that it named, so
 * a limit spares them, provided that none of those has left meanwhile.
 */
static int delete_if_unchanged(const cli_args *args, dlq_names *listed, uint64_t count,
                               uint64_t fingerprint, int64_t asked_at_ms) {
    selection now = {0};
    dlq_scan scan = {.args = args,
                     .on_letter = select_letter,
                     .context = &now,
                     .progress = "Checked",
                     .removes = true,
                     .limit = count,
                     .listed = listed,
                     .aged_ms = dlq_unix_ms() - asked_at_ms};
    int exit_code = dlq_scan_look(&scan);
    dlq_groups_keep(&now.groups, 0);
    if (exit_code != CLI_OK)
        return exit_code;
    if (now.fingerprint != fingerprint)
        return cli_fail("the letters in '%s' have changed since the question; nothing was "
                        "deleted: run purge again",
                        args->operands[0]);
    return delete_letters(args, listed, count, dlq_unix_ms() - asked_at_ms);
}

/* `listed` is NULL without --ids-from. */
static int purge_letters(const cli_args *args, dlq_names *listed) {
    enum { TABLE_ROWS = 15 };
    bool dry_run = cli_has(args, "dry-run");
    if (!dry_run && cli_has(args, "yes"))
        return delete_letters(args, listed, 0, 0);
    if (!dry_run && cli_has(args, "force"))
        return cli_usage_error(args, "asking takes further reads, which count towards a delivery "
                                     "limit: with --force, add --yes");
    if (!dry_run && !(isatty(STDIN_FILENO) && isatty(STDERR_FILENO)))
        return cli_usage_error(args, "purge deletes for good, and there is no terminal to ask on: "
                                     "add --yes, or --dry-run to see what it would delete");

    int64_t asked_at_ms = dlq_unix_ms();
    selection found = {0};
    dlq_scan scan = {.args = args,
                     .on_letter = select_letter,
                     .context = &found,
                     .progress = "Counted",
                     .removes = true,
                     .listed = listed};
    int exit_code = dlq_scan_look(&scan);
    if (exit_code == CLI_OK) {
        dlq_print_groups(&found.groups, TABLE_ROWS);
        dlq_note_if_none(&scan);
    }
    dlq_groups_keep(&found.groups, 0);
    if (exit_code != CLI_OK || scan.totals.done == 0)
        return exit_code;
    if (dry_run) {
        printf("\nWould delete %" PRIu64 " of %" PRIu64 " letter%s.\n", scan.totals.done,
               scan.totals.depth, dlq_plural(scan.totals.depth));
        return CLI_OK;
    }
    if (!user_agrees(args->operands[0], scan.totals))
        return cli_fail("nothing was deleted");
    return delete_if_unchanged(args, listed, scan.totals.done, found.fingerprint, asked_at_ms);
}

static int purge(const cli_args *args) { return dlq_with_listed_ids(args, purge_letters); }

const cli_command cli_purge = {
    .name = "purge",
    .operands = "DLQ",
    .summary = "delete dead letters for good",
    .description = "Summarises the matching letters, asks, and deletes them for good. Letters that "
                   "arrive while it asks are left. If any of those that it asked about has gone "
                   "by the answer, it deletes nothing. To keep a copy, export first and purge with "
                   "--ids-from.",
    .example = "rmqretry purge orders.dlq --class poison\n"
               "jq -r .id old.jsonl >old.ids && rmqretry purge orders.dlq --ids-from old.ids --yes",
    .groups = {&purge_flags, &dlq_filter_flags, &cli_api_flags},
    .run = purge,
};
