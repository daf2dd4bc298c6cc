/*
 * Every hold has an end time, or shows in the state. This is judged from outside: a queue whose
 * worker holds a message that it has not run, has a free thread, and says "consuming", must start a
 * handler before long.
 */
#include "simulator/process.h"

#include <inttypes.h>

#define WATCH_MS 500

/* The longest end time that the core may set: this, and a few of the longest runs. */
#define LONGEST_HOLD_MS (35 * SECOND)
#define RUNS_OF_HOLD 4

static bool is_held(const engine *on) {
    const connection *consuming = on->process->consuming;
    return consuming && !consuming->down.broken && handlers_have_free_thread(on) &&
           broker_holds_unstarted(&consuming->channels[1 + on->service->index]);
}

void holds_watch(void *argument) {
    process *self = argument;
    if (self->ended)
        return;
    for (int i = 0; i < world.service_count; i++) {
        engine *on = self->engines[i];
        if (!is_held(on) || process_state(self, on->service) != RMQR_STATE_CONSUMING)
            on->excused_at_ms = world.now_ms;
        int64_t held_ms = world.now_ms - on->excused_at_ms;
        require(held_ms <= LONGEST_HOLD_MS + RUNS_OF_HOLD * self->longest_run_ms,
                "worker %d has held messages of '%s' for %" PRId64
                " s with a thread free, and its state is 'consuming'",
                self->index, on->service->queues->name, held_ms / SECOND);
    }
    after(WATCH_MS, holds_watch, self);
}
