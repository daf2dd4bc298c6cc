#include "core/message.h"

#include "base/text.h"
#include "message/wire.h"

#include <stdlib.h>
#include <string.h>

/* A copy brings its deadline. Its expiration, if a shovel has kept that, is only its delay. */
static void start_deadline(rmqr_message *message) {
    rmqr_content *content = message->content;
    if (message->history.is_copy || !(content->properties._flags & AMQP_BASIC_EXPIRATION_FLAG))
        return;
    amqp_field_value_t expiration = rmqr_bytes_field(content->properties.expiration);
    int64_t life_ms = 0;
    if (!rmqr_field_ms(&expiration, &life_ms))
        return;
    /* It is kept with the content, which a stand-in shares. */
    if (!content->seen_at_ms)
        content->seen_at_ms = rmqr_context_unix_ms(message->context);
    message->history.expires_at_ms = content->seen_at_ms + life_ms;
}

static void warn_of_stranger(rmqr_context *context, amqp_bytes_t login) {
    const rmqr_options *options = &context->config.options;
    if (!options->on_event || !context->signer ||
        atomic_exchange(&context->signer->has_warned_of_a_stranger, true))
        return;
    char line[2 * RMQR_NAME_SIZE];
    rmqr_text_format(
        line, sizeof line,
        "a retry is signed by the login '%.*s', which this worker does not know as its "
        "own, so the handler sees no user_id; if workers of this queue use that login, "
        "add it to %s",
        RMQR_BYTES_ARGS(login), RMQR_OPTION(options, "trusted_logins"));
    context->notify(context, RMQR_EVENT_WARNING, line);
}

/*
 * A signature that we do not trust gives no sender at all. It may be another worker's, and to show
 * that would lend the worker's rights to whoever sent the message.
 */
void rmqr_message_check_signature(rmqr_message *message) {
    rmqr_context *context = message->context;
    const rmqr_options *options = &context->config.options;
    amqp_bytes_t login = message->content->properties.user_id;
    bool trusted = rmqr_options_trust(options, login);
    /* This comes first, since another thread may learn the name at any moment. */
    bool may_yet_be_ours = !trusted && rmqr_signer_need_name(context->signer);
    message->shown = message->content->properties;
    if (trusted || rmqr_signer_is(context->signer, login)) {
        message->shown.user_id = message->history.signed_sender;
        return;
    }
    message->shown._flags &= ~(amqp_flags_t)AMQP_BASIC_USER_ID_FLAG;
    message->shown.user_id = amqp_empty_bytes;
    /* A handler waits for the name, and the signature is then checked again. */
    if (!may_yet_be_ours || !options->handler)
        warn_of_stranger(context, login);
}

bool rmqr_message_doubts_signature(const rmqr_message *message) {
    return message->history.signed_sender.len > 0 && message->shown.user_id.len == 0;
}

static bool has_retries_left(const rmqr_message *message) {
    int retries = message->context->config.options.policy.retries;
    return message->history.retry_count < retries ||
           rmqr_message_spent(message).by_policy < retries;
}

void rmqr_message_init(rmqr_message *message, rmqr_context *context, rmqr_content *content) {
    const rmqr_config *config = &context->config;
    memset(message, 0, offsetof(rmqr_message, reason) + 1);
    message->plan.id[0] = '\0';
    message->story.length = 0;
    message->context = context;
    message->content = content;
    message->history = rmqr_history_of(content, amqp_cstring_bytes(config->options.queue));
    /* A stand-in shares its content with a handler that is still reading it. */
    if (message->history.priority && content->properties.priority != message->history.priority)
        content->properties.priority = message->history.priority;
    if (message->history.signed_sender.len > 0)
        rmqr_message_check_signature(message);
    start_deadline(message);
    message->immediate_retries = config->options.policy.immediate_retries;
    message->retries_left = has_retries_left(message);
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

uint64_t rmqr_message_identity(const rmqr_message *message) {
    amqp_bytes_t id = message->history.failure_id;
    if (id.len == 0)
        id = amqp_cstring_bytes(message->plan.id);
    return rmqr_hash(id.bytes, id.len);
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
    const rmqr_plan *plan = &message->plan;
    bool has_own_copy = plan->purpose != RMQR_FOR_FOLLOW_UPS && plan->purpose != RMQR_FOR_DISCARD &&
                        !plan->in_place;
    if (has_own_copy && !rmqr_message_add_copy(message, rmqr_content_retain(message->content)))
        return false;
    const rmqr_record *record = &plan->record;
    if (has_own_copy && record->failure_class == RMQR_ALIVE && record->sender.len > 0 &&
        !record->likely_login)
        rmqr_signer_need_name(message->context->signer);
    message->stage = RMQR_STAGE_COPYING;
    message->outcome = RMQR_PENDING;
    rmqr_count(message->context, RMQR_COUNT_COPIES_IN_FLIGHT, 1);
    return true;
}

static void set_attempts(rmqr_message *message, int retry_count, const char *rule_counts) {
    rmqr_history *history = &message->history;
    history->retry_count = retry_count;
    memcpy(message->rule_counts, rule_counts, strlen(rule_counts) + 1);
    history->rule_counts = amqp_cstring_bytes(message->rule_counts);
    if (history->failure_id.len == 0)
        history->failure_id = amqp_cstring_bytes(message->plan.id);
    message->retries_left = has_retries_left(message);
}

void rmqr_message_prepare_retry(rmqr_message *message) {
    rmqr_note_attempt(message);
    set_attempts(message, message->plan.record.retry_count, message->plan.rule_counts);
    if (!message->history.first_failed_at_ms)
        message->history.first_failed_at_ms = message->plan.record.failed_at_ms;
    if (!message->retried_in_place)
        memcpy(message->first_reason, message->reason, strlen(message->reason) + 1);
    message->retried_in_place = true;
    message->result = RMQR_UNJUDGED;
    message->reason[0] = '\0';
    message->emit_failure = NULL;
    message->retry_after_ms = 0;
    message->deadline_ms = RMQR_NEVER;
    message->kept = message->finished = message->reported = false;
}

void rmqr_message_take_attempts(rmqr_message *message, const rmqr_message *from) {
    if (!from->retried_in_place)
        return;
    message->retried_in_place = true;
    message->in_place_ms = from->in_place_ms;
    memcpy(message->plan.id, from->plan.id, sizeof message->plan.id);
    memcpy(message->first_reason, from->first_reason, strlen(from->first_reason) + 1);
    set_attempts(message, from->history.retry_count, from->rule_counts);
    message->history.first_failed_at_ms = from->history.first_failed_at_ms;
    /* Until the first delayed retry, the handler's thread may be adding immediate ones. */
    if (from->history.retry_count > 0 || from->immediate_retries == 0)
        rmqr_story_append(&message->story, rmqr_story_text(&from->story));
}

amqp_bytes_t rmqr_message_body(const rmqr_message *message) { return message->content->body; }

const amqp_basic_properties_t *rmqr_message_properties(const rmqr_message *message) {
    return message->history.signed_sender.len > 0 ? &message->shown : &message->content->properties;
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

bool rmqr_message_expires_within(const rmqr_message *message, int64_t delay_ms) {
    return message->history.expires_at_ms &&
           message->context->config.options.on_expiry != RMQR_EXPIRY_RUN &&
           rmqr_context_unix_ms(message->context) + delay_ms >= message->history.expires_at_ms;
}

/* The broker has found a first delivery to be in time. */
bool rmqr_message_is_expired(const rmqr_message *message) {
    return rmqr_message_expires_within(message, 0) &&
           (message->history.is_copy || rmqr_message_attempt(message) > 1);
}

bool rmqr_message_is_replayed(const rmqr_message *message) { return message->history.replayed; }

const char *rmqr_message_reason(const rmqr_message *message) { return message->reason; }

int rmqr_message_thread(const rmqr_message *message) { return message->runtime.thread; }
