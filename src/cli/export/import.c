/* rmqretry import: reads the file once to check it, and once more to publish it. */
#include "cli/dlq/interrupt.h"
#include "cli/dlq/scan.h"
#include "cli/export/reader.h"
#include "cli/flags/policy.h"
#include "cli/output/output.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const cli_flag_group import_flags = {
    "Import",
    (const cli_flag[]){
        {"to", CLI_TEXT, "QUEUE", "send all to this queue (default: the \"queue\" of each record)",
         .option = NULL},
        {"dry-run", CLI_SWITCH, NULL, "check the file and its queues, and publish nothing",
         .option = NULL},
        {"max-record", CLI_INTEGER, "MIB",
         "refuse a larger record (default 180, which holds a body of 128 MiB)", 1, 2000, NULL},
        CLI_KEEP_ROUTING_KEY_FLAG,
        {0}}};

typedef struct {
    const char *name; /* of the input, for messages */
    const char *to;
    size_t max_record_mib;
    rmqr_import *import;
    uint64_t checked, sent, published;
    uint64_t last_line;    /* of the last record sent */
    uint64_t refused_line; /* the first whose record is not known to be safe, or 0 */
    rmqr_error refusal;
} job;

static const char *queue_of(const job *work, const dlq_record *record) {
    return work->to ? work->to : record->queue;
}

static bool check_record(const dlq_record *record, void *context, rmqr_error *error) {
    job *work = context;
    if (!*queue_of(work, record))
        return dlq_refuse(error, "the record has no \"queue\": add one, or use --to");
    work->checked++;
    cli_progress("Checked %" PRIu64, work->checked);
    return rmqr_import_check(work->import, queue_of(work, record), &record->properties, error) ==
           RMQR_OK;
}

static void on_settled(uint64_t line, const char *why, void *context) {
    job *work = context;
    if (!why) {
        work->published++;
    } else if (!work->refused_line || line < work->refused_line) {
        work->refused_line = line;
        dlq_refuse(&work->refusal, "%s", why);
    }
}

static bool send_record(const dlq_record *record, void *context, rmqr_error *error) {
    job *work = context;
    if (work->refused_line || dlq_interrupted())
        return dlq_refuse(error, "interrupted");
    if (work->sent == work->checked)
        return dlq_refuse(error, "the file has grown since it was checked");
    if (rmqr_import_send(work->import, queue_of(work, record), &record->properties, record->body,
                         record->line, error) != RMQR_OK)
        return false;
    work->last_line = record->line;
    work->sent++;
    cli_progress("Published %" PRIu64 " of %" PRIu64, work->published, work->checked);
    return true;
}

/* Frees the import, after which every message has been reported. */
static int publish(job *work, FILE *input) {
    rmqr_error error;
    dlq_catch_signals(NULL);
    bool all_sent = dlq_read_records(input, work->max_record_mib, send_record, work, &error);
    bool all_safe = rmqr_import_finish(work->import, NULL) == RMQR_OK;
    rmqr_import_free(work->import);
    work->import = NULL;
    dlq_release_signals();
    cli_progress_clear();

    bool complete = all_sent && all_safe && work->published == work->checked;
    if (work->refused_line) {
        cli_message("%s: line %" PRIu64 ": %s", work->name, work->refused_line, work->refusal.text);
        cli_message("the records before that line are published; sending the rest again may "
                    "duplicate those up to line %" PRIu64,
                    work->last_line);
    } else if (!complete) {
        cli_message("%s: %s", work->name,
                    all_sent ? "the file has shrunk since it was checked" : error.text);
        cli_message("the first %" PRIu64 " records are published, and no others", work->published);
    }
    printf("Published %" PRIu64 " of %" PRIu64 " message%s.\n", work->published, work->checked,
           cli_plural(work->checked));
    return complete ? CLI_OK : CLI_FAILED;
}

static int check_and_publish(const cli_args *args, job *work, FILE *input) {
    rmqr_error error;
    rmqr_options *options = cli_options_new(args, NULL);
    rmqr_options_set_event_callback(options, dlq_print_warning, NULL);
    work->import = rmqr_import_new(options, on_settled, work, &error);
    rmqr_options_free(options);
    if (!work->import ||
        (work->to && rmqr_import_check(work->import, work->to, NULL, &error) != RMQR_OK))
        return cli_library_error(args, &error);

    off_t start = ftello(input);
    bool valid = dlq_read_records(input, work->max_record_mib, check_record, work, &error);
    cli_progress_clear();
    if (!valid)
        return cli_fail("%s: %s; nothing was published", work->name, error.text);
    /* A failure, so that a purge which follows a broken pipeline does not run. */
    if (work->checked == 0)
        return cli_fail("%s holds no records; nothing was published", work->name);
    if (cli_has(args, "dry-run")) {
        printf("Would publish %" PRIu64 " message%s.\n", work->checked, cli_plural(work->checked));
        return CLI_OK;
    }
    if (fseeko(input, start, SEEK_SET) != 0)
        return cli_fail("cannot read %s again: %s", work->name, strerror(errno));
    return publish(work, input);
}

/* A pipe cannot be read twice, so it is kept in a file that has no name. */
static int import_from_pipe(const cli_args *args, job *work, FILE *input) {
    const char *folder = getenv("TMPDIR");
    folder = folder && *folder ? folder : "/tmp";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/rmqretry-XXXXXX", folder);
    int descriptor = mkstemp(path);
    FILE *copy = descriptor < 0 ? NULL : cli_must(fdopen(descriptor, "w+"));
    signal(SIGXFSZ, SIG_IGN);
    if (copy) {
        unlink(path);
        cli_copy_stream(input, copy);
    }
    int exit_code = CLI_FAILED;
    if (ferror(input))
        cli_message("cannot read %s: %s", work->name, strerror(errno));
    else if (!copy || ferror(copy) || fseeko(copy, 0, SEEK_SET) != 0)
        cli_message("cannot keep a copy of %s in %s (see TMPDIR): %s", work->name, folder,
                    strerror(errno));
    else
        exit_code = check_and_publish(args, work, copy);
    if (copy)
        fclose(copy);
    return exit_code;
}

static int import_file(const cli_args *args) {
    const char *path = args->operands[0];
    bool from_stdin = strcmp(path, "-") == 0;
    job work = {.name = from_stdin ? "standard input" : path,
                .to = cli_text(args, "to"),
                .max_record_mib = (size_t)cli_integer(args, "max-record", DLQ_MAX_RECORD_MIB)};
    FILE *input = from_stdin ? stdin : fopen(path, "r");
    if (!input)
        return cli_fail("cannot read %s: %s", path, strerror(errno));
    int exit_code = ftello(input) < 0 ? import_from_pipe(args, &work, input)
                                      : check_and_publish(args, &work, input);
    rmqr_import_free(work.import);
    fclose(input);
    return exit_code;
}

const cli_command cli_import = {
    .name = "import",
    .operands = "FILE",
    .summary = "publish the messages in an exported file",
    .description =
        "Publishes each record of an export as a replay would: straight to its queue, with a fresh "
        "retry budget. It does not touch the DLQ, so purge the originals afterwards.\n\n"
        "The whole file is checked first, and so are its queues; after an error there, nothing is "
        "published. Records may be pretty-printed, or in a JSON array. A FILE of - is stdin, and a "
        "pipe is kept in $TMPDIR meanwhile.",
    .example = "rmqretry import mended.jsonl --dry-run\n"
               "jq -s 'map(.body |= sub(\"EURO\"; \"EUR\"))[]' poison.jsonl | rmqretry import -",
    .groups = {&import_flags},
    .run = import_file,
};
