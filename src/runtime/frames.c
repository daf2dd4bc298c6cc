/* From frames to the core's events, and from its actions to frames. */
#include "runtime/consuming.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"
#include "message/wire.h"

#include <stdio.h>
#include <stdlib.h>

/* A mark that nobody clears goes by itself, but outlasts a supervisor's longest pauses. */
#define MARK_EXPIRES_MS 3600000

/* AddressSanitizer sees a use after free only if the memory is really freed. */
#ifdef __SANITIZE_ADDRESS__
#define MOST_SPARES 0
#else
#define MOST_SPARES RMQR_BATCH
#endif

static rmqr_channel *channel_numbered(rmqr_core *core, amqp_channel_t number) {
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (inbox->channel.number == number)
            return &inbox->channel;
    return number == core->suspects.channel.number ? &core->suspects.channel : NULL;
}

void rmqr_consuming_recycle(rmqr_core *core, rmqr_message *message) {
    rmqr_consuming *consuming = rmqr_consuming_of(core);
    if (consuming->spare_count == MOST_SPARES) {
        rmqr_message_destroy(message);
        return;
    }
    rmqr_message_drop_copies(message);
    rmqr_content_release(message->content);
    consuming->spares[consuming->spare_count++] = message;
}

/* False if there is no memory. */
static bool deliver(rmqr_consuming *consuming, rmqr_channel *channel, const rmqr_arrival *arrival) {
    rmqr_message *message = consuming->spare_count > 0 ? consuming->spares[--consuming->spare_count]
                                                       : malloc(sizeof *message);
    if (!message)
        return false;
    rmqr_message_init(message, channel->inbox->context, arrival->content);
    bool own = consuming->core.own_loop && channel == &channel->inbox->channel;
    /* Tags start again if the program has reopened its channel. */
    if (own && arrival->tag <= channel->last_tag)
        rmqr_core_attached(channel->inbox);
    rmqr_core_delivered(channel, message, arrival->tag, own ? 1 : arrival->consumer,
                        arrival->redelivered);
    return true;
}

void rmqr_consuming_deliver(rmqr_consuming *consuming) {
    bool has_memory = true;
    for (size_t i = 0; i < consuming->arrival_count; i++) {
        const rmqr_arrival *arrival = &consuming->arrivals[i];
        rmqr_channel *channel = channel_numbered(&consuming->core, arrival->channel);
        if (channel && i + 1 == consuming->arrival_count)
            rmqr_flood_note(&consuming->flood, channel->inbox, arrival->content, i + 1);
        if (channel && has_memory)
            has_memory = deliver(consuming, channel, arrival);
        if (!channel || !has_memory)
            rmqr_content_release(arrival->content);
    }
    /* Dropping the connection needs no memory, and gives every delivery back to the broker. */
    if (!has_memory)
        rmqr_error_no_memory(rmqr_link_failure(&consuming->link));
    consuming->busy |= consuming->arrival_count > 0;
    consuming->arrival_count = 0;
}

void rmqr_consuming_hear_message(void *context, const rmqr_arrival *arrival) {
    rmqr_consuming *consuming = context;
    consuming->arrivals[consuming->arrival_count++] = *arrival;
    if (consuming->arrival_count == RMQR_BATCH) {
        rmqr_consuming_enter(consuming, rmqr_now_ms());
        rmqr_consuming_deliver(consuming);
        rmqr_consuming_leave(consuming);
    }
}

static void tell_core(rmqr_channel *channel, const amqp_method_t *method) {
    const amqp_channel_close_t *close = method->decoded;
    const amqp_queue_declare_ok_t *found = method->decoded;
    rmqr_error cause;
    switch (method->id) {
    case AMQP_CHANNEL_CLOSE_METHOD:
        rmqr_error_set(&cause, rmqr_status_of_reply(close->reply_code),
                       "the broker closed the channel: %.*s", RMQR_BYTES_ARGS(close->reply_text));
        rmqr_core_closed(channel, &cause);
        break;
    case AMQP_CHANNEL_CLOSE_OK_METHOD:
        rmqr_core_closed(channel, NULL);
        break;
    case AMQP_BASIC_CANCEL_METHOD:
        rmqr_core_cancelled(channel);
        break;
    case AMQP_BASIC_QOS_OK_METHOD:
        break; /* the first half of RMQR_DO_CONSUME */
    default:
        rmqr_core_replied(channel,
                          method->id == AMQP_QUEUE_DECLARE_OK_METHOD ? found->message_count : 0);
    }
}

void rmqr_consuming_hear_method(void *context, amqp_channel_t number, const amqp_method_t *method) {
    rmqr_consuming *consuming = context;
    rmqr_channel *channel = channel_numbered(&consuming->core, number);
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    rmqr_consuming_deliver(consuming);
    if (channel)
        tell_core(channel, method);
    rmqr_consuming_leave(consuming);
    /* Now, because the next frame may close the channel that an action is for. */
    rmqr_consuming_send(consuming);
}

void rmqr_consuming_act(rmqr_core *core, const rmqr_action *action) {
    rmqr_consuming *consuming = rmqr_consuming_of(core);
    if (action->kind == RMQR_DO_COPY) {
        rmqr_list_append(&consuming->unposted, &action->message->node);
        return;
    }
    consuming->actions[consuming->action_count++] = *action;
    if (consuming->action_count == RMQR_BATCH)
        rmqr_consuming_send(consuming);
}

static void send_method(rmqr_consuming *consuming, const rmqr_action *action,
                        amqp_method_number_t id, void *method) {
    amqp_frame_t frame = {AMQP_FRAME_METHOD, action->channel->number, {.method = {id, method}}};
    if (consuming->action_count == 1)
        rmqr_link_send_now(&consuming->link, &frame);
    else
        rmqr_link_send(&consuming->link, &frame);
}

static void send_about_mark(rmqr_consuming *consuming, const rmqr_action *action,
                            const char *suspects) {
    char name[RMQR_NAME_SIZE + sizeof RMQR_MARK_INFIX + 16];
    (void)snprintf(name, sizeof name, "%s" RMQR_MARK_INFIX "%d", suspects, action->mark);
    amqp_table_entry_t arguments[] = {rmqr_entry("x-queue-type", rmqr_text_field("classic")),
                                      rmqr_entry("x-expires", rmqr_int_field(MARK_EXPIRES_MS))};
    if (action->kind == RMQR_DO_CLEAR_MARK)
        send_method(consuming, action, AMQP_QUEUE_DELETE_METHOD,
                    &(amqp_queue_delete_t){.queue = amqp_cstring_bytes(name), .if_empty = true});
    else
        send_method(consuming, action, AMQP_QUEUE_DECLARE_METHOD,
                    &(amqp_queue_declare_t){.queue = amqp_cstring_bytes(name),
                                            .passive = action->kind == RMQR_DO_FIND_MARK,
                                            .durable = true,
                                            .arguments = {2, arguments}});
}

static void send_action(rmqr_consuming *consuming, const rmqr_action *action) {
    const rmqr_config *config = &action->inbox->context->config;
    const char *suspects = config->queues[rmqr_suspect_queue(config)];
    amqp_bytes_t tag = consuming->own_tag;
    char buffer[32];
    if (action->consumer && tag.len == 0)
        tag = rmqr_consumer_tag(buffer, action->consumer);
    switch (action->kind) {
    case RMQR_DO_ACK:
        if (!consuming->first_ack && action->channel == &action->inbox->channel)
            consuming->first_ack = action->tag;
        send_method(consuming, action, AMQP_BASIC_ACK_METHOD,
                    &(amqp_basic_ack_t){action->tag, action->multiple});
        break;
    case RMQR_DO_OPEN:
        send_method(consuming, action, AMQP_CHANNEL_OPEN_METHOD,
                    &(amqp_channel_open_t){amqp_empty_bytes});
        break;
    case RMQR_DO_CONSUME:
        send_method(consuming, action, AMQP_BASIC_QOS_METHOD,
                    &(amqp_basic_qos_t){.prefetch_count = (uint16_t)action->prefetch});
        send_method(consuming, action, AMQP_BASIC_CONSUME_METHOD,
                    &(amqp_basic_consume_t){.queue = amqp_cstring_bytes(config->options.queue),
                                            .consumer_tag = tag});
        break;
    case RMQR_DO_CANCEL:
        send_method(consuming, action, AMQP_BASIC_CANCEL_METHOD,
                    &(amqp_basic_cancel_t){.consumer_tag = tag});
        break;
    case RMQR_DO_SYNC: /* this one needs no permission, and changes nothing */
        send_method(consuming, action, AMQP_CHANNEL_FLOW_METHOD, &(amqp_channel_flow_t){true});
        break;
    case RMQR_DO_COUNT_SUSPECTS:
        send_method(
            consuming, action, AMQP_QUEUE_DECLARE_METHOD,
            &(amqp_queue_declare_t){.queue = amqp_cstring_bytes(suspects), .passive = true});
        break;
    case RMQR_DO_GET_SUSPECT:
        send_method(consuming, action, AMQP_BASIC_GET_METHOD,
                    &(amqp_basic_get_t){.queue = amqp_cstring_bytes(suspects)});
        break;
    case RMQR_DO_FIND_MARK:
    case RMQR_DO_SET_MARK:
    case RMQR_DO_CLEAR_MARK:
        send_about_mark(consuming, action, suspects);
        break;
    case RMQR_DO_CLOSE:
        send_method(consuming, action, AMQP_CHANNEL_CLOSE_METHOD,
                    &(amqp_channel_close_t){.reply_code = AMQP_REPLY_SUCCESS});
        break;
    case RMQR_DO_REPAIR:
        rmqr_engine_of(action->inbox->context)->repair_asked = true;
        rmqr_wakeup_send(consuming->publishing->wakeup_fd);
        break;
    case RMQR_DO_COPY:
        break;
    }
}

void rmqr_consuming_send(rmqr_consuming *consuming) {
    for (size_t i = 0; i < consuming->action_count; i++)
        send_action(consuming, &consuming->actions[i]);
    consuming->action_count = 0;
    rmqr_link_flush(&consuming->link);
}
