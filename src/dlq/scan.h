/* A scan as the user set it up, and one run of it. */
#ifndef RMQR_DLQ_SCAN_H
#define RMQR_DLQ_SCAN_H

#include "dlq/filter.h"
#include "dlq/reader.h"

#define RMQR_MAX_NOTE 500

struct rmqr_scan {
    rmqr_options options; /* whose `problem` also takes the scan's first bad value */
    char dlq[RMQR_NAME_SIZE];
    rmqr_filter *filters;
    rmqr_letter_callback callback;
    void *context;
    rmqr_review_callback review;
    void *review_context;
    rmqr_progress_callback progress;
    void *progress_context;
    uint64_t limit;
    int64_t interval_ns; /* 0 for no rate */
    int max_replays;     /* 0 for no limit */
    char target[RMQR_NAME_SIZE];
    bool dry_run;
    bool force;
    int64_t delivery_limit; /* or RMQR_UNSET */
    uint64_t canary;        /* 0 for none */
    int64_t canary_wait_ms;
    char note[RMQR_MAX_NOTE + 1];
    rmqr_names dropped_headers;
    rmqr_names retry_queues; /* read in place of the DLQ, if there are any */

    atomic_bool stopping;
    rmqr_scan_totals totals; /* the caller's thread's */
};

/* With this much waiting for the callback, a run pauses. */
#define RMQR_MAX_UNREPORTED_BYTES ((size_t)1 << 20)

typedef enum { RMQR_LOOK, RMQR_REPLAY, RMQR_DELETE } rmqr_scan_kind;

/* What passes from a run's own thread, which does the I/O, to the caller's, which may block. */
typedef struct {
    pthread_mutex_t lock; /* also for an item's `under_review` */
    pthread_cond_t changed;
    int wakeup_fd; /* rung when the caller takes the items */
    rmqr_list items;
    size_t bytes;
    uint64_t depth, examined;
    bool watching;
    bool closed;
} rmqr_reports;

typedef struct {
    char mark[17];         /* "" unless the replay watches */
    uint64_t watched;      /* letters that stayed away for a whole wait */
    int64_t wait_until_ms; /* 0 while there are letters to replay */
    bool checking;
    int64_t checked_at_ms, ask_at_ms;
    uint64_t newcomers; /* known to be none of ours */
    uint64_t returned;
    char reason[256]; /* of the first */
    struct rmqr_canary_target *targets;
    size_t target_count, targets_checked;
} rmqr_canary;

typedef struct {
    const rmqr_scan *scan;
    rmqr_scan_kind action;
    rmqr_reports outbox;
    bool told_of_guess; /* the caller's thread's */

    /* The rest is the run's own thread's, until the outbox is closed. */
    rmqr_options options; /* the scan's, but their warnings go to the outbox */
    rmqr_reader reader;
    rmqr_sender sender;
    rmqr_canary canary;
    uint64_t depth, examined, vanished, unknown;
    uint64_t done; /* with the copies in flight */
    rmqr_error error;
    bool stopped;
    int64_t began_unix_ms;
    int64_t next_turn_ns;
    int64_t resume_at_ms;
    rmqr_item *current;   /* taken from the reader, and under review or waiting to be sent */
    rmqr_reading reading; /* of that, unless the run only looks */
    bool reviewing;
    rmqr_list settled;
    size_t settled_bytes;
    size_t outbox_bytes; /* when it was last seen */

    const rmqr_place *place; /* the one being read */
    size_t place_count;
    rmqr_place places[]; /* each is settled before its first item is handed over */
} rmqr_run;

/* True if every letter that was taken from the reader is acked or held. */
static inline bool rmqr_run_is_settled(const rmqr_run *run) {
    return !run->current && rmqr_pipeline_idle(&run->sender.pipeline);
}

/* run.c: the caller's thread, and the way there. */

/* Reads the item's letter, with what is planned for it. */
void rmqr_item_read(const rmqr_item *item, rmqr_reading *reading);
/* Moves what is settled to the outbox. */
void rmqr_hand_over(rmqr_run *run, bool last);
/* For the current item. False if its review is not over after a short wait. */
bool rmqr_await_review(rmqr_run *run);

/* pump.c: the run's own thread. Here and below, `context` is the run. */
void *rmqr_pump(void *context);

/* act.c: what becomes of a letter. */

/* Deals with the current letter, or else the reader's next. False if none can be dealt with yet. */
bool rmqr_act(rmqr_run *run);
void rmqr_act_on_confirm(void *context, rmqr_publication *copy, rmqr_confirm confirm);

/* canary.c */

void rmqr_canary_start(rmqr_run *run);
/* Before a copy is sent there. False if the run has failed. */
bool rmqr_canary_add_target(rmqr_run *run, const rmqr_target *queue);
void rmqr_canary_tend(rmqr_run *run);
bool rmqr_canary_allows_more(const rmqr_run *run);
/* True until every letter that was replayed has been watched. */
bool rmqr_canary_is_busy(const rmqr_run *run);

#endif
