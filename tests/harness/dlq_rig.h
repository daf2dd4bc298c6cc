/* A cmocka fixture: a scene whose DLQ exists, and a scan of it that records what it reports. */
#ifndef HARNESS_DLQ_RIG_H
#define HARNESS_DLQ_RIG_H

#include "harness/scene.h"

typedef struct dlq_rig dlq_rig;

typedef struct {
    int number; /* the body as a number */
    rmqr_letter_outcome outcome;
    test_name id, queue, failure_class, reason, exchange, routing_key, target, why;
    int code, retry_count, replay_count;
    int64_t failed_at_ms;
} dlq_report;

enum { DLQ_DETAILED = 16, DLQ_MOST_REPORTS = 100000 };

struct dlq_rig {
    queue_type type;
    test_scene *scene;
    test_client *client;
    const char *queue, *dlq;

    rmqr_scan *scan;
    rmqr_error error;
    void (*on_letter)(dlq_rig *rig, const rmqr_letter *letter); /* after it is recorded */
    int count, ticks;
    int numbers[DLQ_MOST_REPORTS];
    dlq_report reports[DLQ_DETAILED]; /* the first ones */
};

/* Makes the DLQ anew, with these arguments. The fixture's quorum one is as the library makes it. */
void dlq_remake(dlq_rig *rig, queue_type type, amqp_table_t arguments);

/* Replaces the scan with a new one of the scene's options, and forgets the reports. */
rmqr_scan *dlq_scan(dlq_rig *rig);

/* Letters that failed in `queue`, with the bodies "<first>" on, padded with spaces to `size`. */
void dlq_fill(dlq_rig *rig, const char *queue, int first, int count, size_t size);

/* Checks that a run succeeded, with these totals. */
void dlq_check(dlq_rig *rig, rmqr_status status, uint64_t done, uint64_t skipped, uint64_t stuck);

/* Checks that a run failed with that status, and with the word in its text. */
void dlq_check_refused(dlq_rig *rig, rmqr_status status, rmqr_status expected, const char *word);

/* Checks that a new look at the DLQ finds `count` letters: first, first + step and so on. */
void dlq_check_order(dlq_rig *rig, int first, int step, int count);

/* Empties a queue, adding one to times[n] for each body n. Returns how many it took. */
int dlq_drain(dlq_rig *rig, const char *queue, int *times, int size);

/* For the list of tests. *state is a dlq_rig. */
int dlq_setup(void **state);
int dlq_teardown(void **state);
#define ONE_DLQ(test, type)                                                                        \
    {                                                                                              \
#test " " #type, test, dlq_setup, dlq_teardown, &(queue_type) { type }                     \
    }
#define EACH_DLQ(test) ONE_DLQ(test, QUEUE_CLASSIC), ONE_DLQ(test, QUEUE_QUORUM)

#endif
