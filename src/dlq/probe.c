/*
 * AMQP has no way to read a queue's arguments. But a declare that differs is refused with the name
 * and value of one of them, so the declare is corrected until it matches.
 */
#include "dlq/probe.h"

#include "base/error.h"
#include "base/text.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_ARGUMENTS 24
#define DEFAULT_LIMIT_FROM_4 20
/* Nobody looks this often. */
#define HARMLESS_LIMIT 1000000

typedef struct {
    amqp_queue_declare_t method;
    amqp_table_entry_t entries[MAX_ARGUMENTS];
    char names[MAX_ARGUMENTS][64];
    char values[MAX_ARGUMENTS][RMQR_NAME_SIZE];
} guess;

static rmqr_status try_guess(rmqr_link *link, guess *shape, rmqr_error *refusal) {
    return rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DECLARE_METHOD, &shape->method, NULL,
                          refusal);
}

static void add(guess *shape, const char *name, amqp_field_value_t value) {
    shape->entries[shape->method.arguments.num_entries++] = rmqr_entry(name, value);
}

/* Finds V and its type in "... but current is 'V'" or "... is the value 'V' of type 'T'". */
static bool read_current(const char *text, char value[RMQR_NAME_SIZE], bool *is_string) {
    const char *start = strstr(text, " but current is ");
    start = start ? strchr(start, '\'') : NULL;
    if (!start || text[strlen(text) - 1] != '\'')
        return false;
    const char *end = strstr(++start, "' of type '");
    *is_string = !end || strcmp(end, "' of type 'longstr'") == 0;
    end = end ? end : text + strlen(text) - 1;
    return end >= start && snprintf(value, RMQR_NAME_SIZE, "%.*s", (int)(end - start), start) >= 0;
}

/* False if the refusal teaches nothing new: the broker cuts its text at 255 bytes. */
static bool correct(guess *shape, const char *refusal) {
    int next = shape->method.arguments.num_entries;
    const char *named = strstr(refusal, "inequivalent arg '");
    if (next == MAX_ARGUMENTS || !named)
        return false;
    char *name = shape->names[next];
    char *value = shape->values[next];
    bool is_string = false;
    if (sscanf(named, "inequivalent arg '%63[^']", name) != 1)
        return false;
    if (strcmp(name, "durable") == 0 && shape->method.durable) {
        shape->method.durable = false;
        return true;
    }
    if (strcmp(name, "auto_delete") == 0) {
        shape->method.auto_delete = true;
        return false;
    }
    if (!read_current(refusal, value, &is_string) ||
        rmqr_table_find(&shape->method.arguments, name))
        return false;
    if (is_string)
        add(shape, name, rmqr_text_field(value));
    else if (strcmp(value, "true") == 0 || strcmp(value, "false") == 0)
        add(shape, name, rmqr_bool_field(*value == 't'));
    else
        add(shape, name, rmqr_long_field(strtoll(value, NULL, 10)));
    return true;
}

static rmqr_status learn(rmqr_link *link, guess *shape, rmqr_error *refusal) {
    /* Each wrong guess is an error in the broker's log, so a DLQ of our own making comes first. */
    add(shape, "x-queue-type", rmqr_text_field("quorum"));
    add(shape, "x-overflow", rmqr_text_field("reject-publish"));
    add(shape, "x-delivery-limit", rmqr_long_field(INT32_MAX));
    rmqr_status status = try_guess(link, shape, refusal);
    if (status != RMQR_E_CONFLICT)
        return status;
    shape->method.arguments.num_entries = 0;
    do
        status = try_guess(link, shape, refusal);
    while (status == RMQR_E_CONFLICT && correct(shape, refusal->text));
    return status;
}

static bool has_type(const guess *shape, const char *type) {
    amqp_bytes_t found = amqp_cstring_bytes("classic");
    rmqr_field_text(rmqr_table_find(&shape->method.arguments, "x-queue-type"), &found);
    return rmqr_bytes_equal(found, amqp_cstring_bytes(type));
}

/* Whatever its prefix, a lane's name ends with its TTL, and it dead-letters at least once. */
static bool is_lane(const guess *shape, const char *queue) {
    const amqp_table_t *arguments = &shape->method.arguments;
    const amqp_field_value_t *ttl = rmqr_table_find(arguments, "x-message-ttl");
    if (!ttl || ttl->kind != AMQP_FIELD_KIND_I64 ||
        !rmqr_table_find(arguments, "x-dead-letter-strategy"))
        return false;
    char ending[32];
    size_t length = (size_t)snprintf(ending, sizeof ending, "%" PRId64, ttl->value.i64);
    return strlen(queue) > length && strcmp(queue + strlen(queue) - length, ending) == 0;
}

static rmqr_status judge_limit(const rmqr_link *link, const guess *shape, const char *queue,
                               bool force, rmqr_error *error) {
    const amqp_field_value_t *argument =
        rmqr_table_find(&shape->method.arguments, "x-delivery-limit");
    if (!argument && (force || link->major_version < 4))
        return RMQR_OK;
    if (!argument)
        return rmqr_error_set(
            error, RMQR_E_CONFLICT,
            "quorum queue '%s' has RabbitMQ 4's default delivery limit, which "
            "deletes a letter that is looked at more than %d times. Lift it with "
            "a policy that sets delivery-limit to 2147483647 (rabbitmqctl "
            "set_policy); then use option force, because a client cannot see policies",
            queue, DEFAULT_LIMIT_FROM_4);
    /* A negative limit is none from 4.0 on. Before, it deletes at the first look. */
    int64_t limit = argument->kind == AMQP_FIELD_KIND_I64 ? argument->value.i64 : 0;
    if (limit >= HARMLESS_LIMIT || (limit < 0 && link->major_version >= 4))
        return RMQR_OK;
    if (limit <= 0)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "quorum queue '%s' has a delivery limit of %" PRId64
                              ", so the first look would delete its letters. No policy raises it: "
                              "shovel them to a queue with x-delivery-limit 2147483647",
                              queue, limit);
    if (force)
        return RMQR_OK;
    return rmqr_error_set(error, RMQR_E_CONFLICT,
                          "quorum queue '%s' has a delivery limit of %" PRId64
                          ", and deletes a letter that is looked at more often. No policy raises "
                          "it: shovel the letters to a queue with x-delivery-limit 2147483647, or "
                          "use option force to spend one look",
                          queue, limit);
}

rmqr_status rmqr_probe(rmqr_link *link, const char *queue, bool force, rmqr_traits *traits,
                       rmqr_error *error) {
    guess shape = {.method = {.queue = amqp_cstring_bytes(queue), .durable = true}};
    shape.method.arguments.entries = shape.entries;
    rmqr_error refusal;
    rmqr_status status = learn(link, &shape, &refusal);
    if (!rmqr_link_ok(link))
        return rmqr_error_copy(error, &link->error);
    if (shape.method.auto_delete)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "queue '%s' is auto-delete, so the broker would delete it with its "
                              "letters when the scan ends; a DLQ must not be",
                              queue);
    if (has_type(&shape, "stream"))
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "'%s' is a stream, and a DLQ must be a classic or quorum queue",
                              queue);
    if (is_lane(&shape, queue))
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "'%s' is a retry queue and not a DLQ: its messages are on their way "
                              "back to a consumer",
                              queue);
    traits->classic = !status && has_type(&shape, "classic");
    traits->limited = rmqr_table_find(&shape.method.arguments, "x-delivery-limit") &&
                      judge_limit(link, &shape, queue, false, NULL);
    if (traits->classic)
        return RMQR_OK;
    if (status && !force && !traits->limited)
        return rmqr_error_set(
            error, RMQR_E_CONFLICT,
            "cannot tell whether queue '%s' has a delivery limit or is auto-delete: either way "
            "looking deletes letters. Use option force only if neither is so. Finding out takes "
            "configure permission, and the broker said: %s",
            queue, refusal.text);
    return judge_limit(link, &shape, queue, force, error);
}
