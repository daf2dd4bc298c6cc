/* Threads, and the ways in which they wake each other. */
#ifndef RMQR_BASE_THREAD_H
#define RMQR_BASE_THREAD_H

#include "rmqretry.h"

#include <pthread.h>

/* librabbitmq recurses into nested headers, and one frame can nest them 26,000 deep. */
#define RMQR_IO_STACK ((size_t)64 << 20)

/* What handlers have with glibc. musl would give them 128 KiB. */
#define RMQR_HANDLER_STACK ((size_t)8 << 20)

/* Starts a thread that takes no asynchronous signals. Its stack has at least `stack_size` bytes. */
rmqr_status rmqr_thread_start(pthread_t *thread, size_t stack_size, void *(*run)(void *),
                              void *argument, rmqr_error *error);

/* A condition whose waits go by the monotonic clock. */
void rmqr_cond_init(pthread_cond_t *condition);
/* False once the deadline has passed. */
bool rmqr_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline_ms);

/* A wakeup_fd is a file descriptor that is readable from a send until it is cleared. */
rmqr_status rmqr_wakeup_open(int *wakeup_fd, rmqr_error *error);
/* Accepts -1. */
void rmqr_wakeup_close(int wakeup_fd);
/* Safe in a signal handler. */
void rmqr_wakeup_send(int wakeup_fd);
void rmqr_wakeup_clear(int wakeup_fd);
/* True if one was sent by the deadline. Does not clear it. */
bool rmqr_wakeup_wait(int wakeup_fd, int64_t deadline_ms);

#endif
