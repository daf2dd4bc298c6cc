#include "amqp/pipeline.h"

#include "amqp/frame.h"
#include "base/clock.h"

#include <inttypes.h>

/* The most that basic.publish and the frames' own bytes add. */
#define PUBLISH_OVERHEAD 600

void rmqr_pipeline_init(rmqr_pipeline *pipeline, rmqr_link *link, rmqr_confirm_callback on_confirm,
                        void *context) {
    *pipeline = (rmqr_pipeline){.link = link, .channel = RMQR_MAIN_CHANNEL};
    rmqr_confirms_init(&pipeline->confirms, on_confirm, context);
}

rmqr_status rmqr_pipeline_start(rmqr_pipeline *pipeline) {
    pipeline->unsent.len = 0;
    pipeline->confirms.sequence = 0;
    return rmqr_link_call(pipeline->link, pipeline->channel, AMQP_CONFIRM_SELECT_METHOD,
                          &(amqp_confirm_select_t){0}, NULL, NULL);
}

void rmqr_pipeline_abandon(rmqr_pipeline *pipeline) {
    pipeline->unsent.len = 0;
    rmqr_confirms_abandon(&pipeline->confirms);
}

bool rmqr_pipeline_continue(rmqr_pipeline *pipeline) {
    rmqr_link *link = pipeline->link;
    amqp_bytes_t *unsent = &pipeline->unsent;
    size_t most = (size_t)rmqr_min(RMQR_SEND_CHUNK, (int64_t)link->frame_max - RMQR_FRAME_OVERHEAD);
    while (unsent->len > 0 && rmqr_link_ok(link)) {
        amqp_bytes_t piece = {unsent->len < most ? unsent->len : most, unsent->bytes};
        if (!rmqr_link_has_room(link, piece.len))
            return false;
        rmqr_link_send(
            link, &(amqp_frame_t){AMQP_FRAME_BODY, pipeline->channel, {.body_fragment = piece}});
        *unsent = (amqp_bytes_t){unsent->len - piece.len, (char *)unsent->bytes + piece.len};
        /* A large body on a slow network is not a stall. */
        if (unsent->len > 0 && pipeline->confirms.count <= 1)
            pipeline->progress_at_ms = rmqr_now_ms();
    }
    return rmqr_link_ok(link);
}

bool rmqr_pipeline_ready(rmqr_pipeline *pipeline, size_t size) {
    return rmqr_pipeline_continue(pipeline) &&
           rmqr_link_has_room(pipeline->link, size + PUBLISH_OVERHEAD);
}

void rmqr_pipeline_send(rmqr_pipeline *pipeline, rmqr_publication *publication,
                        const amqp_basic_properties_t *properties) {
    if (rmqr_pipeline_idle(pipeline))
        pipeline->progress_at_ms = rmqr_now_ms();
    rmqr_confirms_expect(&pipeline->confirms, publication);

    /* Without `mandatory`, a message for a missing queue is confirmed and gone. */
    amqp_basic_publish_t publish = {.exchange = publication->exchange,
                                    .routing_key = publication->routing_key,
                                    .mandatory = !publication->needs_no_queue};
    if (rmqr_link_send_joined(pipeline->link, pipeline->channel, &publish, properties,
                              publication->body))
        return;
    amqp_frame_t header = {AMQP_FRAME_HEADER,
                           pipeline->channel,
                           {.properties = {.class_id = AMQP_BASIC_CLASS,
                                           .body_size = publication->body.len,
                                           .decoded = (void *)properties}}};
    rmqr_link_send_method(pipeline->link, pipeline->channel, AMQP_BASIC_PUBLISH_METHOD, &publish);
    rmqr_link_send(pipeline->link, &header);
    pipeline->unsent = publication->body;
    rmqr_pipeline_continue(pipeline);
}

void rmqr_pipeline_hear_notice(rmqr_pipeline *pipeline, const amqp_method_t *method) {
    const amqp_basic_ack_t *ack = method->decoded;
    const amqp_basic_nack_t *nack = method->decoded;
    if (method->id == AMQP_BASIC_ACK_METHOD)
        rmqr_confirms_settle(&pipeline->confirms, ack->delivery_tag, ack->multiple, true);
    else if (method->id == AMQP_BASIC_NACK_METHOD)
        rmqr_confirms_settle(&pipeline->confirms, nack->delivery_tag, nack->multiple, false);
    else if (method->id != AMQP_CONNECTION_UNBLOCKED_METHOD)
        return;
    pipeline->progress_at_ms = rmqr_now_ms();
}

void rmqr_pipeline_hear_message(rmqr_pipeline *pipeline, const rmqr_arrival *arrival) {
    if (arrival->method == AMQP_BASIC_RETURN_METHOD)
        rmqr_confirms_return(&pipeline->confirms, arrival->content);
}

static void hear_message(void *pipeline, const rmqr_arrival *arrival) {
    rmqr_pipeline_hear_message(pipeline, arrival);
    rmqr_content_release(arrival->content);
}

static void hear_notice(void *pipeline, const amqp_method_t *method) {
    rmqr_pipeline_hear_notice(pipeline, method);
}

rmqr_listener rmqr_pipeline_listener(rmqr_pipeline *pipeline) {
    return (rmqr_listener){hear_message, hear_notice, pipeline};
}

void rmqr_pipeline_check(rmqr_pipeline *pipeline) {
    rmqr_link *link = pipeline->link;
    int64_t limit_ms = 3 * link->options->network_timeout_ms;
    if (!rmqr_pipeline_idle(pipeline) && !link->blocked &&
        rmqr_now_ms() - pipeline->progress_at_ms > limit_ms)
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_TIMEOUT,
                       "the broker confirmed nothing for %" PRId64 " ms", limit_ms);
}
