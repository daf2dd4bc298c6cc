#include "amqp/courier.h"

#include "base/clock.h"
#include "message/wire.h"

static void hear_message(void *context, const rmqr_arrival *arrival) {
    rmqr_courier *courier = context;
    if (arrival->method == AMQP_BASIC_GET_OK_METHOD) {
        courier->taken = *arrival;
        return;
    }
    rmqr_pipeline_hear_message(&courier->pipeline, arrival);
    rmqr_content_release(arrival->content);
}

static void hear_notice(void *context, const amqp_method_t *method) {
    rmqr_pipeline_hear_notice(&((rmqr_courier *)context)->pipeline, method);
}

static void hear_confirm(void *context, rmqr_publication *publication, rmqr_confirm confirm) {
    (void)publication;
    ((rmqr_courier *)context)->confirm = confirm;
}

void rmqr_courier_begin(rmqr_courier *courier, rmqr_link *link) {
    *courier = (rmqr_courier){.link = link};
    rmqr_pipeline_init(&courier->pipeline, link, hear_confirm, courier);
    courier->pipeline.channel = RMQR_SIDE_CHANNEL;
    link->side_listener = (rmqr_listener){hear_message, hear_notice, courier};
}

void rmqr_courier_end(rmqr_courier *courier) {
    if ((courier->confirming || courier->taken.content) && !courier->link->blocked)
        rmqr_courier_reset(courier);
    courier->link->side_listener = (rmqr_listener){0};
    rmqr_content_release(courier->taken.content);
}

void rmqr_courier_reset(rmqr_courier *courier) {
    amqp_channel_close_t close = {.reply_code = AMQP_REPLY_SUCCESS};
    rmqr_link_ask(courier->link, AMQP_CHANNEL_CLOSE_METHOD, &close, NULL);
    courier->confirming = false;
}

rmqr_status rmqr_courier_get(rmqr_courier *courier, const char *queue, rmqr_error *error) {
    amqp_basic_get_t get = {.queue = amqp_cstring_bytes(queue)};
    rmqr_content_release(courier->taken.content);
    courier->taken.content = NULL;
    return rmqr_link_ask(courier->link, AMQP_BASIC_GET_METHOD, &get, error);
}

void rmqr_courier_ack(rmqr_courier *courier) {
    amqp_basic_ack_t ack = {.delivery_tag = courier->taken.tag};
    rmqr_link_send_method(courier->link, RMQR_SIDE_CHANNEL, AMQP_BASIC_ACK_METHOD, &ack);
}

void rmqr_courier_nack(rmqr_courier *courier) {
    amqp_basic_nack_t nack = {.delivery_tag = courier->taken.tag, .requeue = true};
    rmqr_link_send_method(courier->link, RMQR_SIDE_CHANNEL, AMQP_BASIC_NACK_METHOD, &nack);
}

void rmqr_courier_reject(rmqr_courier *courier, bool requeue) {
    amqp_basic_reject_t reject = {.delivery_tag = courier->taken.tag, .requeue = requeue};
    rmqr_link_send_method(courier->link, RMQR_SIDE_CHANNEL, AMQP_BASIC_REJECT_METHOD, &reject);
}

rmqr_confirm rmqr_courier_publish(rmqr_courier *courier, rmqr_publication *publication,
                                  const amqp_basic_properties_t *properties) {
    rmqr_link *link = courier->link;
    rmqr_pipeline *pipeline = &courier->pipeline;
    if (!courier->confirming)
        rmqr_pipeline_start(pipeline);
    courier->confirming = true;
    courier->confirm = RMQR_UNCONFIRMED;
    int64_t deadline_ms = rmqr_now_ms() + link->options->network_timeout_ms;
    bool sent = false;
    while (rmqr_link_ok(link) && !link->blocked && link->side_channel_open &&
           !(sent && rmqr_pipeline_idle(pipeline))) {
        bool has_room = rmqr_pipeline_ready(pipeline, sent ? 0 : rmqr_properties_size(properties));
        if (has_room && !sent) {
            rmqr_pipeline_send(pipeline, publication, properties);
            sent = true;
        } else if (rmqr_now_ms() < deadline_ms) {
            rmqr_link_wait(link, -1, !has_room, deadline_ms);
        } else {
            rmqr_error_set(&link->error, RMQR_E_TIMEOUT, "the broker did not confirm a message");
        }
    }
    if (!rmqr_pipeline_idle(pipeline))
        rmqr_pipeline_abandon(pipeline);
    return courier->confirm;
}
