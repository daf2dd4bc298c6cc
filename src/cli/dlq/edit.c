#include "cli/dlq/edit.h"

#include "cli/dlq/packing.h"
#include "cli/dlq/rounding.h"
#include "cli/dlq/scan.h"
#include "cli/output/output.h"

#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { TIMEOUT_S = 10, MOST_HANGS = 3, PREVIEW_COLUMNS = 2000 };
enum { FIRST_PAUSE_NS = 100000, LONGEST_PAUSE_NS = 10000000 };

/* The command's stdin, stdout and stderr are files in memory, so that neither side can block. */
enum { FILES = 3 };

static bool object(dlq_editor *editor, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static bool object(dlq_editor *editor, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(editor->objection, sizeof editor->objection, format, arguments);
    va_end(arguments);
    return false;
}

static size_t size_of(int file) {
    struct stat facts;
    return fstat(file, &facts) == 0 ? (size_t)facts.st_size : 0;
}

/* Returns 0 or an errno. In a session of its own, it can be killed with all that it has started. */
static int start(pid_t *pid, const char *command, const int files[FILES]) {
    /* If our parent left it ignored, the kernel would throw the exit code away. */
    signal(SIGCHLD, SIG_DFL);
    sigset_t ignored;
    sigemptyset(&ignored);
    sigaddset(&ignored, SIGPIPE);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &ignored);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int failure = 0;
    for (int i = 0; i < FILES && !failure; i++)
        failure = posix_spawn_file_actions_adddup2(&actions, files[i], i);
    char *argv[] = {"sh", "-c", (char *)command, NULL};
    if (!failure)
        failure = posix_spawn(pid, "/bin/sh", &actions, &attributes, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

static bool may_go_on(dlq_editor *editor, const int files[FILES], const struct timespec *began) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (size_of(files[STDOUT_FILENO]) + size_of(files[STDERR_FILENO]) > DLQ_MAX_UNPACKED)
        return object(editor, "the --edit command printed more than %d MiB", DLQ_MAX_UNPACKED_MIB);
    if (dlq_interrupted())
        return object(editor, "the --edit command was interrupted");
    if (now.tv_sec - began->tv_sec <= TIMEOUT_S)
        return true;
    editor->hangs++;
    return object(editor, "the --edit command did not end within %d seconds", TIMEOUT_S);
}

static bool await_exit(dlq_editor *editor, pid_t pid, const int files[FILES], int *status) {
    struct timespec began;
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (long pause_ns = FIRST_PAUSE_NS; waitpid(pid, status, WNOHANG) == 0;) {
        if (!may_go_on(editor, files, &began)) {
            kill(-pid, SIGKILL);
            waitpid(pid, status, 0);
            return false;
        }
        nanosleep(&(struct timespec){.tv_nsec = pause_ns}, NULL);
        if (pause_ns < LONGEST_PAUSE_NS)
            pause_ns += pause_ns / 8;
    }
    editor->hangs = 0;
    return true;
}

static bool complain(dlq_editor *editor, int errors, const char *what) {
    char said[200] = "";
    ssize_t length = pread(errors, said, sizeof said - 1, 0);
    while (length > 0 && isspace((unsigned char)said[length - 1]))
        said[--length] = '\0';
    return object(editor, "the --edit command %s%s%s", what, *said ? ": " : "", said);
}

static bool is_blank(amqp_bytes_t text) {
    for (size_t i = 0; i < text.len; i++)
        if (!isspace(((const unsigned char *)text.bytes)[i]))
            return false;
    return true;
}

static bool run_on_files(dlq_editor *editor, const int files[FILES]) {
    pid_t pid = 0;
    int failure = start(&pid, editor->command, files);
    if (failure)
        return object(editor, "cannot start the --edit command: %s", strerror(failure));
    int status = -1;
    if (!await_exit(editor, pid, files, &status))
        return false;
    if (status != 0) {
        char what[48];
        snprintf(what, sizeof what, "%s %d", WIFEXITED(status) ? "exited with" : "died of signal",
                 WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
        return complain(editor, files[STDERR_FILENO], what);
    }
    size_t size = size_of(files[STDOUT_FILENO]);
    if (size > DLQ_MAX_UNPACKED)
        return object(editor, "the --edit command printed more than %d MiB", DLQ_MAX_UNPACKED_MIB);
    editor->body = (amqp_bytes_t){size, cli_must(malloc(size + 1))};
    if (pread(files[STDOUT_FILENO], editor->body.bytes, size, 0) != (ssize_t)size)
        return object(editor, "cannot read what the --edit command printed");
    return !is_blank(editor->body) || complain(editor, files[STDERR_FILENO], "printed nothing");
}

/* Leaves the result in editor->body, or else an objection. */
static bool run(dlq_editor *editor, amqp_bytes_t body) {
    int files[FILES];
    bool ready = true;
    for (int i = 0; i < FILES; i++) {
        files[i] = memfd_create("rmqretry-edit", MFD_CLOEXEC);
        ready = ready && files[i] >= 0;
    }
    ready = ready && pwrite(files[STDIN_FILENO], body.bytes, body.len, 0) == (ssize_t)body.len;
    bool edited = ready ? run_on_files(editor, files)
                        : object(editor, "cannot start the --edit command: %s", strerror(errno));
    for (int i = 0; i < FILES; i++)
        if (files[i] >= 0)
            close(files[i]);
    return edited;
}

static bool check_numbers(dlq_editor *editor, amqp_bytes_t before) {
    char *rounded = dlq_find_rounded(before, editor->body);
    if (!rounded)
        return true;
    object(editor, "the --edit command rounded %.40s, as jq 1.6 does: edit these as text, with sed",
           rounded);
    free(rounded);
    return false;
}

static void print_preview(const char *label, amqp_bytes_t text, size_t from) {
    amqp_bytes_t part =
        from > 0 ? (amqp_bytes_t){text.len - from, (char *)text.bytes + from} : text;
    char *safe = cli_safe_text(part, PREVIEW_COLUMNS);
    printf("%-8s%s%s\n", label, from > 0 ? "..." : "", safe);
    free(safe);
}

/* Where the preview of a long body must begin, for the first change to be in it. */
static size_t preview_start(amqp_bytes_t before, amqp_bytes_t after) {
    enum { MOST_LEAD = PREVIEW_COLUMNS / 5 };
    size_t same = 0;
    while (same < before.len && same < after.len &&
           ((const char *)before.bytes)[same] == ((const char *)after.bytes)[same])
        same++;
    return same > MOST_LEAD ? same - MOST_LEAD : 0;
}

/* `plain` is the letter's body, unpacked. */
static void edit_plain(dlq_editor *editor, const rmqr_letter *letter, amqp_bytes_t plain,
                       rmqr_review *review) {
    if (!run(editor, plain) || !check_numbers(editor, plain)) {
        editor->failures++;
        review->objection = editor->objection;
        return;
    }
    amqp_bytes_t edited = editor->body;
    bool changed = edited.len != plain.len || memcmp(edited.bytes, plain.bytes, plain.len) != 0;
    if (editor->previews > 0) {
        editor->previews--;
        size_t from = changed ? preview_start(plain, edited) : 0;
        print_preview("Id:", amqp_cstring_bytes(letter->id), 0);
        print_preview("Before:", plain, from);
        print_preview("After:", changed ? edited : amqp_cstring_bytes("(unchanged)"), from);
        putchar('\n');
    }
    if (!changed)
        return;
    dlq_packing packing = dlq_packing_of(letter);
    if (packing != DLQ_PLAIN) {
        editor->body = dlq_pack(packing, edited);
        free(edited.bytes);
    }
    review->new_body = editor->body;
}

void dlq_edit(dlq_editor *editor, const rmqr_letter *letter, rmqr_review *review) {
    if (*letter->why)
        return;
    review->pass_over = dlq_editor_gave_up(editor) != NULL;
    if (review->pass_over)
        return;
    dlq_editor_release(editor);
    dlq_plain_body body = dlq_plain_body_of(letter);
    review->objection = body.problem;
    if (!body.problem)
        edit_plain(editor, letter, body.text, review);
    free(body.unpacked);
}

const char *dlq_editor_gave_up(const dlq_editor *editor) {
    if (editor->hangs >= MOST_HANGS)
        return "keeps hanging";
    if (editor->command && editor->failures >= editor->most_failures)
        return "has failed on as many letters as --limit allows";
    return NULL;
}

void dlq_editor_release(dlq_editor *editor) {
    free(editor->body.bytes);
    editor->body = amqp_empty_bytes;
}
