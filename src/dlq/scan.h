/* A scan as the user set it up, and one run of it. */
#ifndef RMQR_DLQ_SCAN_H
#define RMQR_DLQ_SCAN_H

#include "dlq/filter.h"
#include "dlq/reader.h"
#include "dlq/sender.h"

struct rmqr_scan {
    rmqr_options options; /* whose `problem` also takes the scan's first bad value */
    char dlq[RMQR_NAME_SIZE];
    rmqr_filter *filters;
    rmqr_letter_callback callback;
    void *context;
    rmqr_progress_callback progress;
    void *progress_context;
    uint64_t limit;
    int64_t interval_ns; /* 0 for no rate */
    int max_replays;     /* 0 for no limit */
    char target[RMQR_NAME_SIZE];
    bool dry_run;
    bool force;

    atomic_bool stopping;
    rmqr_scan_totals totals; /* the caller's thread's */
};

/* With this much waiting for the callback, a run pauses. */
#define RMQR_MAX_UNREPORTED_BYTES ((size_t)1 << 20)

typedef enum { RMQR_LOOK, RMQR_REPLAY, RMQR_DELETE } rmqr_action;

/* What passes from a run's own thread, which does the I/O, to the caller's, which may block. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int wakeup_fd; /* rung when the caller takes the items */
    rmqr_list items;
    size_t bytes;
    uint64_t depth, examined;
    bool closed;
} rmqr_outbox;

typedef struct {
    const rmqr_scan *scan;
    rmqr_action action;
    rmqr_outbox outbox;

    /* The rest is the run's own thread's, until the outbox is closed. */
    rmqr_reader reader;
    rmqr_sender sender;
    rmqr_error error;
    bool stopped;
    int64_t began_unix_ms;
    int64_t next_turn_ns;
    uint64_t examined;
    uint64_t done; /* with the copies in flight */
    rmqr_list settled;
    size_t settled_bytes;
    size_t outbox_bytes; /* when it was last seen */
} rmqr_run;

/* pump.c: the run's own thread. Here and below, `context` is the run. */
void *rmqr_pump(void *context);

/* act.c: what becomes of a letter. */

/* Deals with the reader's next letter. False if there is none, or it must wait. */
bool rmqr_act(rmqr_run *run);
void rmqr_act_on_confirm(void *context, rmqr_publication *copy, rmqr_confirm confirm);

#endif
