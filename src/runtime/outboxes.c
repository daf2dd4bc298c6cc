/* From the outboxes to the publishing connection, and from its frames back to them. */
#include "runtime/engine.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "message/wire.h"

static rmqr_route route(rmqr_outbox *outbox, size_t queue, uint8_t priority, amqp_bytes_t key) {
    rmqr_engine *engine = rmqr_engine_of(outbox->context);
    return rmqr_setup_route(&engine->setup, engine->pipeline.link, queue, priority, key);
}

static bool publish(rmqr_outbox *outbox, rmqr_publication *publication,
                    const amqp_basic_properties_t *properties) {
    rmqr_engine *engine = rmqr_engine_of(outbox->context);
    bool ready = rmqr_pipeline_ready(&engine->pipeline, (size_t)rmqr_properties_size(properties));
    if (ready)
        rmqr_pipeline_send(&engine->pipeline, publication, properties);
    engine->publishing->needs_room |= !ready;
    return ready;
}

const rmqr_outbox_driver rmqr_link_outbox_driver = {route, publish};

static rmqr_engine *engine_on(rmqr_publishing *publishing, amqp_channel_t channel) {
    rmqr_engine *engine = publishing->engines;
    while (engine && engine->pipeline.channel != channel)
        engine = engine->next;
    return engine;
}

static void hear_message(void *context, const rmqr_arrival *arrival) {
    rmqr_engine *engine = engine_on(context, arrival->channel);
    if (engine)
        rmqr_pipeline_hear_message(&engine->pipeline, arrival);
    rmqr_content_release(arrival->content);
}

void rmqr_outboxes_forget_channel(rmqr_engine *engine) {
    engine->channel_open = false;
    engine->pipeline.unsent.len = 0;
    engine->outbox.now_ms = rmqr_now_ms();
}

static void hear_queue_method(void *context, amqp_channel_t channel, const amqp_method_t *method) {
    rmqr_engine *engine = engine_on(context, channel);
    if (!engine)
        return;
    if (method->id == AMQP_CHANNEL_CLOSE_METHOD) {
        const amqp_channel_close_t *close = method->decoded;
        rmqr_error cause;
        rmqr_error_set(&cause, rmqr_status_of_reply(close->reply_code),
                       "the broker closed the channel: %.*s", RMQR_BYTES_ARGS(close->reply_text));
        rmqr_signer_hear_close(&engine->publishing->signer, close->reply_text);
        rmqr_outboxes_forget_channel(engine);
        rmqr_outbox_closed(&engine->outbox, &cause);
    } else {
        engine->outbox.now_ms = rmqr_now_ms();
        rmqr_pipeline_hear_notice(&engine->pipeline, method);
    }
}

static void hear_notice(void *context, const amqp_method_t *method) {
    rmqr_publishing *publishing = context;
    if (method->id != AMQP_CONNECTION_BLOCKED_METHOD &&
        method->id != AMQP_CONNECTION_UNBLOCKED_METHOD)
        return;
    RMQR_EACH_ENGINE(engine, publishing) {
        rmqr_pipeline_hear_notice(&engine->pipeline, method);
        rmqr_gauge(&engine->context, RMQR_COUNT_BLOCKED, publishing->link.blocked);
    }
    const amqp_connection_blocked_t *blocked = method->decoded;
    if (publishing->link.blocked)
        rmqr_error_set(&publishing->outage, RMQR_E_REFUSED, "a broker alarm has paused %s: %.*s",
                       publishing->engines && !rmqr_has_queues(publishing->engines) ? "publishing"
                                                                                    : "the copies",
                       RMQR_BYTES_ARGS(blocked->reason));
    else
        publishing->outage = (rmqr_error){RMQR_OK, "the broker alarm is over"};
    if (publishing->engines)
        rmqr_report(&publishing->engines->context,
                    publishing->link.blocked ? RMQR_EVENT_BLOCKED : RMQR_EVENT_UNBLOCKED, "%s",
                    publishing->outage.text);
}

void rmqr_outboxes_listen(rmqr_publishing *publishing) {
    publishing->link.listener = (rmqr_listener){hear_message, hear_notice, publishing};
    publishing->link.on_queue_method = hear_queue_method;
}
