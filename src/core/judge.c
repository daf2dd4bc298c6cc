/* What a handler can say of a message, and what is made of that. On the handler's thread. */
#include "base/text.h"
#include "core/state.h"
#include "message/wire.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

/* What RabbitMQ allows by default. */
#define USUAL_FRAME_MAX 131072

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

static const char *fault_of(const rmqr_content *follow_up) {
    if (follow_up->exchange.len > UINT8_MAX || follow_up->routing_key.len > UINT8_MAX)
        return "its exchange or routing key has more than 255 bytes";
    if (follow_up->body.len > 0 && !follow_up->body.bytes)
        return "its body has a length and no bytes";
    uint64_t size = rmqr_properties_size(&follow_up->properties);
    if (size >= RMQR_UNSENDABLE)
        return "its properties hold a name or short string over 255 bytes, a number that is not "
               "finite or an unknown type";
    return size > USUAL_FRAME_MAX - RMQR_HEADER_FRAME_OVERHEAD - RMQR_QUEUE_MARGIN
               ? "its properties do not fit a frame of 128 KiB"
               : NULL;
}

void rmqr_emit(rmqr_message *message, const char *exchange, const char *routing_key,
               const amqp_basic_properties_t *properties, amqp_bytes_t body) {
    rmqr_content parts = {.body = body,
                          .exchange = amqp_cstring_bytes(exchange),
                          .routing_key = amqp_cstring_bytes(routing_key)};
    if (properties)
        parts.properties = *properties;
    if (!(parts.properties._flags & AMQP_BASIC_DELIVERY_MODE_FLAG)) {
        parts.properties._flags |= AMQP_BASIC_DELIVERY_MODE_FLAG;
        parts.properties.delivery_mode = AMQP_DELIVERY_PERSISTENT;
    }
    const char *fault = fault_of(&parts);
    rmqr_copy *copy = fault ? NULL : rmqr_message_add_copy(message, rmqr_content_clone(&parts));
    if (copy)
        copy->follow_up = true;
    else
        message->emit_failure = fault ? fault : "out of memory";
}

bool rmqr_message_keep(rmqr_message *message) { return message->kept = message->inbox != NULL; }

void rmqr_message_finish(rmqr_message *message, int code) {
    rmqr_core *core = message->inbox->core;
    /* A late result is ignored, and the classifier's context may be gone by then. */
    if (!core->ended && rmqr_message_time_left_ms(message) > 0)
        rmqr_judge(message, code);
    core->driver->finish(core, message);
}

int64_t rmqr_message_time_left_ms(const rmqr_message *message) {
    if (message->deadline_ms == RMQR_NEVER)
        return INT64_MAX;
    rmqr_core *core = message->inbox->core;
    return rmqr_max(0, message->deadline_ms - core->driver->now_ms(core));
}

static bool is_poison(rmqr_message *message) {
    const rmqr_options *options = &message->context->config.options;
    for (size_t i = 0; i < options->poison_code_count; i++)
        if (options->poison_codes[i] == message->code)
            return true;
    return options->classifier &&
           options->classifier(message, message->code, options->classifier_context) == RMQR_POISON;
}

void rmqr_judge(rmqr_message *message, int code) {
    message->code = code;
    if (code != 0) {
        if (!*message->reason)
            message->code = rmqr_fail(message, code, "error %d", code);
        message->poison = is_poison(message);
    } else if (message->emit_failure) {
        /* A success with one follow-up missing would lose that one. */
        message->poison = false;
        message->code =
            rmqr_fail(message, EMSGSIZE, "a follow-up cannot be sent: %s", message->emit_failure);
    }
    message->result = message->code == 0 ? RMQR_SUCCEEDED : RMQR_FAILED;
    if (message->result == RMQR_FAILED)
        rmqr_message_drop_copies(message);
}

bool rmqr_take_immediate_retry(rmqr_message *message) {
    if (message->result != RMQR_FAILED || message->poison || message->retry_after_ms > 0 ||
        message->history.retry_count > 0 || message->tries == message->immediate_retries)
        return false;
    message->tries++;
    message->result = RMQR_UNJUDGED;
    message->reason[0] = '\0';
    message->emit_failure = NULL;
    return true;
}
