#include "dlq/filter.h"

#include "base/text.h"
#include "message/headers.h"
#include "message/wire.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

struct rmqr_filter {
    rmqr_filter *next;
    rmqr_filter_kind kind;
    int64_t time_ms;
    amqp_bytes_t value;
    void *other_ids; /* a tsearch tree of filters, since ids may come by the million */
    char name[];     /* followed by the value's bytes */
};

static bool are_alternatives(const rmqr_filter *a, const rmqr_filter *b) {
    return a->kind == b->kind && strcmp(a->name, b->name) == 0;
}

static int by_value(const void *a, const void *b) {
    amqp_bytes_t left = ((const rmqr_filter *)a)->value;
    amqp_bytes_t right = ((const rmqr_filter *)b)->value;
    if (left.len != right.len)
        return left.len > right.len ? 1 : -1;
    return memcmp(left.bytes, right.bytes, left.len);
}

/* Takes `id`, even if it fails. */
static bool add_other_id(rmqr_filter *first, rmqr_filter *id) {
    rmqr_filter **found = tsearch(id, &first->other_ids, by_value);
    if (!found || *found != id)
        free(id);
    return found;
}

bool rmqr_filter_add(rmqr_filter **list, rmqr_filter_kind kind, const char *name,
                     amqp_bytes_t value, int64_t time_ms) {
    size_t name_size = strlen(name) + 1;
    rmqr_filter *filter = malloc(sizeof *filter + name_size + value.len);
    if (!filter)
        return false;
    filter->kind = kind;
    filter->time_ms = time_ms;
    filter->other_ids = NULL;
    filter->value = (amqp_bytes_t){value.len, filter->name + name_size};
    memcpy(filter->name, name, name_size);
    if (value.len > 0)
        memcpy(filter->value.bytes, value.bytes, value.len);
    while (*list && !are_alternatives(*list, filter))
        list = &(*list)->next;
    if (*list && kind == RMQR_BY_ID)
        return add_other_id(*list, filter);
    filter->next = *list;
    *list = filter;
    return true;
}

void rmqr_filter_free(rmqr_filter *list) {
    for (rmqr_filter *next; list; list = next) {
        next = list->next;
        tdestroy(list->other_ids, free);
        free(list);
    }
}

bool rmqr_filter_has(const rmqr_filter *list, rmqr_filter_kind kind) {
    while (list && list->kind != kind)
        list = list->next;
    return list != NULL;
}

static bool contains(amqp_bytes_t whole, amqp_bytes_t part) {
    return whole.len >= part.len && memmem(whole.bytes, whole.len, part.bytes, part.len);
}

/* False for a value that has no one text: a table, an array or void. */
static bool write_scalar(char text[32], const amqp_field_value_t *value) {
    int32_t small = 0;
    if (rmqr_field_int(value, &small))
        return snprintf(text, 32, "%" PRId32, small);
    switch (value->kind) {
    case AMQP_FIELD_KIND_BOOLEAN:
        return snprintf(text, 32, "%s", value->value.boolean ? "true" : "false");
    case AMQP_FIELD_KIND_U32:
        return snprintf(text, 32, "%" PRIu32, value->value.u32);
    case AMQP_FIELD_KIND_I64:
        return snprintf(text, 32, "%" PRId64, value->value.i64);
    case AMQP_FIELD_KIND_U64:
    case AMQP_FIELD_KIND_TIMESTAMP:
        return snprintf(text, 32, "%" PRIu64, value->value.u64);
    case AMQP_FIELD_KIND_F32:
        return snprintf(text, 32, "%.7g", (double)value->value.f32);
    case AMQP_FIELD_KIND_F64:
        return snprintf(text, 32, "%.15g", value->value.f64);
    case AMQP_FIELD_KIND_DECIMAL: {
        double number = value->value.decimal.value;
        for (int i = 0; i < value->value.decimal.decimals; i++)
            number /= 10;
        return snprintf(text, 32, "%.10g", number);
    }
    default:
        return false;
    }
}

static bool header_is(const amqp_field_value_t *value, amqp_bytes_t wanted) {
    amqp_bytes_t string;
    char text[32];
    if (rmqr_field_text(value, &string))
        return rmqr_bytes_equal(string, wanted);
    return value && write_scalar(text, value) && rmqr_bytes_are(wanted, text);
}

static bool has_id(const rmqr_filter *filter, const char *id) {
    rmqr_filter key = {.value = amqp_cstring_bytes(id)};
    return rmqr_bytes_equal(key.value, filter->value) || tfind(&key, &filter->other_ids, by_value);
}

static bool has_reason(const char *reason, amqp_bytes_t wanted) {
    if (contains(amqp_cstring_bytes(reason), wanted))
        return true;
    if (!memchr(wanted.bytes, '#', wanted.len))
        return false;
    char pattern[RMQR_MAX_REASON + 1];
    rmqr_reason_pattern(reason, pattern, sizeof pattern);
    return rmqr_bytes_are(wanted, pattern);
}

static bool matches(const rmqr_filter *filter, const rmqr_letter *letter, int64_t now_unix_ms) {
    switch (filter->kind) {
    case RMQR_BY_ID:
        return has_id(filter, letter->id);
    case RMQR_BY_CLASS:
        return rmqr_bytes_are(filter->value, letter->failure_class);
    case RMQR_BY_QUEUE:
        return rmqr_bytes_are(filter->value, letter->queue);
    case RMQR_BY_REASON:
        return has_reason(letter->reason, filter->value);
    case RMQR_BY_BODY:
        return contains(letter->body, filter->value);
    case RMQR_BY_HEADER:
        return header_is(rmqr_table_find(&letter->properties->headers, filter->name),
                         filter->value);
    case RMQR_BY_OLDER:
        return letter->failed_at_ms && now_unix_ms - letter->failed_at_ms >= filter->time_ms;
    case RMQR_BY_NEWER:
        return letter->failed_at_ms && now_unix_ms - letter->failed_at_ms < filter->time_ms;
    case RMQR_BY_SINCE:
        return letter->failed_at_ms && letter->failed_at_ms >= filter->time_ms;
    case RMQR_BY_UNTIL:
        return letter->failed_at_ms && letter->failed_at_ms < filter->time_ms;
    case RMQR_BY_MESSAGE_ID:
        return rmqr_bytes_equal(letter->properties->message_id, filter->value);
    case RMQR_BY_CORRELATION_ID:
        return rmqr_bytes_equal(letter->properties->correlation_id, filter->value);
    }
    return false;
}

bool rmqr_filter_matches(const rmqr_filter *list, const rmqr_letter *letter, int64_t now_unix_ms) {
    while (list) {
        bool any = false;
        for (const rmqr_filter *first = list; list && are_alternatives(first, list);
             list = list->next)
            any = any || matches(list, letter, now_unix_ms);
        if (!any)
            return false;
    }
    return true;
}
