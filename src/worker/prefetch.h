/*
 * A prefetch that follows the work. A fast handler needs a deep one. Under a slow handler, a deep
 * one would keep messages from other workers and hold them past the broker's consumer timeout.
 */
#ifndef RMQR_WORKER_PREFETCH_H
#define RMQR_WORKER_PREFETCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int value;
    int threads;
    bool fixed;
    int64_t review_at_ms;
    /* Since the last review. */
    int64_t messages, bytes, handler_ns;
} rmqr_prefetch;

/* `chosen` is the user's, which never changes, or 0. */
rmqr_prefetch rmqr_prefetch_start(int threads, int chosen);

void rmqr_prefetch_note(rmqr_prefetch *prefetch, size_t body_size, int64_t handler_ns);

/* The prefetch to use now. */
int rmqr_prefetch_review(rmqr_prefetch *prefetch, int64_t now_ms);

#endif
