/*
 * What became of each numbered message. It is a file that every process maps, so a write outlives
 * a SIGKILL. The verdict rests on the publisher's confirms, the handlers' own marks and the DLQ's
 * content, and on nothing that a consumer's library reports.
 */
#ifndef CHAOS_LEDGER_H
#define CHAOS_LEDGER_H

#include "chaos/pace.h"
#include "support/name.h"
#include "support/table.h"

#include <stdatomic.h>

enum { MOST_FLAKY_FAILURES = 3 };

/* A message's key is the remainder of its number by this. */
enum { LEDGER_KEYS = 50 };

/* A mended message is poison on its first run only, and the operator replays it. */
typedef enum { GOOD, FLAKY, MENDED, POISON, CRASHING, KINDS } message_kind;

typedef struct {
    uint8_t kind;
    uint8_t failures; /* of a flaky one, before it succeeds */
    uint8_t work_ms;
    atomic_bool confirmed;
    atomic_short runs, successes, dead_letters;
    atomic_short emitting_successes, follow_ups; /* that have arrived */
    atomic_int first_success;                    /* its place among all successes, from 1 */
} ledger_entry;

typedef struct {
    test_name queue, follow_up_queue;
    chaos_pace pace;
    int capacity;
    atomic_bool publishing;
    atomic_int sent, confirmed;
    atomic_int seen; /* messages that have reached a handler */
    atomic_int runs, successes, failures, crashes;
    atomic_int replays_begun;
    int dead_follow_ups;  /* they found no route, and wait in the DLQ for a replay */
    int replayed_unasked; /* dead letters that no filter selected, and that bear a replay's mark */
    atomic_int alarms_heard; /* by workers: proof of a fault, and no part of the verdict */
    _Atomic int64_t last_run_ms, longest_pause_ms; /* between two runs of any handlers */
    ledger_entry entries[];
} chaos_ledger;

/* The seed decides each message's kind. */
chaos_ledger *ledger_create(const char *path, const char *queue, unsigned seed,
                            const chaos_pace *pace, int capacity);

/* For a child process, which also ties its life to its parent's and its stderr to PATH.log. */
chaos_ledger *ledger_join(const char *path);

/* The number in a body. Fails the process unless that message was sent. */
int ledger_number(const chaos_ledger *ledger, amqp_bytes_t body);

typedef enum { WORK_DONE, WORK_FAILED, WORK_POISONED, WORK_NEEDS_MENDING } work_result;

/* Every consumer's handler. It aborts on a crashing message. */
work_result ledger_work(chaos_ledger *ledger, amqp_bytes_t body);
/* The same, for a consumer that emits the body as a follow-up. */
work_result ledger_work_and_emit(chaos_ledger *ledger, amqp_bytes_t body);

typedef struct {
    int owed[KINDS];
    int lost;         /* confirmed, and neither handled nor in the DLQ */
    int wrongly_dead; /* in the DLQ at the end, though it is good, flaky or mended */
    int follow_ups_owed, follow_ups_lost;
    int follow_ups_unearned; /* of a message that never succeeded */
    int extra_successes, extra_dead_letters;
    int out_of_order; /* first succeeded after a later message of its key had, and with no replay */
} ledger_verdict;

ledger_verdict ledger_judge(const chaos_ledger *ledger);

/* Prints the verdict, and up to `examples` of the messages that it holds against the consumer. */
void ledger_print(const chaos_ledger *ledger, int examples);

#endif
