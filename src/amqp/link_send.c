/* What a link sends: frames, calls that wait for a reply, and the methods of a consumer. */
#include "amqp/link.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#define CONSUMER_PREFIX "rmqretry-"

/* librabbitmq makes a system call for each frame. Corked, they at least share packets. */
static void cork(rmqr_link *link, bool corked) {
    int flag = corked;
    if (link->corked != corked)
        (void)setsockopt(link->socket, IPPROTO_TCP, TCP_CORK, &flag, sizeof flag);
    link->corked = corked;
}

void rmqr_link_flush(rmqr_link *link) { cork(link, false); }

void rmqr_link_send_now(rmqr_link *link, const amqp_frame_t *frame) {
    int status = rmqr_link_ok(link) ? amqp_send_frame(link->connection, frame) : AMQP_STATUS_OK;
    if (status != AMQP_STATUS_OK)
        rmqr_error_set(&link->error, RMQR_E_CONNECTION, "the connection broke: %s",
                       amqp_error_string2(status));
}

static amqp_frame_t method_frame(amqp_channel_t channel, amqp_method_number_t id, void *method) {
    return (amqp_frame_t){AMQP_FRAME_METHOD, channel, {.method = {id, method}}};
}

void rmqr_link_send(rmqr_link *link, const amqp_frame_t *frame) {
    cork(link, rmqr_link_ok(link));
    rmqr_link_send_now(link, frame);
}

void rmqr_link_send_method(rmqr_link *link, amqp_channel_t channel, amqp_method_number_t id,
                           void *method) {
    amqp_frame_t frame = method_frame(channel, id, method);
    rmqr_link_send(link, &frame);
}

/*
 * librabbitmq would block without limit on a full socket, deaf to the alarm that filled it. Linux
 * calls a socket writable while a third of its buffer is free, which is more than a chunk.
 */
bool rmqr_link_has_room(rmqr_link *link, size_t size) {
    if (size > link->room) {
        struct pollfd socket = {.fd = link->socket, .events = POLLOUT};
        if (poll(&socket, 1, 0) <= 0)
            return false;
        link->room = RMQR_SEND_CHUNK;
    }
    link->room -= size < link->room ? size : link->room;
    return true;
}

static void call(rmqr_link *link, amqp_channel_t channel, amqp_method_number_t id, void *method) {
    int64_t asked_at_ms = rmqr_now_ms();
    int64_t deadline_ms = asked_at_ms + link->options->network_timeout_ms;
    if (link->deadline_ms)
        deadline_ms = rmqr_min(deadline_ms, link->deadline_ms);
    rmqr_link_send_method(link, channel, id, method);
    link->awaited_channel = channel;
    link->awaiting = true;
    while (link->awaiting && rmqr_link_ok(link)) {
        rmqr_link_wait(link, -1, false, deadline_ms);
        if (link->awaiting && rmqr_now_ms() >= deadline_ms)
            rmqr_error_set(rmqr_link_failure(link), RMQR_E_TIMEOUT,
                           "the broker did not answer %s within %" PRId64 " ms",
                           amqp_method_name(id), link->options->network_timeout_ms);
    }
    link->awaiting = false;
    link->round_trip_ms = rmqr_min(link->round_trip_ms, rmqr_now_ms() - asked_at_ms);
}

rmqr_status rmqr_link_call(rmqr_link *link, amqp_channel_t channel, amqp_method_number_t id,
                           void *method, amqp_method_t *reply, rmqr_error *error) {
    if (channel == RMQR_SIDE_CHANNEL && !link->side_channel_open && id != AMQP_CHANNEL_OPEN_METHOD)
        call(link, channel, AMQP_CHANNEL_OPEN_METHOD, &(amqp_channel_open_t){amqp_empty_bytes});
    call(link, channel, id, method);
    if (!rmqr_link_ok(link)) {
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_CONNECTION, "the connection is closed");
        return rmqr_error_copy(error, &link->error);
    }
    if (link->reply.id == AMQP_CHANNEL_CLOSE_METHOD) {
        const amqp_channel_close_t *close = link->reply.decoded;
        return rmqr_error_set(error, rmqr_status_of_reply(close->reply_code), "%.*s",
                              RMQR_BYTES_ARGS(close->reply_text));
    }
    if (reply)
        *reply = link->reply;
    return RMQR_OK;
}

amqp_bytes_t rmqr_consumer_tag(char buffer[32], uint32_t consumer) {
    (void)snprintf(buffer, 32, CONSUMER_PREFIX "%" PRIu32, consumer);
    return amqp_cstring_bytes(buffer);
}

uint32_t rmqr_consumer_number(amqp_bytes_t consumer_tag) {
    uint32_t number = 0;
    for (size_t i = strlen(CONSUMER_PREFIX); i < consumer_tag.len; i++)
        number = number * 10 + (uint32_t)(((const char *)consumer_tag.bytes)[i] - '0');
    return number;
}

rmqr_status rmqr_link_consume(rmqr_link *link, const char *queue, uint32_t consumer, int prefetch) {
    char tag[32];
    amqp_basic_qos_t qos = {.prefetch_count = (uint16_t)prefetch};
    amqp_basic_consume_t consume = {.queue = amqp_cstring_bytes(queue),
                                    .consumer_tag = rmqr_consumer_tag(tag, consumer)};
    rmqr_link_call(link, RMQR_MAIN_CHANNEL, AMQP_BASIC_QOS_METHOD, &qos, NULL, NULL);
    return rmqr_link_call(link, RMQR_MAIN_CHANNEL, AMQP_BASIC_CONSUME_METHOD, &consume, NULL, NULL);
}

rmqr_status rmqr_link_cancel(rmqr_link *link, uint32_t consumer) {
    char tag[32];
    amqp_basic_cancel_t cancel = {.consumer_tag = rmqr_consumer_tag(tag, consumer)};

    return rmqr_link_call(link, RMQR_MAIN_CHANNEL, AMQP_BASIC_CANCEL_METHOD, &cancel, NULL, NULL);
}

void rmqr_link_ack(rmqr_link *link, uint64_t tag) {
    rmqr_link_send_method(link, RMQR_MAIN_CHANNEL, AMQP_BASIC_ACK_METHOD,
                          &(amqp_basic_ack_t){.delivery_tag = tag});
}
