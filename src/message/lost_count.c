#include "message/lost_count.h"

#include "message/fingerprint.h"
#include "message/headers.h"

enum {
    WARN_EVERY_MS = 60000,
    /* A sample keeps its place this long after it is due, so that a backlog cannot hide it. */
    KEEP_SAMPLE_MS = 600000
};

bool rmqr_lost_count_note(rmqr_lost_count *watch, const rmqr_content *content, int64_t delay_ms,
                          int64_t now_ms) {
    if (watch->has_seen_a_count)
        return false;
    rmqr_headers headers;
    rmqr_headers_read(&headers, &content->properties);
    watch->has_seen_a_count = headers.values[RMQR_H_RETRY_COUNT].kind != 0;
    if (watch->has_seen_a_count)
        return false;

    uint64_t fingerprint = rmqr_fingerprint(content);
    size_t oldest = 0;
    for (size_t i = 0; i < RMQR_LOST_COUNT_SAMPLES; i++) {
        int64_t due_ms = watch->samples[i].due_ms;
        if (due_ms && watch->samples[i].fingerprint == fingerprint) {
            if (now_ms < due_ms || now_ms < watch->quiet_until_ms)
                return false;
            watch->quiet_until_ms = now_ms + WARN_EVERY_MS;
            return true;
        }
        if (due_ms < watch->samples[oldest].due_ms)
            oldest = i;
    }
    int64_t *due_ms = &watch->samples[oldest].due_ms;
    if (!*due_ms || now_ms > *due_ms + KEEP_SAMPLE_MS) {
        watch->samples[oldest].fingerprint = fingerprint;
        *due_ms = now_ms + delay_ms;
    }
    return false;
}
