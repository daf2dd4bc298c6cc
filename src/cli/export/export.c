/* rmqretry export. */
#include "cli/dlq/print.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    FILE *stream;
    int failure; /* the first errno */
} sink;

static void check(sink *out, bool succeeded) {
    if (!succeeded && !out->failure)
        out->failure = errno ? errno : EIO;
}

static bool write_letter(const rmqr_letter *letter, void *context) {
    sink *out = context;
    cli_print_json(out->stream, dlq_letter_record(letter));
    check(out, !ferror(out->stream));
    return cli_stdout_ok() && !out->failure;
}

/* A purge may follow at once, so the new name has to survive a power cut too. */
static void sync_folder(sink *out, const char *path) {
    int folder = open(path, O_RDONLY | O_DIRECTORY);
    if (folder >= 0) {
        check(out, fsync(folder) == 0 || errno == EINVAL);
        close(folder);
    }
}

/* Writes under another name, and gives the file its real one only once it is whole. */
static int export_to_file(dlq_scan *scan, sink *out, const char *path) {
    if (lstat(path, &(struct stat){0}) == 0)
        return cli_fail("'%s' exists already: choose another name", path);
    char partial[PATH_MAX];
    snprintf(partial, sizeof partial, "%s.partial-XXXXXX", path);
    int descriptor = mkstemp(partial); /* for the owner alone */
    if (descriptor < 0)
        return cli_fail("cannot create '%s': %s", path, strerror(errno));
    out->stream = cli_must(fdopen(descriptor, "w"));
    signal(SIGXFSZ, SIG_IGN);
    int exit_code = dlq_scan_look(scan);
    check(out, fflush(out->stream) == 0 && fsync(descriptor) == 0);
    check(out, fclose(out->stream) == 0);
    /* Unlike rename, link does not replace a file that has appeared meanwhile. */
    if (exit_code == CLI_OK && !out->failure)
        check(out, link(partial, path) == 0);
    unlink(partial);
    sync_folder(out, dirname(partial));
    if (out->failure)
        return cli_fail("cannot write '%s': %s", path, strerror(out->failure));
    if (exit_code != CLI_OK && scan->started)
        cli_message("'%s' was not written", path);
    return exit_code;
}

static int export_letters(const cli_args *args) {
    const char *path = args->operands[1];
    bool to_stdout = strcmp(path, "-") == 0;
    sink out = {.stream = stdout};
    dlq_scan scan = {.args = args,
                     .on_letter = write_letter,
                     .context = &out,
                     .progress = to_stdout ? NULL : "Exported"};
    int exit_code = to_stdout ? dlq_scan_look(&scan) : export_to_file(&scan, &out, path);
    fflush(stdout);
    if (exit_code == CLI_OK && cli_stdout_ok())
        cli_message("exported %s; nothing was removed from the DLQ", dlq_format_done(&scan).text);
    return exit_code;
}

const cli_command cli_export = {
    .name = "export",
    .operands = "DLQ FILE",
    .summary = "copy dead letters to a file",
    .description =
        "Writes the letters as JSON Lines that keep every byte and header type, and leaves them in "
        "the DLQ. Text bodies can be mended in an editor or with jq, and sent with import.\n\n"
        "FILE must not exist. It appears only when it is whole, and only its owner can read it. "
        "A FILE of - is stdout.",
    .example = "rmqretry export orders.dlq poison.jsonl --class poison\n"
               "rmqretry export orders.dlq - | gzip >letters.jsonl.gz",
    .groups = {&dlq_filter_flags, &cli_api_flags},
    .run = export_letters,
};
