#include "support/received.h"

#include "support/wait.h"

#include <stdlib.h>
#include <string.h>

static char *new_text(received *message, size_t length) {
    char *text = amqp_pool_alloc(&message->pool, length + 1);
    if (!text)
        fail_test("out of memory");
    text[length] = '\0';
    return text;
}

static char *keep(received *message, amqp_bytes_t bytes) {
    char *text = new_text(message, bytes.len);
    if (bytes.len > 0)
        memcpy(text, bytes.bytes, bytes.len);
    return text;
}

static amqp_frame_t expect_frame(test_client *client, int type) {
    amqp_frame_t frame = client_next_frame(client);
    if (frame.frame_type != type)
        fail_test("get: a frame of type %d came instead of %d", frame.frame_type, type);
    return frame;
}

static void read_properties(test_client *client, received *message) {
    amqp_frame_t frame = expect_frame(client, AMQP_FRAME_HEADER);
    amqp_bytes_t raw = frame.payload.properties.raw;
    /* Decoded properties point into the encoded ones, so decoding a copy copies everything. */
    raw.bytes = keep(message, raw);
    void *decoded;
    if (amqp_decode_properties(AMQP_BASIC_CLASS, &message->pool, raw, &decoded) < 0)
        fail_test("get: cannot decode the properties");
    message->properties = *(amqp_basic_properties_t *)decoded;
    message->properties_size = raw.len;
    if (message->properties._flags & AMQP_BASIC_HEADERS_FLAG)
        message->headers = message->properties.headers;
    message->body.len = (size_t)frame.payload.properties.body_size;
}

static void read_body(test_client *client, received *message) {
    char *body = new_text(message, message->body.len);
    for (size_t at = 0; at < message->body.len;) {
        amqp_bytes_t part = expect_frame(client, AMQP_FRAME_BODY).payload.body_fragment;
        if (part.len > message->body.len - at)
            fail_test("get: the body is longer than announced");
        memcpy(body + at, part.bytes, part.len);
        at += part.len;
    }
    message->body.bytes = body;
}

received *client_try_get(test_client *client, const char *queue) {
    amqp_maybe_release_buffers(client->connection);
    amqp_rpc_reply_t reply =
        amqp_basic_get(client->connection, CLIENT_CHANNEL, amqp_cstring_bytes(queue), 1);
    check_reply(reply, "get");
    if (reply.reply.id != AMQP_BASIC_GET_OK_METHOD)
        return NULL;

    const amqp_basic_get_ok_t *ok = reply.reply.decoded;
    received *message = must_alloc(sizeof *message);
    init_amqp_pool(&message->pool, 4096);
    message->exchange = keep(message, ok->exchange);
    message->routing_key = keep(message, ok->routing_key);
    message->redelivered = ok->redelivered;
    read_properties(client, message);
    read_body(client, message);
    return message;
}

received *client_get(test_client *client, const char *queue, int64_t timeout_ms) {
    const int64_t deadline = now_ms() + timeout_ms;
    for (;;) {
        received *message = client_depth(client, queue) > 0 ? client_try_get(client, queue) : NULL;
        if (message)
            return message;
        if (now_ms() > deadline)
            fail_test("no message reached %s in %lld ms", queue, (long long)timeout_ms);
        sleep_ms(10);
    }
}

const char *received_text(received *message, const char *header) {
    return keep(message, table_bytes(message->headers, header));
}

void received_free(received *message) {
    if (message)
        empty_amqp_pool(&message->pool);
    free(message);
}
