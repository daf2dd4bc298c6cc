/* The properties of a copy: the original's, less what would misfire, plus ours, in one frame. */
#ifndef RMQR_MESSAGE_DRAFT_H
#define RMQR_MESSAGE_DRAFT_H

#include "message/headers.h"
#include "message/moment.h"
#include "message/non_finite.h"
#include "message/story.h"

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
    rmqr_content *mended; /* the original with its non-finite numbers as text, if it had any */
    char altered[RMQR_ALTERED_SIZE];
    char expiration[24];
    char failed_at[RMQR_MOMENT_SIZE], first_failed_at[RMQR_MOMENT_SIZE];
    rmqr_story story;
} rmqr_draft;

typedef enum {
    RMQR_DRAFT_WHOLE,   /* all of the producer's data is there */
    RMQR_DRAFT_TOO_BIG, /* unusable, unless it had to fit: x-omitted-headers then names the loss */
    RMQR_DRAFT_NO_MEMORY
} rmqr_draft_result;

/* What may go to make a copy fit. The last two are for copies that enter no retry queue. */
typedef enum {
    RMQR_SHED_DETAILS, /* our account of the failure */
    RMQR_SHED_OURS,    /* then all of our headers, and then the room for what the broker adds */
    RMQR_SHED_ANYTHING /* then the producer's headers that the broker would refuse even so */
} rmqr_shedding;

/*
 * Drafts a persistent, unsigned copy of `original` that has `ours` for our headers, in at most
 * `budget` encoded bytes. `delay_ms` becomes its expiration, unless 0.
 */
rmqr_draft_result rmqr_draft_write(rmqr_draft *draft, const amqp_basic_properties_t *original,
                                   const rmqr_headers *ours, int64_t delay_ms, size_t budget,
                                   rmqr_shedding shedding);

void rmqr_draft_release(rmqr_draft *draft);

#endif
