#include "core/message.h"

#include "base/numbers.h"
#include "message/wire.h"

#include <stdlib.h>
#include <string.h>

void rmqr_message_init(rmqr_message *message, rmqr_context *context, rmqr_content *content) {
    const rmqr_config *config = &context->config;
    memset(message, 0, offsetof(rmqr_message, reason) + 1);
    message->plan.id[0] = '\0';
    message->context = context;
    message->content = content;
    message->history = rmqr_history_of(content, amqp_cstring_bytes(config->options.queue));
    /* A stand-in shares its content with a handler that is still reading it. */
    if (message->history.priority && content->properties.priority != message->history.priority)
        content->properties.priority = message->history.priority;
    message->immediate_retries = config->options.policy.immediate_retries;
    message->retries_left = rmqr_message_spent(message).by_policy < config->options.policy.retries;
    message->deadline_ms = RMQR_NEVER;
    message->outcome = RMQR_PENDING;
    rmqr_list_init(&message->node);
    rmqr_list_init(&message->unacked);
    rmqr_list_init(&message->copies);
}

rmqr_message *rmqr_message_create(rmqr_context *context, rmqr_content *content) {
    rmqr_message *message = content ? malloc(sizeof *message) : NULL;
    if (message)
        rmqr_message_init(message, context, content);
    else
        rmqr_content_release(content);
    return message;
}

void rmqr_message_destroy(rmqr_message *message) {
    rmqr_message_drop_copies(message);
    rmqr_content_release(message->content);
    free(message);
}

rmqr_spent rmqr_message_spent(const rmqr_message *message) {
    const rmqr_history *history = &message->history;
    return rmqr_spent_read(&message->context->config.options.policy, history->retry_count,
                           history->rule_counts.bytes, history->rule_counts.len);
}

int rmqr_message_deliveries(const rmqr_message *message) {
    int32_t deliveries = 0;
    rmqr_field_int(rmqr_message_header(message, "x-delivery-count"), &deliveries);
    return deliveries;
}

rmqr_copy *rmqr_message_add_copy(rmqr_message *message, rmqr_content *content) {
    rmqr_copy *copy = content ? malloc(sizeof *copy) : NULL;
    if (!copy) {
        rmqr_content_release(content);
        return NULL;
    }
    *copy = (rmqr_copy){.content = content};
    rmqr_list_append(&message->copies, &copy->publication.node);
    return copy;
}

void rmqr_copy_free(rmqr_copy *copy) {
    rmqr_content_release(copy->content);
    free(copy);
}

void rmqr_message_drop_copies(rmqr_message *message) {
    for (rmqr_list *node; (node = rmqr_list_pop(&message->copies));)
        rmqr_copy_free(rmqr_copy_at(node));
}

bool rmqr_message_begin_copying(rmqr_message *message) {
    if (message->plan.purpose != RMQR_FOR_FOLLOW_UPS &&
        !rmqr_message_add_copy(message, rmqr_content_retain(message->content)))
        return false;
    message->stage = RMQR_STAGE_COPYING;
    message->outcome = RMQR_PENDING;
    rmqr_count(message->context, RMQR_COUNT_COPIES_IN_FLIGHT, 1);
    return true;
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
    return !message->retries_left &&
           (message->history.retry_count > 0 || message->tries == message->immediate_retries);
}

bool rmqr_message_is_replayed(const rmqr_message *message) { return message->history.replayed; }

const char *rmqr_message_reason(const rmqr_message *message) { return message->reason; }

int rmqr_message_thread(const rmqr_message *message) { return message->runtime.thread; }
