#include "message/record.h"

#include "base/text.h"
#include "message/wire.h"

static void note_failure(amqp_field_value_t *values, const rmqr_record *record, rmqr_draft *draft) {
    const char *failed_at = draft->failed_at;
    const char *first_failed_at = failed_at;
    amqp_bytes_t reason = amqp_cstring_bytes(record->reason);
    amqp_bytes_t first = reason;
    if (record->first_reason) {
        first = amqp_cstring_bytes(record->first_reason);
        rmqr_moment_write(draft->first_failed_at, record->first_failed_at_ms);
        first_failed_at = draft->first_failed_at;
    }
    if (!rmqr_field_text(&values[RMQR_H_FIRST_REASON], &first))
        rmqr_field_text(&values[RMQR_H_REASON], &first);
    values[RMQR_H_FIRST_REASON] = rmqr_bytes_field(first);
    if (rmqr_bytes_equal(first, reason))
        values[RMQR_H_FIRST_REASON].kind = 0;
    values[RMQR_H_REASON] = rmqr_bytes_field(reason);

    amqp_bytes_t text = {0};
    if (!rmqr_field_text(&values[RMQR_H_ID], &text) || text.len == 0)
        values[RMQR_H_ID] = rmqr_text_field(record->new_id);
    if (!rmqr_field_text(&values[RMQR_H_FIRST_FAILED_AT], &text))
        values[RMQR_H_FIRST_FAILED_AT] = rmqr_text_field(first_failed_at);
    /* The breaker needs to know when a replay began to spend its fresh retries. */
    if (record->failure_class != RMQR_ALIVE || !values[RMQR_H_REPLAY_COUNT].kind)
        values[RMQR_H_FAILED_AGAIN_AT].kind = 0;
    else if (!rmqr_field_text(&values[RMQR_H_FAILED_AGAIN_AT], &text))
        values[RMQR_H_FAILED_AGAIN_AT] = rmqr_text_field(failed_at);
    values[RMQR_H_FAILED_AT] = rmqr_text_field(failed_at);
    values[RMQR_H_FAILED_BY] = rmqr_text_field(record->failed_by);
    values[RMQR_H_CODE] = rmqr_int_field(record->code);
}

static void note_story(amqp_field_value_t *value, const rmqr_record *record, rmqr_draft *draft) {
    rmqr_story *story = &draft->story;
    amqp_bytes_t earlier = amqp_empty_bytes;
    rmqr_field_text(value, &earlier);
    story->length = 0;
    rmqr_story_append(story, earlier);
    rmqr_story_append(story, record->tried_since);
    if (record->reason && record->attempt > 0)
        rmqr_story_add(story, &(rmqr_story_line){record->attempt, draft->failed_at, record->code,
                                                 record->failed_by, record->reason});
    *value = story->length > 0 ? rmqr_bytes_field(rmqr_story_text(story)) : (amqp_field_value_t){0};
}

static void set_count(amqp_field_value_t *value, int count) {
    *value = count > 0 ? rmqr_int_field(count) : (amqp_field_value_t){0};
}

static void note_counts(rmqr_headers *ours, const rmqr_record *record) {
    amqp_field_value_t *values = ours->values;
    /* Every header that cannot be shed is written anew, so that its size is known. */
    values[RMQR_H_QUEUE] = rmqr_text_field(record->queue);
    values[RMQR_H_RETRY_COUNT] = rmqr_int_field(record->retry_count);
    values[RMQR_H_RULE_COUNTS] = record->rule_counts && *record->rule_counts
                                     ? rmqr_text_field(record->rule_counts)
                                     : (amqp_field_value_t){0};
    set_count(&values[RMQR_H_CRASH_COUNT], record->crash_count);
    set_count(&values[RMQR_H_REPLAY_COUNT], rmqr_headers_count(ours, RMQR_H_REPLAY_COUNT));
    /* A dead letter has no deadline, so that a replay by any tool gives it a fresh start. */
    values[RMQR_H_DEADLINE].kind = 0;
    if (record->expires_at_ms && record->failure_class == RMQR_ALIVE)
        values[RMQR_H_DEADLINE] = rmqr_long_field(record->expires_at_ms);
}

static void note_route(amqp_field_value_t *values, const rmqr_content *content) {
    amqp_bytes_t exchange = content->exchange;
    amqp_bytes_t routing_key = content->routing_key;
    rmqr_field_text(&values[RMQR_H_EXCHANGE], &exchange);
    rmqr_field_text(&values[RMQR_H_ROUTING_KEY], &routing_key);
    values[RMQR_H_EXCHANGE] = rmqr_bytes_field(exchange);
    values[RMQR_H_ROUTING_KEY] = rmqr_bytes_field(routing_key);
}

static rmqr_draft_result draft_alive(rmqr_draft *draft, const amqp_basic_properties_t *properties,
                                     const rmqr_headers *ours, const rmqr_record *record,
                                     size_t room) {
    amqp_bytes_t signature = record->sender.len > 0
                                 ? rmqr_signer_signature(record->signer, record->likely_login)
                                 : amqp_empty_bytes;
    room -= record->delay_ms > 0 ? RMQR_LANE_MARGIN : RMQR_QUEUE_MARGIN;
    room -= signature.len > 0 ? 1 + signature.len : 0;
    rmqr_draft_result result =
        rmqr_draft_write(draft, properties, ours, record->delay_ms, room, RMQR_SHED_DETAILS);
    if (signature.len > 0) {
        draft->properties._flags |= AMQP_BASIC_USER_ID_FLAG;
        draft->properties.user_id = signature;
    }
    return result;
}

static rmqr_draft_result draft_dead(rmqr_draft *draft, const amqp_basic_properties_t *properties,
                                    rmqr_headers *ours, rmqr_record *record, size_t room) {
    room -= RMQR_QUEUE_MARGIN;
    ours->values[RMQR_H_CLASS] = rmqr_text_field(rmqr_class_name(record->failure_class));
    rmqr_draft_result result = rmqr_draft_write(draft, properties, ours, 0, room, RMQR_SHED_OURS);
    if (result != RMQR_DRAFT_TOO_BIG)
        return result;
    record->failure_class = RMQR_CLASS_OVERSIZE;
    ours->values[RMQR_H_CLASS] = rmqr_text_field(rmqr_class_name(record->failure_class));
    result = rmqr_draft_write(draft, properties, ours, 0, room, RMQR_SHED_ANYTHING);
    return result == RMQR_DRAFT_NO_MEMORY ? result : RMQR_DRAFT_WHOLE;
}

/* Points `properties` to a sendable twin, if that is needed. False if there is no memory. */
static bool mend(rmqr_draft *draft, amqp_basic_properties_t *properties, rmqr_headers *ours) {
    rmqr_content_release(draft->mended);
    draft->mended = NULL;
    if (rmqr_properties_size(properties) < RMQR_UNSENDABLE)
        return true;
    draft->mended = rmqr_content_clone(&(rmqr_content){.properties = *properties});
    if (!draft->mended)
        return false;
    *properties = draft->mended->properties;
    if (rmqr_spell_out_non_finite(&properties->headers, draft->altered))
        ours->values[RMQR_H_ALTERED] = rmqr_text_field(draft->altered);
    return true;
}

rmqr_draft_result rmqr_record_draft(rmqr_draft *draft, const rmqr_content *content,
                                    rmqr_record *record, size_t frame_max) {
    rmqr_headers ours;
    amqp_field_value_t *values = ours.values;
    rmqr_headers_read_for(&ours, &content->properties, amqp_cstring_bytes(record->queue));
    note_counts(&ours, record);
    note_route(values, content);
    if (record->reason) {
        rmqr_moment_write(draft->failed_at, record->failed_at_ms);
        note_failure(values, record, draft);
    }
    note_story(&values[RMQR_H_HISTORY], record, draft);

    amqp_basic_properties_t properties = rmqr_properties_tidy(&content->properties);
    if (!mend(draft, &properties, &ours))
        return RMQR_DRAFT_NO_MEMORY;
    /* We may have learned only since the delivery that its signature is our own. */
    if (record->sender.len == 0 && rmqr_signer_is(record->signer, properties.user_id))
        record->sender = rmqr_signed_sender(&ours, &content->properties);
    /* Only the sender that we believe is signed for, whatever the header said before. */
    if (record->sender.len > 0) {
        values[RMQR_H_USER_ID] = rmqr_bytes_field(record->sender);
        properties._flags &= ~(amqp_flags_t)AMQP_BASIC_USER_ID_FLAG;
    }
    values[RMQR_H_PRIORITY].kind = 0;
    if (record->delay_ms > 0 && record->lanes_have_priorities &&
        properties.priority > RMQR_NORMAL_PRIORITY) {
        values[RMQR_H_PRIORITY] = rmqr_int_field(properties.priority);
        properties.priority = RMQR_NORMAL_PRIORITY;
    }

    size_t room = frame_max - RMQR_HEADER_FRAME_OVERHEAD;
    return record->failure_class == RMQR_ALIVE
               ? draft_alive(draft, &properties, &ours, record, room)
               : draft_dead(draft, &properties, &ours, record, room);
}
