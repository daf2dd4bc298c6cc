/* What waits for the event thread. */
#ifndef RMQR_RUNTIME_NOTICES_H
#define RMQR_RUNTIME_NOTICES_H

#include "core/report.h"

#include <pthread.h>

enum { RMQR_MAX_NOTICES = 128 };

/* Under the publishing lock. */
typedef struct {
    pthread_t thread;
    pthread_cond_t work;
    bool running, busy, closing;
    rmqr_list messages; /* that go back to their owners once the program has heard of them */
    size_t first, count, dropped;
    struct rmqr_notice {
        rmqr_context *context;
        rmqr_event_type type;
        char text[RMQR_EVENT_TEXT_SIZE];
    } notices[RMQR_MAX_NOTICES];
} rmqr_events;

#endif
