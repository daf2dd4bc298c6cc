/* The test kit: a driver of the core that has lists for queues, and a number for a clock. */
#ifndef RMQR_KIT_KIT_H
#define RMQR_KIT_KIT_H

#include "core/core.h"
#include "core/outbox.h"

#include <pthread.h>

/* 1 January 2000, so that the times in headers are the same in every run. */
#define RMQR_KIT_EPOCH_MS INT64_C(946684800000)

typedef struct rmqr_kit_entry {
    rmqr_kit_result result;
    struct rmqr_kit_entry *next;
    rmqr_message *delivery, *copy;
    rmqr_message **follow_ups;
    char reason[RMQR_MAX_REASON + 1];
} rmqr_kit_entry;

struct rmqr_kit {
    rmqr_core core; /* first, so that a core is its kit */
    _Atomic int64_t now_ms;
    pthread_mutex_t lock; /* a kept message may be finished on any thread */
    bool out_of_memory;

    rmqr_context context;
    rmqr_signer signer;
    rmqr_inbox inbox;
    rmqr_outbox outbox;
    rmqr_confirms confirms;
    rmqr_list queued;    /* messages, by the time of their delivery, which is in `started_ms` */
    rmqr_message *again; /* its immediate retry is next */

    rmqr_kit_entry *first, *last;
    rmqr_kit_entry *read; /* the last that the user has seen */
};

/* queues.c. These note a failure in `out_of_memory`. */
extern const rmqr_outbox_driver rmqr_kit_outbox_driver;
void rmqr_kit_enqueue(rmqr_kit *kit, const rmqr_content *parts, int64_t delay_ms);
void rmqr_kit_deliver_due(rmqr_kit *kit);
/* Publishes and confirms the message's copy or follow-ups, and records that as its result. */
void rmqr_kit_copy(rmqr_kit *kit, rmqr_message *message);

/* results.c */
rmqr_kit_entry *rmqr_kit_record(rmqr_kit *kit, const rmqr_message *message, rmqr_outcome outcome);
/* Each adds to the last result. */
void rmqr_kit_record_copy(rmqr_kit *kit, const rmqr_content *parts);
void rmqr_kit_record_follow_up(rmqr_kit *kit, const rmqr_content *parts);
void rmqr_kit_free_results(rmqr_kit *kit);

#endif
