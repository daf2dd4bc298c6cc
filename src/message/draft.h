/* The properties of a copy: the original's, less what would misfire, plus ours, in one frame. */
#ifndef RMQR_MESSAGE_DRAFT_H
#define RMQR_MESSAGE_DRAFT_H

#include "message/headers.h"

/*
 * Room for what the broker adds, since it will deliver a frame that ordinary clients cannot read:
 * x-death and its companions after a lane, and a delivery count in any quorum queue.
 */
#define RMQR_LANE_MARGIN 2560
#define RMQR_QUEUE_MARGIN 64

/* Start it zeroed and reuse it. `properties` points into it, the original and our values. */
typedef struct {
    amqp_basic_properties_t properties;
    amqp_table_entry_t *entries;
    size_t capacity;
    char omitted[256];
    char expiration[24];
    char failed_at[32];
} rmqr_draft;

typedef enum {
    RMQR_DRAFT_WHOLE,   /* all of the producer's data is there */
    RMQR_DRAFT_TOO_BIG, /* unusable, unless `may_omit`: then x-omitted-headers names the loss */
    RMQR_DRAFT_NO_MEMORY
} rmqr_draft_result;

/*
 * Drafts a persistent copy of `original` that has `ours` for our headers, in at most `budget`
 * encoded bytes. `delay_ms` becomes its expiration, unless 0.
 */
rmqr_draft_result rmqr_draft_write(rmqr_draft *draft, const amqp_basic_properties_t *original,
                                   const rmqr_headers *ours, int64_t delay_ms, size_t budget,
                                   bool may_omit);

void rmqr_draft_release(rmqr_draft *draft);

#endif
