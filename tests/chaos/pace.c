#include "chaos/pace.h"

#include <string.h>

/* Slow handlers and short timers, so that many faults fit into a few minutes. */
static const chaos_pace chaos = {.burst = 500,
                                 .burst_every_ms = 600,
                                 .most_backlog = 3000,
                                 .flaky_per_mille = 150,
                                 .poison_per_mille = 20,
                                 .mended_per_mille = 20,
                                 .replay_every_ms = 2000,
                                 .crash_every = 10000,
                                 .most_work_ms = 6,
                                 .messages_between_faults = 100,
                                 .heartbeat_s = 2,
                                 .network_timeout_ms = 5000,
                                 .stop_timeout_ms = 5000,
                                 .notice_limit_ms = 30000,
                                 .faults_limit_ms = 900000,
                                 .drain_limit_ms = 240000};

/* As fast as the broker goes, and with every timer at its default. */
static const chaos_pace soak = {.burst = 2000,
                                .most_backlog = 20000,
                                .flaky_per_mille = 40,
                                .poison_per_mille = 2,
                                .mended_per_mille = 4,
                                .replay_every_ms = 15000,
                                .crash_every = 250000,
                                .messages_between_faults = 50000,
                                .cluster_faults = true,
                                .notice_limit_ms = 120000,
                                .faults_limit_ms = 6 * 3600000,
                                .drain_limit_ms = 900000};

const chaos_pace *pace_named(const char *name) {
    return strcmp(name, "chaos") == 0 ? &chaos : strcmp(name, "soak") == 0 ? &soak : NULL;
}
