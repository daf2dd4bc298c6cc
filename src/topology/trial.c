/*
 * AMQP cannot show a policy, but a scratch queue that is named like ours gets the same one from a
 * pattern for the start or the end of the name. Only a delivery limit shows itself quickly.
 *
 * The scratch queue holds two messages. The first is put back again and again, so a fresh delivery
 * means that the broker has deleted it.
 *
 * Unlike the measurement in limit.c, this needs neither a connection of its own nor the scan lock,
 * so any number of workers can run it as they start.
 */
#include "topology/trial.h"

#include "base/clock.h"
#include "base/error.h"
#include "message/wire.h"
#include "topology/limit.h"

#include <inttypes.h>
#include <stdio.h>

/* A little past 20, the limit that RabbitMQ suggests. */
#define MOST_DELIVERIES 24
#define CONSUMER "rmqretry-trial"

typedef struct {
    rmqr_link *link;
    int64_t patience_ms;
    int deliveries;
    rmqr_arrival last;
} trial;

static void on_message(void *context, const rmqr_arrival *arrival) {
    trial *run = context;
    run->deliveries++;
    run->last = *arrival;
    rmqr_content_release(arrival->content);
}

static rmqr_status call(rmqr_link *link, amqp_method_number_t id, void *method, rmqr_error *error) {
    return rmqr_link_call(link, RMQR_SIDE_CHANNEL, id, method, NULL, error);
}

static rmqr_status create(rmqr_link *link, amqp_bytes_t queue, rmqr_error *error) {
    amqp_table_entry_t arguments[] = {
        rmqr_entry("x-queue-type", rmqr_text_field("quorum")),
        rmqr_entry("x-delivery-limit", rmqr_int_field(INT32_MAX)),
        /* Or a policy's dead-letter exchange would pass the messages on to the site's DLQ. */
        rmqr_entry("x-dead-letter-exchange", rmqr_text_field("")),
        rmqr_entry("x-dead-letter-routing-key", rmqr_text_field("amq.rmqretry.none")),
        /* In case we never get to delete it. */
        rmqr_entry("x-expires", rmqr_int_field(60000)),
    };
    amqp_queue_declare_t declare = {.queue = queue, .durable = true, .arguments = {5, arguments}};
    return call(link, AMQP_QUEUE_DECLARE_METHOD, &declare, error);
}

static void publish(rmqr_link *link, amqp_bytes_t queue) {
    amqp_basic_properties_t properties = {0};
    amqp_frame_t header = {AMQP_FRAME_HEADER,
                           RMQR_SIDE_CHANNEL,
                           {.properties = {.class_id = AMQP_BASIC_CLASS, .decoded = &properties}}};
    rmqr_link_send_method(link, RMQR_SIDE_CHANNEL, AMQP_BASIC_PUBLISH_METHOD,
                          &(amqp_basic_publish_t){.routing_key = queue});
    rmqr_link_send(link, &header);
}

static rmqr_limit wear_out(trial *run, rmqr_error *error) {
    rmqr_link *link = run->link;
    for (int awaited = 1; awaited <= MOST_DELIVERIES; awaited++) {
        int64_t deadline_ms = rmqr_now_ms() + run->patience_ms;
        while (run->deliveries < awaited && rmqr_link_ok(link) && !link->blocked &&
               rmqr_now_ms() < deadline_ms)
            rmqr_link_wait(link, -1, false, deadline_ms);
        if (run->deliveries < awaited) {
            rmqr_error_set(error, RMQR_E_TIMEOUT, "the broker did not deliver a test message");
            return RMQR_LIMIT_UNKNOWN;
        }
        if (awaited > 1 && !run->last.redelivered)
            return RMQR_LIMIT_FOUND;
        /* From RabbitMQ 4.3 a nack does not count, but a reject does. */
        rmqr_link_send_method(link, RMQR_SIDE_CHANNEL, AMQP_BASIC_REJECT_METHOD,
                              &(amqp_basic_reject_t){run->last.tag, true});
    }
    return RMQR_LIMIT_NONE;
}

/* A blocked connection gets no answers. The broker reads this when the alarm is over. */
static void clean_up(rmqr_link *link, amqp_bytes_t queue) {
    amqp_basic_cancel_t cancel = {amqp_cstring_bytes(CONSUMER), link->blocked};
    amqp_queue_delete_t deletion = {.queue = queue, .nowait = link->blocked};
    if (cancel.nowait)
        rmqr_link_send_method(link, RMQR_SIDE_CHANNEL, AMQP_BASIC_CANCEL_METHOD, &cancel);
    else
        call(link, AMQP_BASIC_CANCEL_METHOD, &cancel, NULL);
    rmqr_link_send_method(link, RMQR_SIDE_CHANNEL, AMQP_BASIC_ACK_METHOD,
                          &(amqp_basic_ack_t){0, true});
    if (deletion.nowait)
        rmqr_link_send_method(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DELETE_METHOD, &deletion);
    else
        call(link, AMQP_QUEUE_DELETE_METHOD, &deletion, NULL);
}

static rmqr_limit try_on(trial *run, amqp_bytes_t queue, rmqr_error *error) {
    rmqr_link *link = run->link;
    if (create(link, queue, error))
        return RMQR_LIMIT_UNKNOWN;
    link->side_listener = (rmqr_listener){on_message, NULL, run};
    amqp_basic_consume_t consume = {.queue = queue, .consumer_tag = amqp_cstring_bytes(CONSUMER)};
    rmqr_limit result = RMQR_LIMIT_UNKNOWN;
    if (!call(link, AMQP_BASIC_QOS_METHOD, &(amqp_basic_qos_t){.prefetch_count = 1}, error) &&
        !call(link, AMQP_BASIC_CONSUME_METHOD, &consume, error)) {
        publish(link, queue);
        publish(link, queue);
        result = wear_out(run, error);
    }
    clean_up(link, queue);
    link->side_listener = (rmqr_listener){0};
    return result;
}

rmqr_limit rmqr_try_policy(const rmqr_checker *checker, int64_t patience_ms) {
    const char *dlq = checker->config->queues[RMQR_DLQ];
    rmqr_random random;
    rmqr_random_seed(&random);
    char mark[16];
    (void)snprintf(mark, sizeof mark, ".%08" PRIx32, (uint32_t)rmqr_random_next(&random));
    char queue[RMQR_NAME_SIZE];
    rmqr_error obstacle = {RMQR_E_INVALID, "the DLQ's name is too long"};
    trial run = {.link = checker->link, .patience_ms = patience_ms};
    rmqr_limit result = RMQR_LIMIT_UNKNOWN;
    if (rmqr_name_scratch_queue(queue, dlq, mark))
        result = try_on(&run, amqp_cstring_bytes(queue), &obstacle);

    rmqr_finding finding = {.check = "policy-delivery-limit", .queue = dlq};
    if (result == RMQR_LIMIT_FOUND) {
        finding.severity = RMQR_SEVERITY_LOSS;
        finding.fix = "Narrow the policy's pattern, or give the library's queues a policy of their "
                      "own with a higher priority";
        rmqr_check_report(checker, finding,
                          "a policy gives quorum queues named like '%s' a delivery limit of %d, so "
                          "the broker deletes a dead letter that other tools read more often",
                          dlq, run.deliveries - 2);
    } else if (result == RMQR_LIMIT_UNKNOWN) {
        finding.severity = RMQR_SEVERITY_UNCHECKED;
        finding.fix = "Read its policy in the management API";
        rmqr_check_report(checker, finding,
                          "the policy of '%s' could not be tried on a scratch queue: %s", dlq,
                          obstacle.text);
    }
    return result;
}
