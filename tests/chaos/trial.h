/* One consumer's trial: a queue with its ledger, publisher and operator, from start to end. */
#ifndef CHAOS_TRIAL_H
#define CHAOS_TRIAL_H

#include "chaos/ledger.h"
#include "chaos/service.h"

enum { MOST_NODES = 3 };

typedef struct {
    const char *folder; /* holds the programs, and takes the ledgers and logs */
    unsigned seed;
    const chaos_pace *pace;
    int messages; /* the least for a trial of workers */
    int nodes;
} trial_site;

typedef struct {
    const trial_site *site;
    test_name ledger_path;
    chaos_ledger *ledger;
    chaos_service *publisher;
    chaos_service *replayer; /* NULL if the pace has no mended messages */
    int64_t started_ms;
} chaos_trial;

/* Starts to publish. Until the queue exists nothing is confirmed, and so nothing is owed. */
chaos_trial trial_begin(const trial_site *site, const char *queue, const chaos_pace *pace);

/* Starts the site's program of that name on this ledger. A NULL ends the URLs early. */
chaos_service *trial_start(const chaos_trial *trial, const char *program,
                           const char *const urls[MOST_NODES]);

/* True once the counter has risen by `rise` from `from`; false if PATIENCE_MS pass first. */
bool await_rise(const atomic_int *counter, int from, int rise);

/* Lets messages flow, and is true at a moment when some are being handled and more are waiting. */
bool trial_await_traffic(const chaos_trial *trial);

/* Stops publishing, lets the queues empty, and enters the DLQ in the ledger. False if they do not.
 */
bool trial_drain(chaos_trial *trial);

#endif
