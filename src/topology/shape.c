/*
 * AMQP has no way to read a queue's arguments. But a declare that differs is refused with the name
 * and value of one of them, so the declare is corrected until it matches.
 *
 * Every guess names a type, or it would get the vhost's default. The first is quorum, because a
 * broker with relaxed checks lets a classic declare match a quorum queue.
 */
#include "topology/shape.h"

#include "base/text.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define TYPE "x-queue-type"
#define MAX_PRIORITY "x-max-priority"

const rmqr_shape_argument *rmqr_shape_find(const rmqr_shape *shape, const char *name) {
    for (size_t i = 0; i < shape->count; i++)
        if (strcmp(shape->arguments[i].name, name) == 0)
            return &shape->arguments[i];
    return NULL;
}

bool rmqr_shape_has(const rmqr_shape *shape, const char *name) {
    return rmqr_shape_find(shape, name);
}

const char *rmqr_shape_text(const rmqr_shape *shape, const char *name) {
    const rmqr_shape_argument *argument = rmqr_shape_find(shape, name);
    return argument && !argument->unread ? argument->value : NULL;
}

bool rmqr_shape_is(const rmqr_shape *shape, const char *name, const char *value) {
    const char *text = rmqr_shape_text(shape, name);
    return text && strcmp(text, value) == 0;
}

bool rmqr_shape_number(const rmqr_shape *shape, const char *name, int64_t *number) {
    const char *text = rmqr_shape_text(shape, name);
    if (text)
        *number = strtoll(text, NULL, 10);
    return text;
}

bool rmqr_shape_add(rmqr_shape *shape, const char *name, const amqp_field_value_t *value) {
    if (!value || rmqr_shape_has(shape, name) || shape->count == RMQR_MAX_SHAPE_ARGUMENTS)
        return false;
    rmqr_shape_argument argument = {0};
    amqp_bytes_t text;
    int64_t number = 0;
    (void)snprintf(argument.name, sizeof argument.name, "%s", name);
    if (rmqr_field_text(value, &text))
        (void)snprintf(argument.value, sizeof argument.value, "%.*s", RMQR_BYTES_ARGS(text));
    else if (rmqr_field_whole(value, &number))
        (void)snprintf(argument.value, sizeof argument.value, "%" PRId64, number);
    else if (value->kind == AMQP_FIELD_KIND_BOOLEAN)
        (void)snprintf(argument.value, sizeof argument.value,
                       value->value.boolean ? "true" : "false");
    else
        return false;
    shape->arguments[shape->count++] = argument;
    return true;
}

bool rmqr_shape_delays_returns(const rmqr_shape *shape) {
    return rmqr_shape_has(shape, "x-delayed-retry-type") &&
           !rmqr_shape_is(shape, "x-delayed-retry-type", "disabled");
}

rmqr_queue_traits rmqr_shape_traits(const rmqr_shape *shape) {
    bool from_4 = shape->major_version >= 4;
    rmqr_queue_traits traits = {.known = shape->complete,
                                .quorum = shape->type == RMQR_TYPE_QUORUM,
                                .single_active =
                                    rmqr_shape_is(shape, "x-single-active-consumer", "true"),
                                .prioritized = rmqr_shape_has(shape, MAX_PRIORITY) ||
                                               (shape->type == RMQR_TYPE_QUORUM && from_4),
                                .auto_delete = shape->auto_delete,
                                .dead_letters = rmqr_shape_has(shape, RMQR_DLX),
                                .delivery_limit = -1};
    int64_t limit = 0;
    /* A negative limit is none from 4.0 on. Before, it acts as 0. */
    if (rmqr_shape_number(shape, "x-delivery-limit", &limit))
        traits.delivery_limit = limit >= 0 ? limit : from_4 ? -1 : 0;
    else if (traits.quorum && from_4 && shape->complete)
        traits.delivery_limit = RMQR_DEFAULT_LIMIT_FROM_4;
    return traits;
}

/* The type ends the broker's text and is the first thing to be cut, so the name decides it. */
static amqp_field_value_t field_of(const rmqr_shape_argument *argument) {
    const char *name = argument->name;
    if (strcmp(name, "x-single-active-consumer") == 0)
        return rmqr_bool_field(strcmp(argument->value, "true") == 0);
    char *end = NULL;
    int64_t number = strtoll(argument->value, &end, 10);
    return *end || strstr(name, "x-dead-letter-") ? rmqr_text_field(argument->value)
                                                  : rmqr_long_field(number);
}

/*
 * Only a stream has x-max-age. So the broker ignores it when it compares a classic or quorum queue,
 * and refuses to create one with it: a queue that has just been deleted stays deleted.
 */
static rmqr_status try_guess(rmqr_link *link, const char *queue, rmqr_shape *shape) {
    amqp_table_entry_t entries[RMQR_MAX_SHAPE_ARGUMENTS + 2] = {
        rmqr_entry(TYPE, rmqr_text_field(shape->type == RMQR_TYPE_CLASSIC ? "classic" : "quorum")),
        rmqr_entry("x-max-age", rmqr_text_field("1s"))};
    for (size_t i = 0; i < shape->count; i++)
        entries[2 + i] = rmqr_entry(shape->arguments[i].name, field_of(&shape->arguments[i]));
    amqp_queue_declare_t method = {.queue = amqp_cstring_bytes(queue),
                                   .durable = !shape->transient,
                                   .auto_delete = shape->auto_delete,
                                   .arguments = {(int)shape->count + 2, entries}};
    rmqr_status status = rmqr_link_ask(link, AMQP_QUEUE_DECLARE_METHOD, &method, &shape->obstacle);
    if (status == RMQR_E_CONFLICT && strstr(shape->obstacle.text, " - invalid arg '"))
        return rmqr_error_set(&shape->obstacle, RMQR_E_NOT_FOUND, "there is no queue '%s'", queue);
    return status;
}

/* What the last refusal was about; empty if it does not say. */
static rmqr_shape_argument read_refusal(const rmqr_shape *shape) {
    rmqr_shape_argument argument = {.unread = true};
    const char *text = strstr(shape->obstacle.text, "inequivalent arg '");
    if (!text || sscanf(text, "inequivalent arg '%47[^']", argument.name) != 1)
        return argument;
    /* "... but current is 'V'" or "... is the value 'V' of type 'T'", cut at 255 bytes. */
    const char *start = strstr(text, " but current is ");
    start = start ? strchr(start, '\'') : NULL;
    if (!start)
        return argument;
    const char *end = strstr(++start, "' of type '");
    end = end ? end : strrchr(start, '\'');
    argument.unread = !end;
    size_t length = end ? (size_t)(end - start) : strlen(start);
    (void)snprintf(argument.value, sizeof argument.value, "%.*s", (int)length, start);
    return argument;
}

/* False if the refusal leads to no better guess. */
static bool correct(rmqr_shape *shape) {
    rmqr_shape_argument argument = read_refusal(shape);
    if (strcmp(argument.name, "durable") == 0 && !shape->transient) {
        shape->transient = true;
    } else if (strcmp(argument.name, "auto_delete") == 0 && !shape->auto_delete) {
        shape->auto_delete = true;
    } else if (strcmp(argument.name, TYPE) == 0) {
        bool stream = shape->type == RMQR_TYPE_CLASSIC || strcmp(argument.value, "stream") == 0;
        shape->type = stream ? RMQR_TYPE_STREAM : RMQR_TYPE_CLASSIC;
        return !stream;
    } else if (strncmp(argument.name, "x-", 2) != 0 || rmqr_shape_has(shape, argument.name) ||
               shape->count == RMQR_MAX_SHAPE_ARGUMENTS) {
        return false;
    } else {
        shape->arguments[shape->count++] = argument;
        return !argument.unread;
    }
    return true;
}

/*
 * For a name so long that the values are cut off. Each type compares its arguments in its own
 * order, so the first of two impossible ones that the broker names gives the type away.
 */
static rmqr_type type_by_order(rmqr_link *link, const char *queue, const rmqr_shape *shape) {
    rmqr_shape guess = {.transient = shape->transient,
                        .auto_delete = shape->auto_delete,
                        .count = 2,
                        .arguments = {{.name = "x-expires", .value = "-1"},
                                      {.name = RMQR_DLX, .value = "amq.rmqretry.none"}}};
    if (try_guess(link, queue, &guess) != RMQR_E_CONFLICT)
        return RMQR_TYPE_UNKNOWN;
    rmqr_shape_argument named = read_refusal(&guess);
    if (strcmp(named.name, guess.arguments[0].name) == 0)
        return RMQR_TYPE_CLASSIC;
    return strcmp(named.name, guess.arguments[1].name) == 0 ? RMQR_TYPE_QUORUM : RMQR_TYPE_UNKNOWN;
}

/* Takes read permission only. No queue accepts this argument, and a stream says what it is. */
static bool is_stream(rmqr_link *link, const char *queue) {
    amqp_table_entry_t priority = rmqr_entry("x-priority", rmqr_bool_field(false));
    amqp_basic_consume_t method = {.queue = amqp_cstring_bytes(queue), .arguments = {1, &priority}};
    rmqr_error refusal;
    return rmqr_link_ask(link, AMQP_BASIC_CONSUME_METHOD, &method, &refusal) == RMQR_E_CONFLICT &&
           strstr(refusal.text, "of queue type rabbit_stream_queue");
}

/* The keys are our own, and so end in a NUL. */
static void assume(rmqr_shape *shape, const amqp_table_t *likely) {
    for (int i = 0; i < likely->num_entries; i++)
        if (strcmp(likely->entries[i].key.bytes, TYPE) != 0)
            rmqr_shape_add(shape, likely->entries[i].key.bytes, &likely->entries[i].value);
}

rmqr_shape rmqr_shape_declared(const rmqr_link *link, rmqr_type type,
                               const amqp_table_t *arguments) {
    rmqr_shape shape = {.complete = true, .type = type, .major_version = link->major_version};
    assume(&shape, arguments);
    return shape;
}

bool rmqr_shape_holds(rmqr_link *link, const char *queue, const rmqr_shape *shape) {
    rmqr_shape guess = *shape;
    return shape->complete && !try_guess(link, queue, &guess);
}

/*
 * Guesses several arguments of a quorum queue at once, and learns what it can if that is wrong. The
 * guess has an impossible x-max-priority, which only a classic queue compares, and does so early.
 */
static rmqr_status try_hunch(rmqr_link *link, const char *queue, const amqp_table_t *hunch,
                             rmqr_shape *shape) {
    size_t certain = shape->count;
    shape->arguments[shape->count++] = (rmqr_shape_argument){.name = MAX_PRIORITY, .value = "-1"};
    assume(shape, hunch);
    rmqr_status status = try_guess(link, queue, shape);
    shape->count = certain;
    if (!status)
        assume(shape, hunch);
    if (status != RMQR_E_CONFLICT)
        return status;
    rmqr_shape_argument named = read_refusal(shape);
    if (strcmp(named.name, MAX_PRIORITY) == 0)
        shape->type = RMQR_TYPE_CLASSIC;
    if (!named.unread && strcmp(named.name, TYPE) != 0)
        correct(shape);
    return status;
}

/* So far it looks like the quorum main queue that a worker creates. */
static bool may_be_our_main(const char *queue, const rmqr_shape *shape) {
    const char *key = rmqr_shape_text(shape, RMQR_DLX_KEY);
    size_t length = strlen(queue);
    return shape->type == RMQR_TYPE_UNKNOWN && shape->count == 2 && key &&
           strncmp(key, queue, length) == 0 && strcmp(key + length, RMQR_DLQ_SUFFIX) == 0;
}

rmqr_status rmqr_shape_learn(rmqr_link *link, const char *queue, const amqp_table_t *likely,
                             rmqr_shape *shape, rmqr_error *error) {
    amqp_table_entry_t at_least_once[] = {
        rmqr_entry("x-dead-letter-strategy", rmqr_text_field("at-least-once")),
        rmqr_entry("x-overflow", rmqr_text_field("reject-publish"))};
    *shape = (rmqr_shape){.major_version = link->major_version};
    rmqr_status status = RMQR_E_CONFLICT;
    if (likely && likely->num_entries > 0)
        status = try_hunch(link, queue, likely, shape);
    for (bool better = true; status == RMQR_E_CONFLICT && better;) {
        status = try_guess(link, queue, shape);
        better = status == RMQR_E_CONFLICT && correct(shape);
        if (better && may_be_our_main(queue, shape))
            status = try_hunch(link, queue, &(amqp_table_t){2, at_least_once}, shape);
    }

    shape->complete = status == RMQR_OK;
    if (shape->complete)
        shape->obstacle = (rmqr_error){RMQR_OK, ""};
    if (shape->type == RMQR_TYPE_UNKNOWN && status == RMQR_OK)
        shape->type = RMQR_TYPE_QUORUM;
    if (shape->type == RMQR_TYPE_UNKNOWN && status == RMQR_E_CONFLICT)
        shape->type = type_by_order(link, queue, shape);
    bool may_exist = status == RMQR_E_CONFLICT || status == RMQR_E_ACCESS;
    if (shape->type == RMQR_TYPE_UNKNOWN && may_exist && is_stream(link, queue))
        shape->type = RMQR_TYPE_STREAM;
    if (!rmqr_link_ok(link))
        return rmqr_error_copy(error, &link->error);
    return status == RMQR_E_NOT_FOUND || status == RMQR_E_BUSY
               ? rmqr_error_copy(error, &shape->obstacle)
               : RMQR_OK;
}
