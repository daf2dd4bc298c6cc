#include "cli/dlq/edit.h"

#include "cli/dlq/fields.h"
#include "cli/dlq/packing.h"
#include "cli/dlq/rounding.h"
#include "cli/dlq/scan.h"
#include "cli/output/output.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { TIMEOUT_S = 10, MOST_HANGS = 3, PREVIEW_COLUMNS = 2000 };
enum { FIRST_PAUSE_NS = 100000, LONGEST_PAUSE_NS = 10000000, CHUNK = 65536 };
enum { FILES = 3 };

/*
 * The command's stdin is a file in memory, so that we never block on it. Its stdout and stderr are
 * pipes: they tell when the last writer is done, and they end a writer that outlives us.
 */
typedef struct {
    pid_t pid;
    int output, errors; /* our ends; -1 once they are closed */
    size_t printed;     /* on both */
    size_t room;        /* of the editor's body */
    char said[200];     /* the start of stderr */
    int status;
} edit_process;

static bool object(dlq_editor *editor, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static bool object(dlq_editor *editor, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(editor->objection, sizeof editor->objection, format, arguments);
    va_end(arguments);
    return false;
}

static void close_file(int *file) {
    if (*file >= 0)
        close(*file);
    *file = -1;
}

/* Returns 0 or an errno. In a session of its own, it can be killed with all that it has started. */
static int spawn(pid_t *pid, const char *command, const int files[FILES]) {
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

/* Returns 0 or an errno. */
static int start(edit_process *process, const char *command, amqp_bytes_t body) {
    int output[2] = {-1, -1};
    int errors[2] = {-1, -1};
    int input = memfd_create("rmqretry-edit", MFD_CLOEXEC);
    errno = input < 0 ? errno : ENOSPC; /* which a short write does not set */
    bool ready = input >= 0 && pwrite(input, body.bytes, body.len, 0) == (ssize_t)body.len &&
                 pipe2(output, O_CLOEXEC) == 0 && pipe2(errors, O_CLOEXEC) == 0;
    int failure =
        ready ? spawn(&process->pid, command, (const int[]){input, output[1], errors[1]}) : errno;
    close_file(&input);
    close_file(&output[1]);
    close_file(&errors[1]);
    process->output = output[0];
    process->errors = errors[0];
    return failure;
}

static size_t read_pipe(edit_process *process, int *file, void *into) {
    ssize_t length = read(*file, into, CHUNK);
    if (length == 0)
        close_file(file);
    if (length <= 0)
        return 0;
    process->printed += (size_t)length;
    return (size_t)length;
}

static void read_output(dlq_editor *editor, edit_process *process) {
    amqp_bytes_t *body = &editor->body;
    if (process->room - body->len < CHUNK) {
        process->room = 2 * process->room + CHUNK;
        body->bytes = cli_must(realloc(body->bytes, process->room));
    }
    body->len += read_pipe(process, &process->output, (char *)body->bytes + body->len);
}

static void read_errors(edit_process *process) {
    char chunk[CHUNK];
    size_t length = read_pipe(process, &process->errors, chunk);
    size_t room = sizeof process->said - 1 - strlen(process->said);
    strncat(process->said, chunk, length < room ? length : room);
}

static void read_some(dlq_editor *editor, edit_process *process, long wait_ns) {
    struct pollfd pipes[] = {{process->output, POLLIN, 0}, {process->errors, POLLIN, 0}};
    if (ppoll(pipes, 2, &(struct timespec){.tv_nsec = wait_ns}, NULL) <= 0)
        return;
    if (pipes[0].revents)
        read_output(editor, process);
    if (pipes[1].revents)
        read_errors(process);
}

static bool may_go_on(dlq_editor *editor, const edit_process *process, time_t began_s) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (process->printed > DLQ_MAX_UNPACKED)
        return object(editor, "the --edit command printed more than %d MiB", DLQ_MAX_UNPACKED_MIB);
    if (dlq_interrupted())
        return object(editor, "the --edit command was interrupted");
    if (now.tv_sec - began_s <= TIMEOUT_S)
        return true;
    editor->hangs++;
    return object(editor, "the --edit command did not end within %d seconds", TIMEOUT_S);
}

/* What the shell has left running may still be printing the body, so stdout must end too. */
static bool await_end(dlq_editor *editor, edit_process *process) {
    struct timespec began;
    clock_gettime(CLOCK_MONOTONIC, &began);
    long pause_ns = FIRST_PAUSE_NS;
    while (process->output >= 0 || waitpid(process->pid, &process->status, WNOHANG) == 0) {
        if (!may_go_on(editor, process, began.tv_sec)) {
            kill(-process->pid, SIGKILL);
            waitpid(process->pid, NULL, 0);
            return false;
        }
        read_some(editor, process, process->output >= 0 ? LONGEST_PAUSE_NS : pause_ns);
        if (process->output < 0 && pause_ns < LONGEST_PAUSE_NS)
            pause_ns += pause_ns / 8;
    }
    read_some(editor, process, 0);
    editor->hangs = 0;
    return true;
}

static bool complain(dlq_editor *editor, const char *said, const char *what) {
    int length = (int)strlen(said);
    while (length > 0 && isspace((unsigned char)said[length - 1]))
        length--;
    return object(editor, "the --edit command %s%s%.*s", what, length ? ": " : "", length, said);
}

static bool is_blank(amqp_bytes_t text) {
    for (size_t i = 0; i < text.len; i++)
        if (!isspace(((const unsigned char *)text.bytes)[i]))
            return false;
    return true;
}

/* Leaves the result in editor->body, or else an objection. */
static bool run(dlq_editor *editor, amqp_bytes_t body) {
    edit_process process = {.status = -1};
    int failure = start(&process, editor->command, body);
    bool ended = failure ? object(editor, "cannot start the --edit command: %s", strerror(failure))
                         : await_end(editor, &process);
    close_file(&process.output);
    close_file(&process.errors);
    if (!ended)
        return false;
    int status = process.status;
    if (status != 0) {
        char what[48];
        snprintf(what, sizeof what, "%s %d", WIFEXITED(status) ? "exited with" : "died of signal",
                 WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
        return complain(editor, process.said, what);
    }
    return !is_blank(editor->body) || complain(editor, process.said, "printed nothing");
}

/*
 * A pipeline that breaks half-way still exits with 0, and so does jq when a slip makes it print
 * one field or null. The replay would then destroy the only copy. Another format is let through.
 */
static bool check_shape(dlq_editor *editor, amqp_bytes_t before) {
    if (dlq_shape_of(before) != DLQ_JSON_DOCUMENT)
        return true;
    dlq_shape shape = dlq_shape_of(editor->body);
    if (shape == DLQ_JSON_BROKEN)
        return object(editor, "the --edit command turned JSON into broken JSON");
    if (shape == DLQ_JSON_SCALAR)
        return object(editor, "the --edit command printed a single value, not the whole body");
    return true;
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
    if (!run(editor, plain) || !check_shape(editor, plain) || !check_numbers(editor, plain)) {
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
