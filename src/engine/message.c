#include "engine/message.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "engine/engine.h"
#include "message/wire.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void rmqr_message_init(rmqr_message *message, const rmqr_config *config, rmqr_content *content) {
    /* All but the long reason: this is on every healthy message's path. */
    memset(message, 0, offsetof(rmqr_message, reason) + 1);
    message->content = content;
    message->history = rmqr_history_of(content, amqp_cstring_bytes(config->options.queue));
    if (message->history.priority)
        content->properties.priority = message->history.priority;
    message->retries = config->options.policy.retries;
    message->immediate_retries = config->options.policy.immediate_retries;
    message->outcome = RMQR_PENDING;
    rmqr_list_init(&message->node);
}

void rmqr_message_destroy(rmqr_message *message) {
    rmqr_content_release(message->content);
    free(message);
}

rmqr_message *rmqr_message_new(const rmqr_engine *engine, const amqp_basic_properties_t *properties,
                               amqp_bytes_t body, amqp_bytes_t exchange, amqp_bytes_t routing_key,
                               rmqr_error *error) {
    rmqr_content parts = {.body = body, .exchange = exchange, .routing_key = routing_key};
    if (properties)
        parts.properties = *properties;
    /* A copy can leave out a header that is unsendable, but not a property. */
    amqp_basic_properties_t fixed = parts.properties;
    fixed._flags &= ~(amqp_flags_t)AMQP_BASIC_HEADERS_FLAG;
    if (rmqr_properties_size(&fixed) >= RMQR_UNSENDABLE || (body.len > 0 && !body.bytes)) {
        rmqr_error_set(error, RMQR_E_INVALID,
                       "no broker delivered this message: a property has more than 255 bytes, or "
                       "the body has a length and no bytes");
        return NULL;
    }

    rmqr_content *content = rmqr_content_clone(&parts);
    rmqr_message *message = content ? malloc(sizeof *message) : NULL;
    if (!message) {
        rmqr_content_release(content);
        rmqr_error_no_memory(error);
        return NULL;
    }
    rmqr_message_init(message, &engine->config, content);
    return message;
}

amqp_bytes_t rmqr_message_body(const rmqr_message *message) { return message->content->body; }

const amqp_basic_properties_t *rmqr_message_properties(const rmqr_message *message) {
    return &message->content->properties;
}

const amqp_field_value_t *rmqr_message_header(const rmqr_message *message, const char *name) {
    const amqp_basic_properties_t *properties = &message->content->properties;
    return properties->_flags & AMQP_BASIC_HEADERS_FLAG
               ? rmqr_table_find(&properties->headers, name)
               : NULL;
}

amqp_bytes_t rmqr_message_exchange(const rmqr_message *message) {
    return message->history.exchange;
}

amqp_bytes_t rmqr_message_routing_key(const rmqr_message *message) {
    return message->history.routing_key;
}

int rmqr_message_attempt(const rmqr_message *message) {
    int64_t delayed = message->history.retry_count;
    int64_t immediate = delayed > 0 ? message->immediate_retries : message->tries;
    return (int)rmqr_min(1 + immediate + delayed, INT32_MAX);
}

bool rmqr_message_is_last_attempt(const rmqr_message *message) {
    int delayed = message->history.retry_count;
    return delayed >= message->retries &&
           (delayed > 0 || message->tries == message->immediate_retries);
}

bool rmqr_message_is_replayed(const rmqr_message *message) { return message->history.replayed; }

const char *rmqr_message_reason(const rmqr_message *message) { return message->reason; }

int rmqr_fail(rmqr_message *message, int code, const char *format, ...) {
    /* A little longer than is kept, so that the cut is made, and marked, at a whole character. */
    char text[sizeof message->reason + 8] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    rmqr_text_valid(message->reason, sizeof message->reason, amqp_cstring_bytes(text));
    return code ? code : -1;
}

void rmqr_retry_after_ms(rmqr_message *message, int64_t delay_ms) {
    message->retry_after_ms = rmqr_max(delay_ms, 1);
}

bool rmqr_keep_alive(rmqr_message *message) {
    return !message->host || rmqr_host_beat(message->host);
}

bool rmqr_host_beat(rmqr_host *host) {
    int64_t now_ms = rmqr_now_ms();
    if (host->status != AMQP_STATUS_OK || now_ms < host->beat_at_ms)
        return host->status == AMQP_STATUS_OK;
    int interval_s = amqp_get_heartbeat(host->connection);
    host->beat_at_ms = now_ms + rmqr_max(interval_s, 1) * 250;
    /* An alarm can fill the socket of a host that publishes, and a send would then block. */
    struct pollfd socket = {.fd = amqp_get_sockfd(host->connection), .events = POLLOUT};
    if (socket.fd < 0)
        host->status = AMQP_STATUS_SOCKET_CLOSED;
    else if (interval_s > 0 && poll(&socket, 1, 0) > 0)
        host->status =
            amqp_send_frame(host->connection, &(amqp_frame_t){.frame_type = AMQP_FRAME_HEARTBEAT});
    return host->status == AMQP_STATUS_OK;
}
