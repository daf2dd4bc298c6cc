/* What a link sends: frames, and calls that wait for a reply. */
#include "amqp/link.h"

#include "amqp/frame.h"
#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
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

void rmqr_link_send(rmqr_link *link, const amqp_frame_t *frame) {
    cork(link, rmqr_link_ok(link));
    rmqr_link_send_now(link, frame);
}

void rmqr_link_send_method(rmqr_link *link, amqp_channel_t channel, amqp_method_number_t id,
                           void *method) {
    rmqr_link_send(link, &(amqp_frame_t){AMQP_FRAME_METHOD, channel, {.method = {id, method}}});
}

bool rmqr_link_send_joined(rmqr_link *link, amqp_channel_t channel, amqp_basic_publish_t *publish,
                           const amqp_basic_properties_t *properties, amqp_bytes_t body) {
    const rmqr_refresh *writer = &link->address.refresh;
    if (!rmqr_link_ok(link) || !writer->url || body.len > RMQR_JOINED_PART)
        return false;
    unsigned char frames[3 * AMQP_FRAME_MIN_SIZE];
    unsigned char *at = rmqr_frame_put(frames + RMQR_FRAME_START, 4, AMQP_BASIC_PUBLISH_METHOD);
    int size = amqp_encode_method(AMQP_BASIC_PUBLISH_METHOD, publish,
                                  (amqp_bytes_t){RMQR_JOINED_PART, at});
    if (size < 0)
        return false;
    unsigned char *next = rmqr_frame_enclose(frames, AMQP_FRAME_METHOD, channel, at + size);

    at = rmqr_frame_put(next + RMQR_FRAME_START, 2, AMQP_BASIC_CLASS);
    at = rmqr_frame_put(at, 2, 0); /* the weight, which is unused */
    at = rmqr_frame_put(at, 8, body.len);
    size = amqp_encode_properties(AMQP_BASIC_CLASS, (void *)properties,
                                  (amqp_bytes_t){RMQR_JOINED_PART, at});
    if (size < 0 || !rmqr_link_has_room(link, body.len))
        return false;
    next = rmqr_frame_enclose(next, AMQP_FRAME_HEADER, channel, at + size);
    if (body.len > 0)
        next = rmqr_frame_enclose(next, AMQP_FRAME_BODY, channel,
                                  mempcpy(next + RMQR_FRAME_START, body.bytes, body.len));

    cork(link, true);
    if (!rmqr_refresh_write(writer, link->connection, frames, (size_t)(next - frames),
                            rmqr_now_ms() + link->options->network_timeout_ms))
        rmqr_error_set(&link->error, RMQR_E_CONNECTION, "the connection broke while sending");
    return true;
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

static void await_replies(rmqr_link *link, int channel, int count, amqp_method_number_t to,
                          int64_t asked_at_ms) {
    int64_t deadline_ms = asked_at_ms + link->options->network_timeout_ms;
    if (link->deadline_ms)
        deadline_ms = rmqr_min(deadline_ms, link->deadline_ms);
    link->awaited_channel = channel;
    link->replies_due = count;
    while (link->replies_due > 0 && rmqr_link_ok(link)) {
        rmqr_link_wait(link, -1, false, deadline_ms);
        if (link->replies_due > 0 && rmqr_now_ms() >= deadline_ms)
            rmqr_error_set(rmqr_link_failure(link), RMQR_E_TIMEOUT,
                           "the broker did not answer %s within %" PRId64 " ms",
                           amqp_method_name(to), link->options->network_timeout_ms);
    }
    link->replies_due = 0;
    link->round_trip_ms = rmqr_min(link->round_trip_ms, rmqr_now_ms() - asked_at_ms);
}

void rmqr_link_open_channels(rmqr_link *link, int first, int last) {
    for (int channel = first; channel <= last; channel++)
        rmqr_link_send_method(link, (amqp_channel_t)channel, AMQP_CHANNEL_OPEN_METHOD,
                              &(amqp_channel_open_t){amqp_empty_bytes});
    await_replies(link, first == last ? first : RMQR_ANY_CHANNEL, last - first + 1,
                  AMQP_CHANNEL_OPEN_METHOD, rmqr_now_ms());
}

rmqr_status rmqr_link_call(rmqr_link *link, amqp_channel_t channel, amqp_method_number_t id,
                           void *method, amqp_method_t *reply, rmqr_error *error) {
    if (channel == RMQR_SIDE_CHANNEL && !link->side_channel_open)
        rmqr_link_open_channels(link, channel, channel);
    int64_t asked_at_ms = rmqr_now_ms();
    rmqr_link_send_now(link, &(amqp_frame_t){AMQP_FRAME_METHOD, channel, {.method = {id, method}}});
    await_replies(link, channel, 1, id, asked_at_ms);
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

rmqr_status rmqr_link_ask(rmqr_link *link, amqp_method_number_t id, void *method,
                          rmqr_error *error) {
    return rmqr_link_call(link, RMQR_SIDE_CHANNEL, id, method, NULL, error);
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
