/* rmqretry purge. */
#include "cli/dlq/identities.h"
#include "cli/dlq/print.h"
#include "cli/output/output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const cli_flag_group purge_flags = {
    "Purge",
    (const cli_flag[]){{"yes", CLI_SWITCH, NULL,
                        "do not ask; needed without a terminal, or with --force", .option = NULL},
                       {"dry-run", CLI_SWITCH, NULL,
                        "summarise what would be deleted, and delete nothing", .option = NULL},
                       {"json", CLI_SWITCH, NULL,
                        "print each letter in the format of export, just before it is deleted; the "
                        "rest goes to stderr",
                        .option = NULL},
                       DLQ_IDS_FROM_FLAG,
                       {0}}};

typedef struct {
    const cli_args *args;
    dlq_names *listed; /* NULL without --ids-from */
    dlq_identities shown;
    dlq_groups groups;
} purging;

static bool show_letter(const rmqr_letter *letter, void *context) {
    purging *purge = context;
    if (!cli_has(purge->args, "dry-run"))
        dlq_identities_add(&purge->shown, letter);
    else if (cli_has(purge->args, "json"))
        cli_print_json(stdout, dlq_letter_record(letter));
    return dlq_count_letter(letter, &purge->groups) && cli_stdout_ok();
}

/* With --json, stdout has the letters and nothing else. */
static FILE *stream_for_people(const cli_args *args) {
    return cli_has(args, "json") ? stderr : stdout;
}

static void print_groups(purging *purge) {
    enum { TABLE_ROWS = 15 };
    /* A table prints on stdout. */
    fflush(stdout);
    int saved = dup(STDOUT_FILENO);
    if (saved < 0)
        return;
    dup2(fileno(stream_for_people(purge->args)), STDOUT_FILENO);
    dlq_print_groups(&purge->groups, TABLE_ROWS);
    fflush(stdout);
    dup2(saved, STDOUT_FILENO);
    close(saved);
}

static bool user_agrees(const char *dlq, rmqr_scan_totals totals) {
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

/* A purge that was killed may have left half a record, which must not swallow our first one. */
static void end_torn_line(void) {
    struct stat facts;
    if (fstat(STDOUT_FILENO, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size == 0)
        return;
    /* stdout itself is not open for reading. */
    int file = open("/dev/stdout", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    char last = 0;
    if (pread(file, &last, 1, facts.st_size - 1) == 1 && last != '\n')
        putchar('\n');
    close(file);
}

/* Half a record on a full disk would spoil the line that the next run appends to the file. */
static bool write_record(const rmqr_letter *letter) {
    struct stat before;
    bool is_file = fstat(STDOUT_FILENO, &before) == 0 && S_ISREG(before.st_mode);
    cli_print_json(stdout, dlq_letter_record(letter));
    if (fflush(stdout) == 0 && cli_stdout_ok())
        return true;
    if (is_file && ftruncate(STDOUT_FILENO, before.st_size) == 0)
        lseek(STDOUT_FILENO, 0, SEEK_END);
    return false;
}

/* The record is written first, so that no letter is lost with it if this process is killed. */
static void review_letter(const rmqr_letter *letter, rmqr_review *review, void *context) {
    purging *purge = context;
    review->pass_over = purge->shown.count > 0 && !dlq_identities_take(&purge->shown, letter);
    if (review->pass_over || letter->outcome != RMQR_LETTER_DELETED ||
        !cli_has(purge->args, "json"))
        return;
    if (!write_record(letter))
        review->objection = "its record could not be written";
}

static bool is_not_stuck(const rmqr_letter *letter, void *unused) {
    (void)unused;
    return letter->outcome != RMQR_LETTER_STUCK;
}

static void print_totals(FILE *stream, rmqr_scan_totals totals) {
    fprintf(stream, "Deleted %" PRIu64 " of %" PRIu64 " letter%s", totals.done, totals.depth,
            dlq_plural(totals.depth));
    if (totals.unknown)
        fprintf(stream, "; %" PRIu64 " unknown (perhaps deleted too)", totals.unknown);
    if (totals.skipped)
        fprintf(stream, "; %" PRIu64 " skipped (newer than this run)", totals.skipped);
    fputs(".\n", stream);
}

/* After a question, only the letters that it showed. Nothing was held while it waited. */
static int delete_letters(purging *purge) {
    const cli_args *args = purge->args;
    uint64_t shown = purge->shown.count;
    dlq_scan scan = {.args = args,
                     .on_letter = is_not_stuck,
                     .on_review = shown > 0 || cli_has(args, "json") ? review_letter : NULL,
                     .context = purge,
                     .progress = "Deleted",
                     .removes = true,
                     .limit = shown,
                     .listed = purge->listed,
                     .any_age = shown > 0};
    signal(SIGXFSZ, SIG_IGN);
    if (cli_has(args, "json"))
        end_torn_line();
    int exit_code = dlq_scan_prepare(&scan);
    if (exit_code == CLI_OK)
        exit_code = dlq_scan_run(&scan, DLQ_DELETE);
    if (scan.started)
        print_totals(stream_for_people(args), scan.totals);
    if (scan.totals.stuck > 0)
        return cli_fail("stopped, because stdout cannot be written; the other letters stay");
    if (exit_code == CLI_OK && scan.totals.done < shown)
        return cli_fail("%" PRIu64 " of the letters in the question had left '%s', or another "
                        "client held them: run purge again to see what is left",
                        shown - scan.totals.done, args->operands[0]);
    return exit_code;
}

static int ask_and_delete(purging *purge) {
    const cli_args *args = purge->args;
    dlq_scan scan = {.args = args,
                     .on_letter = show_letter,
                     .context = purge,
                     .progress = "Counted",
                     .removes = true,
                     .listed = purge->listed};
    int exit_code = dlq_scan_look(&scan);
    if (exit_code != CLI_OK || scan.totals.stopped)
        return exit_code;
    print_groups(purge);
    dlq_note_if_none(&scan);
    if (scan.totals.done == 0)
        return CLI_OK;
    if (cli_has(args, "dry-run")) {
        fprintf(stream_for_people(args), "\nWould delete %" PRIu64 " of %" PRIu64 " letter%s.\n",
                scan.totals.done, scan.totals.depth, dlq_plural(scan.totals.depth));
        return CLI_OK;
    }
    if (!user_agrees(args->operands[0], scan.totals))
        return cli_fail("nothing was deleted");
    return delete_letters(purge);
}

static int purge_letters(const cli_args *args, dlq_names *listed) {
    purging purge = {.args = args, .listed = listed};
    bool dry_run = cli_has(args, "dry-run");
    if (!dry_run && cli_has(args, "yes"))
        return delete_letters(&purge);
    if (!dry_run && cli_has(args, "force"))
        return cli_usage_error(args, "asking takes further reads, which count towards a delivery "
                                     "limit: with --force, add --yes");
    if (!dry_run && !(isatty(STDIN_FILENO) && isatty(STDERR_FILENO)))
        return cli_usage_error(args, "purge deletes for good, and there is no terminal to ask on: "
                                     "add --yes, or --dry-run to see what it would delete");
    int exit_code = ask_and_delete(&purge);
    dlq_groups_keep(&purge.groups, 0);
    dlq_identities_release(&purge.shown);
    return exit_code;
}

static int purge(const cli_args *args) { return dlq_with_listed_ids(args, purge_letters); }

const cli_command cli_purge = {
    .name = "purge",
    .operands = "DLQ",
    .summary = "delete dead letters for good",
    .description =
        "Summarises the matching letters, asks, and deletes them for good. It deletes only the "
        "letters that it summarised, and exits 1 if it no longer finds one of them.\n\n"
        "To keep a copy, add --json and send stdout to a file, which import can read. If the "
        "command fails or is killed, the last letters in the file may still be in the DLQ. A "
        "kill can also leave half a line, whose letter was not deleted: remove that line.",
    .example = "rmqretry purge orders.dlq --class poison\n"
               "rmqretry purge orders.dlq --older-than 30d --yes --json >>deleted.jsonl",
    .groups = {&purge_flags, &dlq_filter_flags, &cli_api_flags},
    .run = purge,
};
