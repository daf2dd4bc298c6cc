#include "topology/limit.h"

#include "amqp/courier.h"
#include "message/wire.h"
#include "topology/depth.h"
#include "topology/shape.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* So that the scratch queue goes even if this process is killed. */
#define EXPIRES_MS 60000

/* A new quorum queue waits for the broker's disk, which may have a flood of messages to write. */
#define TIMEOUTS_TO_WAIT 3

typedef struct {
    rmqr_link link;
    rmqr_courier courier;
    char name[RMQR_NAME_SIZE];
} experiment;

/*
 * For "orders.dlq" it is "orders.dlq.probe.dlq", so that a pattern for the start or the end of the
 * name matches it. One for the whole name does not. False if it is too long.
 */
static bool name_scratch_queue(char name[RMQR_NAME_SIZE], const char *queue) {
    const char *last_word = queue + strlen(queue);
    while (last_word > queue && isalnum((unsigned char)*--last_word))
        continue;
    return snprintf(name, RMQR_NAME_SIZE, "%s.probe%s", queue, last_word) < RMQR_NAME_SIZE;
}

static rmqr_status create(experiment *trial, bool has_argument, rmqr_error *error) {
    amqp_table_entry_t entries[] = {
        rmqr_entry("x-queue-type", rmqr_text_field("quorum")),
        rmqr_entry("x-quorum-initial-group-size", rmqr_int_field(1)),
        rmqr_entry("x-expires", rmqr_int_field(EXPIRES_MS)),
        /* Else a policy's dead-letter exchange would put our message in somebody's DLQ. */
        rmqr_entry(RMQR_DLX, rmqr_text_field("")),
        rmqr_entry(RMQR_DLX_KEY, rmqr_text_field("")),
        rmqr_entry("x-dead-letter-strategy", rmqr_text_field("at-most-once")),
        rmqr_entry("x-delivery-limit", rmqr_int_field(INT32_MAX)),
    };
    int count = (int)(sizeof entries / sizeof *entries) - !has_argument;
    return rmqr_queue_declare(&trial->link, trial->name, (amqp_table_t){count, entries}, error);
}

/* Its count, unlike a depth, includes delayed messages. */
static uint32_t purge(experiment *trial) {
    amqp_queue_purge_t method = {.queue = amqp_cstring_bytes(trial->name)};
    amqp_method_t reply = {0};
    rmqr_link_call(&trial->link, RMQR_MAIN_CHANNEL, AMQP_QUEUE_PURGE_METHOD, &method, &reply, NULL);
    const amqp_queue_purge_ok_t *purged = reply.decoded;
    return reply.id == AMQP_QUEUE_PURGE_OK_METHOD ? purged->message_count : 0;
}

static void send_message(experiment *trial) {
    rmqr_link *link = &trial->link;
    rmqr_publication message = {.routing_key = amqp_cstring_bytes(trial->name)};
    rmqr_confirm confirm =
        rmqr_courier_publish(&trial->courier, &message, &(amqp_basic_properties_t){0});
    if (link->blocked)
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_REFUSED,
                       "an alarm on the broker has stopped publishing");
    else if (confirm == RMQR_UNCONFIRMED)
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_ACCESS,
                       "this user may not write to 'amq.default'");
    else if (confirm != RMQR_CONFIRMED)
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_REFUSED, "it refused a message");
}

/* A refusal fails the link, so that it cannot pass for the limit. */
static bool get_message(experiment *trial) {
    rmqr_error refusal;
    if (rmqr_courier_get(&trial->courier, trial->name, &refusal))
        rmqr_error_copy(rmqr_link_failure(&trial->link), &refusal);
    return trial->courier.taken.content;
}

static int64_t count_returns(experiment *trial, int64_t most) {
    int64_t survived = 0;
    if (!get_message(trial))
        rmqr_error_set(rmqr_link_failure(&trial->link), RMQR_E_REFUSED, "it dropped a message");
    for (; survived < most; survived++) {
        /* From RabbitMQ 4.3 a nack does not count. A reject does, like a channel that closes. */
        rmqr_courier_reject(&trial->courier, true);
        if (!get_message(trial))
            break;
    }
    return survived;
}

static bool survives_nack(experiment *trial) {
    rmqr_courier_nack(&trial->courier);
    return get_message(trial);
}

static rmqr_status measure(experiment *trial, bool has_argument, int64_t most,
                           rmqr_measurement *found, rmqr_error *error) {
    rmqr_link *link = &trial->link;
    rmqr_link_open(link);
    /*
     * A measurement that was killed has left its queue and its message. If the broker was killed,
     * so new a quorum queue has come back without a leader, and can only be deleted.
     */
    rmqr_queue_delete(link, trial->name, NULL);
    rmqr_status status = create(trial, has_argument, error);
    if (status)
        return status;
    send_message(trial);
    found->returns = count_returns(trial, most);
    found->delayed = found->returns < most && purge(trial) > 0;
    found->delayed_after_nack =
        found->returns == most && rmqr_may_delay_returns(link) && !survives_nack(trial);
    if (!rmqr_link_ok(link))
        return rmqr_error_set(error, link->error.status, "scratch queue '%s': %s", trial->name,
                              link->error.text);
    rmqr_queue_delete(link, trial->name, NULL);
    return RMQR_OK;
}

rmqr_status rmqr_limit_measure(const rmqr_options *options, const char *queue, bool has_argument,
                               int64_t most, rmqr_measurement *found, rmqr_error *error) {
    experiment trial = {0};
    if (!name_scratch_queue(trial.name, queue))
        return rmqr_error_set(error, RMQR_E_INVALID, "its name is too long for a scratch queue");
    rmqr_options patient = *options;
    patient.network_timeout_ms *= TIMEOUTS_TO_WAIT;
    rmqr_link_init(&trial.link, &patient, "measuring", (rmqr_listener){0});
    rmqr_courier_begin(&trial.courier, &trial.link);
    rmqr_status status = measure(&trial, has_argument, most, found, error);
    rmqr_link_close(&trial.link);
    rmqr_courier_end(&trial.courier);
    rmqr_link_destroy(&trial.link);
    return status;
}
