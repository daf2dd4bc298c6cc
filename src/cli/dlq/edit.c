#include "cli/dlq/edit.h"

#include "cli/dlq/interrupt.h"
#include "cli/dlq/packing.h"
#include "cli/output/buffer.h"
#include "cli/run/spawn.h"

#include <ctype.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

enum { TIMEOUT_S = 10, MOST_HANGS = 3, PREVIEW_COLUMNS = 2000, LONGEST_COMPLAINT = 200 };
enum { TICK_NS = 10000000, EXIT_TICK_NS = 200000, PIPE_BYTES = 1 << 20 };
enum { OUTPUT, ERRORS, PIPES };

typedef struct {
    pid_t pid;
    struct pollfd pipes[PIPES]; /* each fd is -1 once it has ended */
    cli_buffer printed[PIPES];
    int status;
} edit_process;

static void read_pipes(edit_process *process, long wait_ns) {
    int ready = ppoll(process->pipes, PIPES, &(struct timespec){.tv_nsec = wait_ns}, NULL);
    for (int i = 0; ready > 0 && i < PIPES; i++) {
        struct pollfd *end = &process->pipes[i];
        if (end->revents && cli_buffer_read(&process->printed[i], end->fd) == 0) {
            close(end->fd);
            end->fd = -1;
        }
    }
}

/* Here and below, the result is NULL, or else what the command did wrong, which you free. */
static char *find_excess(dlq_editor *editor, const edit_process *process, int64_t began_ms) {
    if (process->printed[OUTPUT].length + process->printed[ERRORS].length > DLQ_MAX_UNPACKED)
        return cli_format("printed more than %d MiB", DLQ_MAX_UNPACKED_MIB);
    if (dlq_interrupted())
        return cli_format("was interrupted");
    if (cli_now_ms() - began_ms <= TIMEOUT_S * 1000)
        return NULL;
    editor->hangs++;
    return cli_format("did not end within %d seconds", TIMEOUT_S);
}

static size_t length_without_end_space(const cli_buffer *text) {
    size_t length = text->length;
    while (length > 0 && isspace((unsigned char)text->bytes[length - 1]))
        length--;
    return length;
}

static char *find_failure(const edit_process *process) {
    size_t length = length_without_end_space(&process->printed[ERRORS]);
    char said[LONGEST_COMPLAINT] = "";
    if (length > 0)
        snprintf(said, sizeof said, ": %.*s", (int)length, process->printed[ERRORS].bytes);
    if (!WIFEXITED(process->status))
        return cli_format("died of signal %d%s", WTERMSIG(process->status), said);
    if (WEXITSTATUS(process->status) != 0)
        return cli_format("exited with %d%s", WEXITSTATUS(process->status), said);
    if (length_without_end_space(&process->printed[OUTPUT]) == 0)
        return cli_format("printed nothing%s", said);
    return NULL;
}

/* What the shell has left running may still be printing the body, so stdout must end too. */
static char *await_end(dlq_editor *editor, edit_process *process) {
    int64_t began_ms = cli_now_ms();
    const int *output = &process->pipes[OUTPUT].fd;
    while (*output >= 0 || waitpid(process->pid, &process->status, WNOHANG) == 0) {
        read_pipes(process, *output >= 0 ? TICK_NS : EXIT_TICK_NS);
        char *excess = find_excess(editor, process, began_ms);
        if (excess) {
            kill(-process->pid, SIGKILL);
            waitpid(process->pid, NULL, 0);
            return excess;
        }
    }
    read_pipes(process, 0);
    editor->hangs = 0;
    return find_failure(process);
}

/* Leaves what it printed in editor->body. */
static char *run(dlq_editor *editor, amqp_bytes_t body) {
    run_child child;
    char *argv[] = {"/bin/sh", "-c", (char *)editor->command, NULL};
    int failure = run_spawn(&child, argv, environ, body, true);
    if (failure)
        return cli_format("could not be started: %s", strerror(failure));
    /* On a busy machine, each refill of a small pipe waits for a processor, against the timeout. */
    (void)fcntl(child.output, F_SETPIPE_SZ, PIPE_BYTES);
    edit_process process = {
        child.pid, {{child.output, POLLIN, 0}, {child.errors, POLLIN, 0}}, .status = -1};
    char *fault = await_end(editor, &process);
    for (int i = 0; i < PIPES; i++)
        if (process.pipes[i].fd >= 0)
            close(process.pipes[i].fd);
    free(process.printed[ERRORS].bytes);
    editor->body = (amqp_bytes_t){process.printed[OUTPUT].length, process.printed[OUTPUT].bytes};
    return fault ? fault : dlq_find_damage(body, editor->body);
}

static void print_from(const char *label, amqp_bytes_t text, size_t from) {
    amqp_bytes_t part =
        from > 0 ? (amqp_bytes_t){text.len - from, (char *)text.bytes + from} : text;
    char *safe = cli_safe_text(part, PREVIEW_COLUMNS);
    printf("%-8s%s%s\n", label, from > 0 ? "..." : "", safe);
    free(safe);
}

/* `plain` is the letter's body, unpacked, and editor->body what became of it. */
static void take_result(dlq_editor *editor, const rmqr_letter *letter, amqp_bytes_t plain,
                        rmqr_review *review) {
    amqp_bytes_t edited = editor->body;
    size_t same = 0;
    while (same < plain.len && same < edited.len &&
           ((const char *)plain.bytes)[same] == ((const char *)edited.bytes)[same])
        same++;
    bool changed = same < plain.len || same < edited.len;
    if (editor->previews > 0) {
        /* The preview of a long body begins shortly before the first change. */
        size_t from = changed && same > PREVIEW_COLUMNS / 5 ? same - PREVIEW_COLUMNS / 5 : 0;
        editor->previews--;
        print_from("Id:", amqp_cstring_bytes(letter->id), 0);
        print_from("Before:", plain, from);
        print_from("After:", changed ? edited : amqp_cstring_bytes("(unchanged)"), from);
        putchar('\n');
    }
    if (changed) {
        dlq_pack_like(letter, &editor->body);
        review->new_body = editor->body;
    }
}

void dlq_edit(dlq_editor *editor, const rmqr_letter *letter, rmqr_review *review) {
    if (*letter->why)
        return;
    review->pass_over = dlq_editor_gave_up(editor) != NULL;
    if (review->pass_over)
        return;
    dlq_editor_release(editor);
    dlq_plain_body body = dlq_plain_body_of(letter);
    char *fault = body.problem ? NULL : run(editor, body.text);
    if (fault) {
        editor->failures_left--;
        editor->objection = cli_format("the --edit command %s", fault);
    }
    review->objection = fault ? editor->objection : body.problem;
    if (!review->objection)
        take_result(editor, letter, body.text, review);
    free(fault);
    free(body.unpacked);
}

const char *dlq_editor_gave_up(const dlq_editor *editor) {
    if (editor->hangs >= MOST_HANGS)
        return "keeps hanging";
    if (editor->command && editor->failures_left == 0)
        return "has failed on as many letters as --limit allows";
    return NULL;
}

void dlq_editor_release(dlq_editor *editor) {
    free(editor->objection);
    free(editor->body.bytes);
    editor->objection = NULL;
    editor->body = amqp_empty_bytes;
}
