#include "worker/prefetch.h"

#include "base/clock.h"

#define MOST_MESSAGES 256
#define MOST_BYTES ((int64_t)64 << 20)
#define MOST_WORK_NS ((int64_t)1000000000)
#define REVIEW_MS 1000

rmqr_prefetch rmqr_prefetch_start(int threads, int chosen) {
    return (rmqr_prefetch){.value = chosen ? chosen : 4 * threads, threads, chosen > 0};
}

void rmqr_prefetch_note(rmqr_prefetch *prefetch, size_t body_size, int64_t handler_ns) {
    if (prefetch->fixed)
        return;
    prefetch->messages++;
    prefetch->bytes += (int64_t)body_size;
    prefetch->handler_ns += handler_ns;
}

int rmqr_prefetch_review(rmqr_prefetch *prefetch, int64_t now_ms) {
    int64_t least = (int64_t)2 * prefetch->threads;
    if (prefetch->messages < least || now_ms < prefetch->review_at_ms)
        return prefetch->value;
    int64_t by_time =
        prefetch->threads * MOST_WORK_NS / (prefetch->handler_ns / prefetch->messages + 1);
    int64_t by_size = MOST_BYTES / (prefetch->bytes / prefetch->messages + 1);
    int wanted = (int)rmqr_max(least, rmqr_min(MOST_MESSAGES, rmqr_min(by_time, by_size)));
    /* A change costs a new consumer, so small ones are not made. */
    if (wanted >= 2 * prefetch->value || 2 * wanted <= prefetch->value)
        prefetch->value = wanted;
    prefetch->messages = prefetch->bytes = prefetch->handler_ns = 0;
    prefetch->review_at_ms = now_ms + REVIEW_MS;
    return prefetch->value;
}
