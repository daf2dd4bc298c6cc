/* A scan as the user set it up, and one run of it. */
#ifndef RMQR_DLQ_SCAN_H
#define RMQR_DLQ_SCAN_H

#include "dlq/filter.h"
#include "dlq/reader.h"
#include "topology/topology.h"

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
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int wakeup_fd; /* rung when the caller takes the items */
    rmqr_list items;
    size_t bytes;
    rmqr_item *question; /* for the review callback; the caller's thread clears it to answer */
    uint64_t depth, examined;
    bool watching;
    bool closed;
} rmqr_reports;

/* A queue that a watched replay has sent to. */
typedef struct {
    char name[RMQR_NAME_SIZE];
    char dlq[RMQR_NAME_SIZE]; /* its own, if that is not the one being read; else "" */
    bool dlq_exists;
    uint32_t dead; /* the depth of that, before the first copy was sent */
} rmqr_canary_target;

typedef struct {
    char mark[17];         /* "" unless the replay watches */
    uint64_t watched;      /* letters that stayed away for a whole wait */
    int64_t wait_until_ms; /* 0 while there are letters to replay */
    bool checking;
    int64_t checked_at_ms, ask_at_ms;
    uint64_t newcomers; /* known to be none of ours */
    uint64_t returned;
    char reason[256]; /* of the first */
    rmqr_canary_target *targets;
    size_t target_count, targets_checked;
} rmqr_canary;

typedef struct {
    const rmqr_scan *scan;
    rmqr_scan_kind action;
    rmqr_reports outbox;
    rmqr_place *places; /* one for each queue; settled before its first item is handed over */
    size_t place_count;
    bool told_of_guess; /* the caller's thread's */

    /* The rest is the run's own thread's, until the outbox is closed. */
    bool told_of_lost_senders;
    rmqr_reader reader;
    rmqr_sender sender;
    rmqr_canary canary;
    const rmqr_place *place;
    uint64_t depth, vanished, unknown;
    rmqr_error error;
    bool stopped;
    int64_t began_unix_ms;
    int64_t next_turn_ns;
    int64_t resume_at_ms;
    bool told_of_colleague;
    rmqr_item *current; /* taken from the reader, and under review or waiting to be sent */
    bool reviewing;
    uint64_t examined;
    uint64_t done; /* with the copies in flight */
    rmqr_list settled;
    size_t settled_bytes;
    size_t outbox_bytes; /* when it was last seen */
} rmqr_run;

/* pump.c: the run's own thread. Here and below, `context` is the run. */
void *rmqr_pump(void *context);

/* For the event callback. It travels as an item with no content, whose `target` is the text. */
void rmqr_warn(rmqr_run *run, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Gives the item to the review callback. */
void rmqr_ask(rmqr_run *run, rmqr_item *item);
/* False if the review is not over after a short wait. */
bool rmqr_await_answer(rmqr_run *run);

/* True if every letter that was taken from the reader is acked or held. */
static inline bool rmqr_run_is_settled(const rmqr_run *run) {
    return !run->current && run->sender.unconfirmed == 0;
}

/* run.c: calls the event callback, so it is for the caller's thread. */
void rmqr_report_warning(const rmqr_options *options, const char *text);

/* canary.c */

void rmqr_canary_start(rmqr_run *run);
/* Before a copy is sent there. False if the run has failed. */
bool rmqr_canary_add_target(rmqr_run *run, const char *queue);
void rmqr_canary_tend(rmqr_run *run);
bool rmqr_canary_allows_more(const rmqr_run *run);
/* True until every letter that was replayed has been watched. */
bool rmqr_canary_is_busy(const rmqr_run *run);

/* act.c: what becomes of a letter. */

/* Deals with the current letter, or else the reader's next. False if there is none, or it must
 * wait. */
bool rmqr_act(rmqr_run *run);
void rmqr_act_on_confirm(void *context, rmqr_publication *copy, rmqr_confirm confirm);

#endif
