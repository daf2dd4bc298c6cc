#include "cli/run/handler.h"

#include "cli/flags/values.h"
#include "cli/output/output.h"
#include "cli/run/check.h"
#include "cli/run/log.h"
#include "cli/run/reason.h"
#include "cli/run/spawn.h"
#include "cli/run/variables.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

/* Codes as timeout(1) and shells give them. */
enum { CODE_TIMEOUT = 124, CODE_NOT_LOADED = 127, CODE_SIGNAL = 128 };
enum { FIRST_PAUSE_US = 25 };
/* How long a killed program may take to go. One that is stuck in the kernel outlives SIGKILL. */
enum { KILL_MS = 5000 };
enum { LINE_SIZE = 4096, TICK_MS = 100, RESTART_MS = 500, COMPLAIN_EVERY = 60000 / RESTART_MS };

/* One run of the program. */
typedef struct {
    run_queue *queue;
    rmqr_message *message;
    run_child child;
    char line[LINE_SIZE]; /* a longer one is logged in pieces */
    size_t length;
    bool continued;
    run_reason reason; /* is given the start of each line */
    bool timed_out;
    int status;
} attempt;

static void flush_line(attempt *run, bool ended) {
    while (ended && run->length > 0 && strchr(" \t\r", run->line[run->length - 1]))
        run->length--;
    run->line[run->length] = '\0';
    if (run->length > 0)
        run_log_about(run->queue->args, run->queue->name, run->message, "stderr", "%s", run->line);
    if (run->length > 0 && !run->continued)
        run_reason_add(&run->reason, run->line);
    run->length = 0;
    run->continued = !ended;
}

/* Returns how much it read: 0 at the end. */
static size_t read_errors(attempt *run) {
    char chunk[LINE_SIZE];
    ssize_t length = read(run->child.errors, chunk, sizeof chunk);
    for (ssize_t i = 0; i < length; i++) {
        /* A piece ends before a character, not within one. */
        bool mid_character = (chunk[i] & 0xc0) == 0x80;
        if (chunk[i] == '\n' || run->length >= LINE_SIZE - (mid_character ? 1 : 4))
            flush_line(run, chunk[i] == '\n');
        if (chunk[i] != '\n')
            run->line[run->length++] = (char)(chunk[i] ? chunk[i] : ' ');
    }
    return length > 0 ? (size_t)length : 0;
}

/* Not to the pipe's end: a process that the program left behind may hold it open for ever. */
static void read_remaining_errors(attempt *run) {
    int unread = 0;
    ioctl(run->child.errors, FIONREAD, &unread);
    for (size_t length = 1; unread > 0 && length > 0; unread -= (int)length)
        length = read_errors(run);
    flush_line(run, true);
    close(run->child.errors);
}

static void await_exit(attempt *run) {
    pid_t pid = run->child.pid;
    int64_t started_ms = cli_now_ms();
    int64_t timeout_ms = cli_integer(run->queue->args, "timeout", INT64_MAX);
    struct pollfd errors = {.fd = run->child.errors, .events = POLLIN};
    int64_t pause_us = (int64_t)TICK_MS * 1000;
    while (waitpid(pid, &run->status, WNOHANG) == 0) {
        int64_t left_ms = timeout_ms - (cli_now_ms() - started_ms);
        run->timed_out = left_ms < 0;
        if (run->timed_out || run->queue->abandoned) {
            kill(-pid, SIGKILL);
            waitpid(pid, &run->status, 0);
            break;
        }
        int64_t wait_us = left_ms < pause_us / 1000 ? (left_ms + 1) * 1000 : pause_us;
        if (ppoll(&errors, 1, &(struct timespec){.tv_nsec = (long)wait_us * 1000}, NULL) <= 0) {
            pause_us *= pause_us < TICK_MS * 1000 / 2 ? 2 : 1;
        } else if (read_errors(run) == 0) {
            /* The end of stderr is nearly always the start of the program's exit. */
            errors.fd = -1;
            pause_us = FIRST_PAUSE_US;
        }
    }
    read_remaining_errors(run);
}

/* An interpreter or the dynamic loader can start, and only then find that the program cannot. */
static bool has_really_run(const attempt *run, run_problem *problem) {
    const char *name = run->queue->args->program[0];
    int code = WIFEXITED(run->status) ? WEXITSTATUS(run->status) : 0;
    if (code == 0 || code == EX_DATAERR)
        return true;
    const char *complaint = strstr(run->reason.last, ": error while loading shared libraries");
    if (code == CODE_NOT_LOADED && complaint == run->reason.last + strlen(name) &&
        strncmp(run->reason.last, name, strlen(name)) == 0) {
        snprintf(problem->text, sizeof problem->text, "%.1000s", run->reason.last);
        return false;
    }
    return run_can_start(name, problem);
}

/* False if the program could not be started. */
static bool run_once(attempt *run, run_problem *problem) {
    run_queue *queue = run->queue;
    const char *name = queue->args->program[0];
    /* Counted before the flag is read, so that run_handler_abandon misses no program. */
    queue->running++;
    queue->started_ms = cli_now_ms();
    run_variables variables = run_variables_new(queue->name, run->message);
    int failure = queue->abandoned ? -1
                                   : run_spawn(&run->child, queue->args->program, variables.list,
                                               rmqr_message_body(run->message), false);
    run_variables_free(&variables);
    if (!failure)
        await_exit(run);
    queue->running--;
    while (queue->abandoned)
        pause();
    if (failure && run_can_start(name, problem))
        snprintf(problem->text, sizeof problem->text, "'%s': %s%s", name, strerror(failure),
                 failure == ENOENT || failure == ENOEXEC ? ": was it built for another system?"
                                                         : "");
    return !failure && has_really_run(run, problem);
}

static int conclude(attempt *run) {
    const cli_args *args = run->queue->args;
    int code = WIFEXITED(run->status) ? WEXITSTATUS(run->status) : 0;
    const char *reason = run_reason_finish(&run->reason, code);
    const char *separator = *reason ? ": " : "";
    if (run->timed_out)
        return rmqr_fail(run->message, CODE_TIMEOUT, "timed out after %s%s%s",
                         cli_format_duration(cli_integer(args, "timeout", 0)).text, separator,
                         reason);
    if (WIFSIGNALED(run->status))
        return rmqr_fail(run->message, CODE_SIGNAL + WTERMSIG(run->status),
                         "killed by signal %d (%s)%s%s", WTERMSIG(run->status),
                         strsignal(WTERMSIG(run->status)), separator, reason);
    if (code != 0)
        return *reason ? rmqr_fail(run->message, code, "%s", reason)
                       : rmqr_fail(run->message, code, "exit code %d", code);
    if (!cli_has(args, "quiet"))
        run_log_about(args, run->queue->name, run->message, "succeeded", "on attempt %d",
                      rmqr_message_attempt(run->message));
    return 0;
}

/*
 * A program that cannot be started is no fault of the message, so the message waits for it. To exit
 * instead would, under a supervisor that restarts us, make the message look like a cause of
 * crashes.
 */
static int handle(rmqr_message *message, void *context) {
    run_queue *queue = context;
    attempt run = {.queue = queue, .message = message};
    run_problem problem;
    if (run_once(&run, &problem))
        return conclude(&run);
    queue->waiting++;
    uint64_t tries = 0;
    do {
        if (tries++ % COMPLAIN_EVERY == 0)
            run_log_about(queue->args, queue->name, message, "cannot_start",
                          "messages wait until the program can be started: %s", problem.text);
        poll(NULL, 0, RESTART_MS);
        run = (attempt){.queue = queue, .message = message};
    } while (!run_once(&run, &problem));
    queue->waiting--;
    return conclude(&run);
}

/*
 * The library does not know of --timeout, and takes a slow program for one that hangs. A handler
 * can still outlast the timeout, if its program cannot be killed or the log takes no more lines.
 */
static bool is_only_slow(const run_queue *queue) {
    const cli_args *args = queue->args;
    return queue->running > 0 && cli_has(args, "timeout") &&
           cli_now_ms() - queue->started_ms < cli_integer(args, "timeout", 0) + KILL_MS;
}

rmqr_state run_queue_state(const run_queue *queue, const rmqr_worker *worker) {
    rmqr_state state = rmqr_worker_state(worker, queue->name);
    if (state != RMQR_STATE_STOPPING && queue->waiting > 0 && queue->running == 0)
        return RMQR_STATE_STALLED;
    return state == RMQR_STATE_STALLED && is_only_slow(queue) ? RMQR_STATE_CONSUMING : state;
}

static void log_event(const rmqr_event *event, void *context) {
    const run_queue *queue = context;
    if (event->type != RMQR_EVENT_STALLED || !is_only_slow(queue))
        run_log_event(queue->args, *event);
}

void run_handler_install(run_queue *queue, rmqr_options *options) {
    rmqr_options_set_handler(options, handle, queue);
    rmqr_options_set_event_callback(options, log_event, queue);
    rmqr_options_set_label(options, "handler_timeout_ms", "--timeout");
    bool has_rule = false;
    const char *rule = NULL;
    for (size_t i = 0; (rule = cli_text_at(queue->args, "on-exit", i)); i++)
        has_rule |= strtol(rule, NULL, 10) == EX_DATAERR;
    if (!has_rule)
        rmqr_options_add_poison_code(options, EX_DATAERR);
}

void run_handler_abandon(run_queue *queues) {
    for (run_queue *queue = queues; queue->name; queue++)
        queue->abandoned = true;
    int64_t deadline_ms = cli_now_ms() + KILL_MS;
    for (const run_queue *queue = queues; queue->name; queue++)
        while (queue->running > 0 && cli_now_ms() < deadline_ms)
            poll(NULL, 0, TICK_MS);
}
