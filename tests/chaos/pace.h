/* What sets the soak apart from the chaos run. */
#ifndef CHAOS_PACE_H
#define CHAOS_PACE_H

#include <stdbool.h>

typedef struct {
    int burst, burst_every_ms, most_backlog; /* the publisher's */
    int flaky_per_mille, poison_per_mille, mended_per_mille;
    int replay_every_ms; /* the pause between the operator's replays */
    int crash_every;     /* 0 for never */
    int most_work_ms;
    int messages_between_faults;
    bool cluster_faults; /* partitions, frozen nodes and lost disks too */
    /* The consumers' timers; 0 leaves the library's default. */
    int heartbeat_s, network_timeout_ms, stop_timeout_ms;
    int notice_limit_ms; /* for a consumer to give up a silent connection */
    int faults_limit_ms, drain_limit_ms;
} chaos_pace;

/* NULL unless the name is "chaos" or "soak". */
const chaos_pace *pace_named(const char *name);

#endif
