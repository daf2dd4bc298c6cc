/* The frame dispatcher: everything that a link reads passes through rmqr_link_wait. */
#include "amqp/link.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"

/* Bounds one wait, so that a flood cannot keep the caller from its other work. */
#define MAX_FRAMES_AT_ONCE 1024
#define MAX_BYTES_AT_ONCE (256 << 10)

static amqp_bytes_t keep_name(char *buffer, amqp_bytes_t name) {
    if (name.len > 0)
        memcpy(buffer, name.bytes, name.len);
    return (amqp_bytes_t){name.len, buffer};
}

static void begin_message(rmqr_link *link, rmqr_arrival arrival, amqp_bytes_t exchange,
                          amqp_bytes_t routing_key) {
    if (link->arrival.method) {
        rmqr_error_set(&link->error, RMQR_E_CONNECTION, "the broker broke off a message");
        return;
    }
    link->arrival = arrival;
    link->route.exchange = keep_name(link->exchange, exchange);
    link->route.routing_key = keep_name(link->routing_key, routing_key);
}

static bool is_a_queues(const rmqr_link *link, amqp_channel_t channel) {
    return channel >= (link->diverts ? 1 : RMQR_FIRST_QUEUE_CHANNEL);
}

static const rmqr_listener *listener_of(const rmqr_link *link, amqp_channel_t channel) {
    bool aside = channel == RMQR_SIDE_CHANNEL && link->side_listener.on_message;
    return aside ? &link->side_listener : &link->listener;
}

static void take_reply(rmqr_link *link, amqp_channel_t channel, amqp_method_t method) {
    bool awaited = link->replies_due > 0 &&
                   (link->awaited_channel == channel || link->awaited_channel == RMQR_ANY_CHANNEL);
    if (awaited) {
        link->reply = method;
        link->replies_due--;
    }
    if (channel == RMQR_SIDE_CHANNEL)
        link->side_channel_open =
            method.id != AMQP_CHANNEL_CLOSE_METHOD && method.id != AMQP_CHANNEL_CLOSE_OK_METHOD;
    if (is_a_queues(link, channel) && (!awaited || method.id == AMQP_CHANNEL_CLOSE_METHOD))
        link->on_queue_method(link->listener.context, channel, &method);
}

static void finish_message_if_whole(rmqr_link *link) {
    if (link->body_read < link->arrival.content->body.len)
        return;
    rmqr_arrival arrival = link->arrival;
    link->arrival = (rmqr_arrival){0};
    link->bytes_read += link->body_read;
    const rmqr_listener *listener = listener_of(link, arrival.channel);
    if (listener->on_message)
        listener->on_message(listener->context, &arrival);
    else
        rmqr_content_release(arrival.content);
    if (arrival.method == AMQP_BASIC_GET_OK_METHOD)
        take_reply(link, arrival.channel, (amqp_method_t){arrival.method, NULL});
}

static void take_content(rmqr_link *link, const amqp_frame_t *frame) {
    rmqr_content *content = link->arrival.content;
    amqp_bytes_t piece = frame->payload.body_fragment;
    if (frame->frame_type == AMQP_FRAME_HEADER && link->arrival.method && !content &&
        frame->payload.properties.class_id == AMQP_BASIC_CLASS &&
        frame->payload.properties.body_size <= INT32_MAX) {
        link->route.properties = *(amqp_basic_properties_t *)frame->payload.properties.decoded;
        link->route.body = (amqp_bytes_t){(size_t)frame->payload.properties.body_size, NULL};
        link->arrival.content = rmqr_content_clone(&link->route);
        link->body_read = 0;
        if (!link->arrival.content)
            rmqr_error_no_memory(&link->error);
    } else if (frame->frame_type == AMQP_FRAME_BODY && content &&
               piece.len <= content->body.len - link->body_read) {
        memcpy((char *)content->body.bytes + link->body_read, piece.bytes, piece.len);
        link->body_read += piece.len;
    } else {
        rmqr_error_set(&link->error, RMQR_E_CONNECTION, "the broker sent a frame out of turn");
    }
    if (rmqr_link_ok(link))
        finish_message_if_whole(link);
}

static void take_channel_close(rmqr_link *link, amqp_channel_t channel, amqp_method_t method) {
    const amqp_channel_close_t *close = method.decoded;
    rmqr_link_send_method(link, channel, AMQP_CHANNEL_CLOSE_OK_METHOD,
                          &(amqp_channel_close_ok_t){0});
    if (channel == RMQR_SIDE_CHANNEL || is_a_queues(link, channel))
        take_reply(link, channel, method);
    else
        rmqr_error_set(rmqr_link_failure(link), rmqr_status_of_reply(close->reply_code),
                       "the broker closed the channel: %.*s", RMQR_BYTES_ARGS(close->reply_text));
}

static void take_connection_close(rmqr_link *link, const amqp_connection_close_t *close) {
    rmqr_link_send_method(link, 0, AMQP_CONNECTION_CLOSE_OK_METHOD,
                          &(amqp_connection_close_ok_t){0});
    /* This is all that the broker says when one of its channels has crashed. */
    link->broken_by_message = rmqr_bytes_are(close->reply_text, "INTERNAL_ERROR");
    link->broken_channel = 0;
    rmqr_error_set(&link->error, rmqr_status_of_reply(close->reply_code),
                   "the broker closed the connection: %.*s", RMQR_BYTES_ARGS(close->reply_text));
}

static void take_notice(rmqr_link *link, amqp_channel_t channel, amqp_method_t method) {
    const rmqr_listener *listener = listener_of(link, channel);
    if (channel == 0) {
        link->blocked = method.id == AMQP_CONNECTION_BLOCKED_METHOD;
        link->blocked_at_ms = rmqr_now_ms();
    }
    if (is_a_queues(link, channel))
        link->on_queue_method(link->listener.context, channel, &method);
    else if (listener->on_notice)
        listener->on_notice(listener->context, &method);
}

static void take_method(rmqr_link *link, amqp_channel_t channel, amqp_method_t method) {
    const amqp_basic_deliver_t *deliver = method.decoded;
    const amqp_basic_get_ok_t *got = method.decoded;
    const amqp_basic_return_t *returned = method.decoded;
    rmqr_arrival arrival = {.method = method.id, .channel = channel};
    switch (method.id) {
    case AMQP_BASIC_DELIVER_METHOD:
        arrival.tag = deliver->delivery_tag;
        arrival.redelivered = deliver->redelivered;
        arrival.consumer = rmqr_consumer_number(deliver->consumer_tag);
        begin_message(link, arrival, deliver->exchange, deliver->routing_key);
        break;
    case AMQP_BASIC_GET_OK_METHOD:
        arrival.tag = got->delivery_tag;
        arrival.redelivered = got->redelivered;
        begin_message(link, arrival, got->exchange, got->routing_key);
        break;
    case AMQP_BASIC_RETURN_METHOD:
        begin_message(link, arrival, returned->exchange, returned->routing_key);
        break;
    case AMQP_CHANNEL_CLOSE_METHOD:
        take_channel_close(link, channel, method);
        break;
    case AMQP_CONNECTION_CLOSE_METHOD:
        take_connection_close(link, method.decoded);
        break;
    case AMQP_CONNECTION_BLOCKED_METHOD:
    case AMQP_CONNECTION_UNBLOCKED_METHOD:
    case AMQP_BASIC_ACK_METHOD:
    case AMQP_BASIC_NACK_METHOD:
    case AMQP_BASIC_CANCEL_METHOD:
        take_notice(link, channel, method);
        break;
    default:
        take_reply(link, channel, method);
    }
}

static void fail_to_read(rmqr_link *link, int status) {
    link->broken_by_message = status == AMQP_STATUS_BAD_AMQP_DATA && link->arrival.method;
    link->broken_channel = link->arrival.channel;
    if (status == AMQP_STATUS_NO_MEMORY)
        rmqr_error_no_memory(&link->error);
    else if (link->broken_by_message)
        rmqr_error_set(&link->error, RMQR_E_CONNECTION,
                       "librabbitmq %s cannot read the headers of a message with routing key "
                       "'%.*s': they are malformed, pass 16 MiB or nest too deep; move it with "
                       "another client",
                       amqp_version(), RMQR_BYTES_ARGS(link->route.routing_key));
    else
        rmqr_error_set(&link->error, RMQR_E_CONNECTION, "the connection broke: %s",
                       amqp_error_string2(status));
}

/* False if no whole frame has come. librabbitmq also sends and checks heartbeats in here. */
static bool read_frame(rmqr_link *link) {
    amqp_frame_t frame;
    amqp_maybe_release_buffers_on_channel(link->connection, link->last_channel);
    int status = rmqr_refresh_read_frame(&link->address.refresh, link->connection, &frame);
    if (status == AMQP_STATUS_TIMEOUT)
        return false;
    if (status != AMQP_STATUS_OK) {
        fail_to_read(link, status);
        return false;
    }
    link->last_channel = frame.channel;
    if (link->diverts && link->diverts(link->listener.context, &frame))
        return false;
    if (frame.frame_type == AMQP_FRAME_METHOD)
        take_method(link, frame.channel, frame.payload.method);
    else if (frame.frame_type != AMQP_FRAME_HEARTBEAT)
        take_content(link, &frame);
    return rmqr_link_ok(link);
}

static bool has_buffered(const rmqr_link *link) {
    return !link->deaf &&
           (amqp_data_in_buffer(link->connection) || amqp_frames_enqueued(link->connection) ||
            rmqr_refresh_has_buffered(&link->address.refresh));
}

static void read_frames(rmqr_link *link) {
    /* A reply lives in librabbitmq's buffers, so reading stops there. */
    int replies_due = link->replies_due;
    link->bytes_read = 0;
    for (int frames = 1; read_frame(link); frames++)
        if (!has_buffered(link) || link->replies_due != replies_due ||
            frames == MAX_FRAMES_AT_ONCE || link->bytes_read >= MAX_BYTES_AT_ONCE)
            break;
}

static void stay_alive_unread(rmqr_link *link, short events) {
    if (events & (POLLERR | POLLHUP | POLLRDHUP))
        rmqr_error_set(&link->error, RMQR_E_CONNECTION, "the connection broke: the broker hung up");
    else
        rmqr_link_send_now(link, &(amqp_frame_t){.frame_type = AMQP_FRAME_HEARTBEAT});
}

struct pollfd rmqr_link_pollfd(const rmqr_link *link, bool for_room, int64_t *deadline_ms) {
    if (!rmqr_link_ok(link))
        return (struct pollfd){.fd = -1};
    *deadline_ms = has_buffered(link) ? 0 : rmqr_min(*deadline_ms, link->tick_at_ms);
    int events = (link->deaf ? POLLRDHUP : POLLIN) | (for_room ? POLLOUT : 0);
    return (struct pollfd){.fd = link->socket, .events = (short)events};
}

bool rmqr_link_wait(rmqr_link *link, int wakeup_fd, bool for_room, int64_t deadline_ms) {
    if (!link->connection && link->reconnect_at_ms)
        return rmqr_wakeup_wait(wakeup_fd, rmqr_min(deadline_ms, link->reconnect_at_ms));
    if (rmqr_link_ok(link))
        link->tick_at_ms =
            rmqr_min(link->tick_at_ms,
                     rmqr_refresh_step(&link->address.refresh, link->connection, link->options,
                                       link->blocked || link->deaf, &link->error));
    rmqr_link_flush(link);
    if (!rmqr_link_ok(link))
        return false;
    bool buffered = has_buffered(link);
    struct pollfd watched[] = {rmqr_link_pollfd(link, for_room, &deadline_ms),
                               {.fd = wakeup_fd, .events = POLLIN}};
    (void)poll(watched, 2, rmqr_ms_until(deadline_ms));

    int64_t now_ms = rmqr_now_ms();
    if (buffered || watched[0].revents & ~POLLOUT || now_ms >= link->tick_at_ms) {
        link->tick_at_ms = now_ms + rmqr_max(amqp_get_heartbeat(link->connection), 1) * 250;
        if (link->deaf)
            stay_alive_unread(link, watched[0].revents);
        else
            read_frames(link);
    }
    return watched[1].revents != 0;
}
