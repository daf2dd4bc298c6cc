#include "base/thread.h"

#include "base/clock.h"
#include "base/error.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

rmqr_status rmqr_thread_start(pthread_t *thread, size_t stack_size, void *(*run)(void *),
                              void *argument, rmqr_error *error) {
    /* A blocked fault would kill the process without running the host's crash reporter. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&blocked, faults[i]);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    size_t usual_size = 0;
    pthread_attr_getstacksize(&attributes, &usual_size);
    if (stack_size > usual_size)
        pthread_attr_setstacksize(&attributes, stack_size);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int failure = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return failure ? rmqr_error_system(error, "start a thread", failure) : RMQR_OK;
}

void rmqr_cond_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool rmqr_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline_ms) {
    struct timespec deadline = {deadline_ms / 1000, deadline_ms % 1000 * 1000000};
    return pthread_cond_timedwait(condition, lock, &deadline) != ETIMEDOUT;
}

rmqr_status rmqr_wakeup_open(int *wakeup_fd, rmqr_error *error) {
    *wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return *wakeup_fd < 0 ? rmqr_error_system(error, "open an eventfd", errno) : RMQR_OK;
}

void rmqr_wakeup_close(int wakeup_fd) {
    if (wakeup_fd >= 0)
        close(wakeup_fd);
}

void rmqr_wakeup_send(int wakeup_fd) {
    int saved = errno;
    (void)eventfd_write(wakeup_fd, 1);
    errno = saved;
}

void rmqr_wakeup_clear(int wakeup_fd) {
    eventfd_t rings = 0;
    (void)eventfd_read(wakeup_fd, &rings);
}

bool rmqr_wakeup_wait(int wakeup_fd, int64_t deadline_ms) {
    struct pollfd watch = {.fd = wakeup_fd, .events = POLLIN};
    while (poll(&watch, 1, rmqr_ms_until(deadline_ms)) <= 0)
        if (rmqr_now_ms() >= deadline_ms)
            return false;
    return true;
}
