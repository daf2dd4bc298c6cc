/* What all the parts that serve one main queue share: its settings, its counters, its events. */
#ifndef RMQR_CORE_CONTEXT_H
#define RMQR_CORE_CONTEXT_H

#include "base/clock.h"
#include "base/random.h"
#include "config/config.h"
#include "message/signer.h"

#define RMQR_COUNTER_COUNT (RMQR_COUNT_KEY_HELD_MS + 1)

typedef struct rmqr_context {
    rmqr_config config;
    rmqr_random random;
    const char *failed_by; /* "host:pid" */
    rmqr_signer *signer;   /* NULL if copies are not signed */
    /* The time since 1970, on any thread. NULL unless the clock is simulated. */
    int64_t (*unix_ms)(const struct rmqr_context *context);
    _Atomic uint64_t counters[RMQR_COUNTER_COUNT];
    atomic_int spare_prefetch; /* deliveries that can wait in the outbox and slow no others */
    atomic_bool queue_full;    /* the outbox holds copies back, since a queue refuses them */
    _Atomic int64_t key_held_since_ms; /* for RMQR_COUNT_KEY_HELD_MS; 0 if no key is held */
    /* Takes an event that is about no message in particular. It must not block. */
    void (*notify)(struct rmqr_context *context, rmqr_event_type type, const char *text);
} rmqr_context;

static inline int64_t rmqr_context_unix_ms(const rmqr_context *context) {
    return context->unix_ms ? context->unix_ms(context) : rmqr_unix_ms();
}

static inline void rmqr_count(rmqr_context *context, rmqr_counter counter, int change) {
    atomic_fetch_add_explicit(&context->counters[counter], (uint64_t)change, memory_order_relaxed);
}

static inline void rmqr_gauge(rmqr_context *context, rmqr_counter counter, bool value) {
    atomic_store_explicit(&context->counters[counter], value, memory_order_relaxed);
}

#endif
