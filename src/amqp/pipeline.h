/* Publishing with many confirms outstanding, on one channel of a link, without ever blocking. */
#ifndef RMQR_AMQP_PIPELINE_H
#define RMQR_AMQP_PIPELINE_H

#include "amqp/link.h"
#include "core/confirms.h"

typedef struct {
    rmqr_link *link;
    amqp_channel_t channel; /* the main one, unless it is changed before the start */
    rmqr_confirms confirms;
    amqp_bytes_t unsent; /* the rest of the newest publication's body */
    int64_t progress_at_ms;
} rmqr_pipeline;

void rmqr_pipeline_init(rmqr_pipeline *pipeline, rmqr_link *link, rmqr_confirm_callback on_confirm,
                        void *context);

/* Each time the channel has opened. */
rmqr_status rmqr_pipeline_start(rmqr_pipeline *pipeline);
/* Each time it has failed: what has no answer is RMQR_UNCONFIRMED. */
void rmqr_pipeline_abandon(rmqr_pipeline *pipeline);

/* Sends more of an unfinished body. If it returns false, wait on the link for room. */
bool rmqr_pipeline_continue(rmqr_pipeline *pipeline);

/* The same, and false too if there is no room for properties that encode to `size` bytes. */
bool rmqr_pipeline_ready(rmqr_pipeline *pipeline, size_t size);

/* Only when ready. The properties must fit a frame, and are not needed afterwards. */
void rmqr_pipeline_send(rmqr_pipeline *pipeline, rmqr_publication *publication,
                        const amqp_basic_properties_t *properties);

/* For the link's listener to pass on. Each ignores what is not about a publication. */
void rmqr_pipeline_hear_notice(rmqr_pipeline *pipeline, const amqp_method_t *method);
void rmqr_pipeline_hear_message(rmqr_pipeline *pipeline, const rmqr_arrival *arrival);
/* For a channel that does nothing else. */
rmqr_listener rmqr_pipeline_listener(rmqr_pipeline *pipeline);

/* Fails the link if confirms have stopped for no stated reason. Call it now and then. */
void rmqr_pipeline_check(rmqr_pipeline *pipeline);

static inline bool rmqr_pipeline_idle(const rmqr_pipeline *pipeline) {
    return rmqr_confirms_idle(&pipeline->confirms);
}

#endif
