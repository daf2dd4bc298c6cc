#include "core/outbox_trials.h"

#include "message/fingerprint.h"

/* Up to this size, bodies are of one class. Above it, each doubling is another. */
#define SMALL_BODY 65536

/* Two kinds with one hash only share a trial. */
static uint64_t kind_of(const rmqr_content *content) {
    uint64_t size_class = SMALL_BODY;
    while (size_class < content->body.len)
        size_class *= 2;
    rmqr_content kind = {.body = content->exchange,
                         .properties.user_id = content->properties.user_id};
    return rmqr_fingerprint(&kind) + size_class;
}

/* `trials->count` if it is not there. */
static size_t place_of(const rmqr_trials *trials, const rmqr_content *content) {
    uint64_t kind = kind_of(content);
    size_t place = 0;
    while (place < trials->count && trials->tried[place] != kind)
        place++;
    return place;
}

static bool needs_trial(const rmqr_trials *trials, const rmqr_content *content) {
    return content && trials->count < RMQR_MAX_KINDS && place_of(trials, content) == trials->count;
}

bool rmqr_trials_delay(const rmqr_trials *trials, const rmqr_content *content, int64_t now_ms) {
    return now_ms < trials->sent_at_ms + trials->patience_ms &&
           (trials->running || needs_trial(trials, content));
}

void rmqr_trials_sent(rmqr_trials *trials, const rmqr_content *content, int64_t now_ms) {
    trials->sent_at_ms = now_ms;
    trials->running = needs_trial(trials, content);
    if (trials->running)
        trials->tried[trials->count++] = kind_of(content);
}

void rmqr_trials_failed(rmqr_trials *trials, const rmqr_content *content) {
    size_t place = place_of(trials, content);
    if (place < trials->count)
        trials->tried[place] = trials->tried[--trials->count];
}
