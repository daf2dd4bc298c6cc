/* rmqretry purge. */
#include "cli/dlq/print.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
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
                       {0}}};

typedef struct {
    bool json, dry_run;
    FILE *people;    /* with --json, stdout has the letters and nothing else */
    dlq_names shown; /* their identities */
    dlq_groups groups;
} purging;

/* FNV-1a. */
static uint64_t mix(uint64_t hash, const void *bytes, size_t length) {
    const uint64_t prime = UINT64_C(0x100000001b3);
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * prime;
    return (hash ^ length) * prime;
}

/*
 * The id is not enough: another program may give several letters the same, and a letter that was
 * replayed and died again is another letter. A renewal changes none of these.
 */
static dlq_text identity_of(const rmqr_letter *letter) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    hash = mix(hash, &letter->failed_at_ms, sizeof letter->failed_at_ms);
    hash = mix(hash, &letter->replay_count, sizeof letter->replay_count);
    hash = mix(hash, letter->id, strlen(letter->id));
    hash = mix(hash, letter->queue, strlen(letter->queue));
    hash = mix(hash, letter->reason, strlen(letter->reason));
    dlq_text identity;
    snprintf(identity.text, sizeof identity.text, "%" PRIx64,
             mix(hash, letter->body.bytes, letter->body.len));
    return identity;
}

static bool show_letter(const rmqr_letter *letter, void *context) {
    purging *purge = context;
    if (!purge->dry_run)
        dlq_names_add(&purge->shown, identity_of(letter).text);
    else if (purge->json)
        cli_print_json(stdout, dlq_letter_record(letter));
    return dlq_count_letter(letter, &purge->groups) && cli_stdout_ok();
}

static bool user_agrees(const dlq_scan *scan) {
    fflush(stdout);
    fprintf(stderr, "\nDelete %" PRIu64 " of the %" PRIu64 " letter%s in '", scan->totals.done,
            scan->totals.depth, cli_plural(scan->totals.depth));
    cli_print_safe(stderr, amqp_cstring_bytes(scan->args->operands[0]));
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
    review->pass_over =
        purge->shown.count > 0 && !dlq_names_meet(&purge->shown, identity_of(letter).text);
    bool will_go = !review->pass_over && letter->outcome == RMQR_LETTER_DELETED;
    if (will_go && purge->json && !write_record(letter))
        review->objection = "its record could not be written";
}

static bool is_not_stuck(const rmqr_letter *letter, void *unused) {
    (void)unused;
    return letter->outcome != RMQR_LETTER_STUCK;
}

static void print_totals(FILE *stream, const dlq_scan *scan) {
    fprintf(stream, "Deleted %s", dlq_format_done(scan).text);
    if (scan->totals.unknown)
        fprintf(stream, "; %" PRIu64 " unknown (perhaps deleted too)", scan->totals.unknown);
    if (scan->totals.skipped)
        fprintf(stream, "; %" PRIu64 " skipped (newer than this run)", scan->totals.skipped);
    fputs(".\n", stream);
}

/* After a question, only the letters that it showed. Nothing was held while it waited. */
static int delete_letters(purging *purge, dlq_scan *scan) {
    uint64_t shown = purge->shown.count;
    scan->on_letter = is_not_stuck;
    scan->on_review = shown > 0 || purge->json ? review_letter : NULL;
    scan->progress = "Deleted";
    signal(SIGXFSZ, SIG_IGN);
    if (purge->json)
        end_torn_line();
    int exit_code = dlq_scan_run(scan, DLQ_DELETE);
    if (scan->started)
        print_totals(purge->people, scan);
    if (scan->totals.stuck > 0)
        return cli_fail("stopped, because stdout cannot be written; the other letters stay");
    if (exit_code == CLI_OK && scan->totals.done < shown)
        return cli_fail("%" PRIu64 " of the letters in the question had left '%s', or another "
                        "client held them: run purge again to see what is left",
                        shown - scan->totals.done, scan->args->operands[0]);
    return exit_code;
}

static int ask_and_delete(purging *purge, dlq_scan *scan) {
    enum { TABLE_ROWS = 15 };
    scan->on_letter = show_letter;
    scan->progress = "Counted";
    int exit_code = dlq_scan_run(scan, DLQ_LOOK);
    if (exit_code != CLI_OK || !scan->started || scan->totals.stopped)
        return exit_code;
    fflush(stdout);
    dlq_print_groups(purge->people, &purge->groups, TABLE_ROWS, dlq_failure_titles);
    dlq_note_if_none(scan);
    if (scan->totals.done == 0)
        return CLI_OK;
    if (purge->dry_run) {
        fprintf(purge->people, "\nWould delete %s.\n", dlq_format_done(scan).text);
        return CLI_OK;
    }
    if (!user_agrees(scan))
        return cli_fail("nothing was deleted");
    dlq_names_rewind(&purge->shown);
    scan->limit = purge->shown.count;
    return delete_letters(purge, scan);
}

static int purge_letters(const cli_args *args) {
    purging purge = {.json = cli_has(args, "json"), .dry_run = cli_has(args, "dry-run")};
    purge.people = purge.json ? stderr : stdout;
    bool asks = !purge.dry_run && !cli_has(args, "yes");
    if (asks && cli_has(args, "force"))
        return cli_usage_error(args, "asking takes further reads, which count towards a delivery "
                                     "limit: with --force, add --yes");
    if (asks && !(isatty(STDIN_FILENO) && isatty(STDERR_FILENO)))
        return cli_usage_error(args, "purge deletes for good, and there is no terminal to ask on: "
                                     "add --yes, or --dry-run to see what it would delete");
    dlq_scan scan = {
        .args = args, .ids_from = cli_text(args, "ids-from"), .removes = true, .context = &purge};
    int exit_code = dlq_scan_open(&scan);
    if (exit_code == CLI_OK)
        exit_code =
            asks || purge.dry_run ? ask_and_delete(&purge, &scan) : delete_letters(&purge, &scan);
    dlq_scan_close(&scan);
    dlq_groups_keep(&purge.groups, 0);
    dlq_names_release(&purge.shown);
    return exit_code;
}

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
    .groups = {&purge_flags, &dlq_filter_flags, &dlq_listed_flags, &cli_api_flags},
    .run = purge_letters,
};
