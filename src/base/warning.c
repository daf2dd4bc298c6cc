#include "base/warning.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* What becomes of a message is routine if the handler's result or the producer decided it. */
static bool is_routine(const rmqr_event *event) {
    const char *class = event->failure_class;
    if (class)
        return strcmp(class, "poison") == 0 || strcmp(class, "exhausted") == 0 ||
               strcmp(class, "expired") == 0;
    if (event->message)
        return event->type != RMQR_EVENT_DELAY_CAPPED;
    return event->type == RMQR_EVENT_CONSUMING;
}

/*
 * Once stderr has been closed, its number goes to the next socket that is opened, and a line would
 * corrupt that connection. Ours and librabbitmq's are close-on-exec, which a real stderr is not.
 */
static bool has_stderr(struct stat *kind) {
    return fcntl(STDERR_FILENO, F_GETFD) == 0 && fstat(STDERR_FILENO, kind) == 0;
}

/*
 * O_NONBLOCK on stderr itself would apply to every process that shares it, so a pipe or terminal is
 * opened anew. Where that is not allowed, a poll comes close.
 */
static ssize_t write_without_waiting(const struct stat *kind, const char *line, size_t length) {
    if (S_ISSOCK(kind->st_mode))
        return send(STDERR_FILENO, line, length, MSG_DONTWAIT);
    int own = -1;
    if (!S_ISREG(kind->st_mode))
        own = open("/proc/self/fd/2", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct pollfd target = {.fd = own >= 0 ? own : STDERR_FILENO, .events = POLLOUT};
    ssize_t written = poll(&target, 1, 0) > 0 ? write(target.fd, line, length) : 0;
    if (own >= 0)
        close(own);
    return written;
}

/* A pipe with no reader, or a file at its size limit, raises a signal that ends the process. */
static void write_without_signals(const struct stat *kind, const char *line, size_t length) {
    sigset_t raised;
    sigset_t previous;
    sigemptyset(&raised);
    sigaddset(&raised, SIGPIPE);
    sigaddset(&raised, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &raised, &previous);
    if (write_without_waiting(kind, line, length) < 0 && (errno == EPIPE || errno == EFBIG))
        (void)sigtimedwait(&raised, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

void rmqr_print_warning(const rmqr_event *event, void *context) {
    (void)context;
    struct stat kind;
    if (is_routine(event) || !has_stderr(&kind))
        return;
    /* A pipe takes this much whole or not at all. */
    char line[PIPE_BUF];
    if (event->queue && *event->queue)
        rmqr_text_format(line, sizeof line, "rmqretry: %s [%s] %s", event->name, event->queue,
                         event->text);
    else
        rmqr_text_format(line, sizeof line, "rmqretry: %s %s", event->name, event->text);
    size_t length = strlen(line);
    line[length] = '\n';
    write_without_signals(&kind, line, length + 1);
}
