#include "message/record.h"

#include "base/text.h"
#include "message/wire.h"

#include <stdio.h>
#include <time.h>

/* RFC 3339, UTC, with milliseconds. */
static void format_time(char out[32], int64_t unix_ms) {
    time_t seconds = (time_t)(unix_ms / 1000);
    struct tm utc = {0};
    gmtime_r(&seconds, &utc);
    size_t length = strftime(out, 32, "%Y-%m-%dT%H:%M:%S", &utc);
    (void)snprintf(out + length, 32 - length, ".%03dZ", (int)(unix_ms % 1000));
}

static void note_failure(amqp_field_value_t *values, const rmqr_record *record,
                         const char *failed_at) {
    amqp_bytes_t reason = amqp_cstring_bytes(record->reason);
    amqp_bytes_t first = reason;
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
        values[RMQR_H_FIRST_FAILED_AT] = rmqr_text_field(failed_at);
    values[RMQR_H_FAILED_AT] = rmqr_text_field(failed_at);
    values[RMQR_H_FAILED_BY] = rmqr_text_field(record->failed_by);
    values[RMQR_H_CODE] = rmqr_int_field(record->code);
}

static void set_count(amqp_field_value_t *value, int count) {
    *value = count > 0 ? rmqr_int_field(count) : (amqp_field_value_t){0};
}

rmqr_draft_result rmqr_record_draft(rmqr_draft *draft, const rmqr_content *content,
                                    rmqr_record *record, size_t frame_max) {
    rmqr_headers ours;
    amqp_field_value_t *values = ours.values;
    rmqr_headers_read_for(&ours, &content->properties, amqp_cstring_bytes(record->queue));

    /* Every header that cannot be shed is written anew, so that its size is known. */
    values[RMQR_H_QUEUE] = rmqr_text_field(record->queue);
    values[RMQR_H_RETRY_COUNT] = rmqr_int_field(record->retry_count);
    values[RMQR_H_RULE_COUNTS] = record->rule_counts && *record->rule_counts
                                     ? rmqr_text_field(record->rule_counts)
                                     : (amqp_field_value_t){0};
    set_count(&values[RMQR_H_CRASH_COUNT], record->crash_count);
    set_count(&values[RMQR_H_REPLAY_COUNT], rmqr_headers_count(&ours, RMQR_H_REPLAY_COUNT));
    amqp_bytes_t exchange = content->exchange;
    amqp_bytes_t routing_key = content->routing_key;
    rmqr_field_text(&values[RMQR_H_EXCHANGE], &exchange);
    rmqr_field_text(&values[RMQR_H_ROUTING_KEY], &routing_key);
    values[RMQR_H_EXCHANGE] = rmqr_bytes_field(exchange);
    values[RMQR_H_ROUTING_KEY] = rmqr_bytes_field(routing_key);
    if (record->reason) {
        format_time(draft->failed_at, record->failed_at_ms);
        note_failure(values, record, draft->failed_at);
    }

    amqp_basic_properties_t properties = rmqr_properties_tidy(&content->properties);
    values[RMQR_H_PRIORITY].kind = 0;
    if (record->delay_ms > 0 && record->lanes_have_priorities &&
        properties.priority > RMQR_NORMAL_PRIORITY) {
        values[RMQR_H_PRIORITY] = rmqr_int_field(properties.priority);
        properties.priority = RMQR_NORMAL_PRIORITY;
    }

    size_t budget = frame_max - RMQR_HEADER_FRAME_OVERHEAD -
                    (record->delay_ms > 0 ? RMQR_LANE_MARGIN : RMQR_QUEUE_MARGIN);
    bool dead = record->failure_class != RMQR_ALIVE;
    if (dead)
        values[RMQR_H_CLASS] = rmqr_text_field(rmqr_class_name(record->failure_class));
    rmqr_draft_result result =
        rmqr_draft_write(draft, &properties, &ours, record->delay_ms, budget, false);
    if (result != RMQR_DRAFT_TOO_BIG || !dead)
        return result;

    record->failure_class = RMQR_CLASS_OVERSIZE;
    values[RMQR_H_CLASS] = rmqr_text_field(rmqr_class_name(record->failure_class));
    result = rmqr_draft_write(draft, &properties, &ours, 0, budget, true);
    return result == RMQR_DRAFT_NO_MEMORY ? result : RMQR_DRAFT_WHOLE;
}
