/* What a handler can say of a message, and what is made of that. On the handler's thread. */
#include "base/text.h"
#include "core/outbox_outgoing.h"
#include "core/state.h"
#include "message/follow_up.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

/* A code that no program has a use for. It is the whole answer, so rmqr_settle can be given it. */
#define DISCARD_CODE (-0x44495343)

__attribute__((format(printf, 2, 0))) static void
write_reason(rmqr_message *message, const char *format, va_list arguments) {
    /* A little longer than is kept, so that the cut is made, and marked, at a whole character. */
    char text[sizeof message->reason + 8] = "";
    (void)vsnprintf(text, sizeof text, format, arguments);
    rmqr_text_valid(message->reason, sizeof message->reason, amqp_cstring_bytes(text));
}

int rmqr_fail(rmqr_message *message, int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_reason(message, format, arguments);
    va_end(arguments);
    return code ? code : -1;
}

int rmqr_discard(rmqr_message *message, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_reason(message, format, arguments);
    va_end(arguments);
    return DISCARD_CODE;
}

void rmqr_retry_after_ms(rmqr_message *message, int64_t delay_ms) {
    message->retry_after_ms = rmqr_max(delay_ms, 1);
}

/* The broker would refuse it every time. One that the handler set is the handler's affair. */
static bool has_inherited_a_strangers_id(const rmqr_message *message,
                                         const amqp_basic_properties_t *properties) {
    const amqp_basic_properties_t *cause = rmqr_message_properties(message);
    return properties->_flags & cause->_flags & AMQP_BASIC_USER_ID_FLAG &&
           properties->user_id.bytes == cause->user_id.bytes &&
           !rmqr_signer_is(message->context->signer, properties->user_id);
}

void rmqr_emit(rmqr_message *message, const char *exchange, const char *routing_key,
               const amqp_basic_properties_t *properties, amqp_bytes_t body) {
    rmqr_content parts = rmqr_outgoing(exchange, routing_key, properties, body);
    if (has_inherited_a_strangers_id(message, &parts.properties))
        parts.properties._flags &= ~(amqp_flags_t)AMQP_BASIC_USER_ID_FLAG;
    const char *fault = rmqr_outgoing_fault(&parts);
    rmqr_content *follow_up =
        fault ? NULL
              : rmqr_follow_up_new(&parts, &message->content->properties, RMQR_OUTGOING_BUDGET);
    rmqr_copy *copy = rmqr_message_add_copy(message, follow_up);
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

static rmqr_verdict classify(rmqr_message *message, int code) {
    const rmqr_options *options = &message->context->config.options;
    if (code == DISCARD_CODE || rmqr_codes_have(&options->discard_codes, code))
        return RMQR_DISCARD;
    if (rmqr_codes_have(&options->poison_codes, code))
        return RMQR_POISON;
    return options->classifier ? options->classifier(message, code, options->classifier_context)
                               : RMQR_TRANSIENT;
}

void rmqr_judge(rmqr_message *message, int code) {
    message->code = code == DISCARD_CODE ? ECANCELED : code;
    if (code != 0) {
        if (!*message->reason)
            message->code = rmqr_fail(message, message->code, "error %d", message->code);
        rmqr_verdict verdict = classify(message, code);
        message->poison = verdict == RMQR_POISON || verdict == RMQR_DISCARD;
        message->ending = verdict == RMQR_DISCARD ? RMQR_ENDS_DISCARDED : RMQR_ENDS_DEAD;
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

/* Its letter keeps the last failure's reason, which says why it did not succeed in time. */
bool rmqr_judge_expired(rmqr_message *message) {
    if (!rmqr_message_is_expired(message))
        return false;
    rmqr_headers ours;
    rmqr_headers_read(&ours, &message->content->properties);
    amqp_bytes_t reason = amqp_cstring_bytes("its deadline passed before it could run");
    int32_t code = ETIME;
    rmqr_field_text(&ours.values[RMQR_H_REASON], &reason);
    rmqr_field_int(&ours.values[RMQR_H_CODE], &code);
    rmqr_text_valid(message->reason, sizeof message->reason, reason);
    message->code = code ? code : ETIME;
    message->result = RMQR_FAILED;
    message->poison = true;
    message->ending = RMQR_ENDS_UNRUN;
    return true;
}

void rmqr_take_judgement(rmqr_message *message, rmqr_message *judged) {
    rmqr_list_splice(&message->copies, &judged->copies);
    message->history.expires_at_ms = judged->history.expires_at_ms;
    message->tries = judged->tries;
    message->result = judged->result;
    message->code = judged->code;
    message->poison = judged->poison;
    message->ending = judged->ending;
    message->retry_after_ms = judged->retry_after_ms;
    memcpy(message->reason, judged->reason, strlen(judged->reason) + 1);
    rmqr_story_append(&message->story, rmqr_story_text(&judged->story));
}

void rmqr_note_attempt(rmqr_message *message) {
    char now[RMQR_MOMENT_SIZE];
    rmqr_moment_write(now, rmqr_context_unix_ms(message->context));
    rmqr_story_add(&message->story,
                   &(rmqr_story_line){rmqr_message_attempt(message), now, message->code,
                                      message->context->failed_by, message->reason});
}

bool rmqr_take_immediate_retry(rmqr_message *message) {
    if (message->result != RMQR_FAILED || message->poison || message->retry_after_ms > 0 ||
        message->history.retry_count > 0 || message->tries == message->immediate_retries ||
        rmqr_message_expires_within(message, 0))
        return false;
    rmqr_note_attempt(message);
    message->tries++;
    message->result = RMQR_UNJUDGED;
    message->reason[0] = '\0';
    message->emit_failure = NULL;
    return true;
}
