#include "topology/depth.h"

#include "amqp/courier.h"
#include "base/clock.h"

#include <string.h>

/* When a quorum queue does not answer within 250 ms, the broker says that it is empty. */
#define DOUBTED_AFTER_MS 240

#define LONGEST_UPKEEP_MS 2000
#define POLL_MS 50

rmqr_status rmqr_queue_look(rmqr_link *link, const char *name, rmqr_depth *depth,
                            rmqr_error *error) {
    return rmqr_queue_look_on(link, RMQR_SIDE_CHANNEL, name, depth, error);
}

rmqr_status rmqr_queue_look_on(rmqr_link *link, amqp_channel_t channel, const char *name,
                               rmqr_depth *depth, rmqr_error *error) {
    amqp_queue_declare_t declare = {.queue = amqp_cstring_bytes(name), .passive = true};
    amqp_method_t reply = {0};
    rmqr_status status =
        rmqr_link_call(link, channel, AMQP_QUEUE_DECLARE_METHOD, &declare, &reply, error);
    const amqp_queue_declare_ok_t *found = reply.decoded;
    if (depth)
        *depth = reply.id == AMQP_QUEUE_DECLARE_OK_METHOD
                     ? (rmqr_depth){found->message_count, found->consumer_count}
                     : (rmqr_depth){0, 0};
    return status;
}

static bool shows_life(const rmqr_depth *depth) {
    return depth->messages > 0 || depth->consumers > 0;
}

rmqr_status rmqr_queue_count(rmqr_link *link, const char *name, rmqr_depth *depth,
                             rmqr_error *error) {
    int64_t deadline_ms = rmqr_now_ms() + link->options->network_timeout_ms;
    for (int64_t asked_at_ms; (asked_at_ms = rmqr_now_ms()) <= deadline_ms;) {
        rmqr_status status = rmqr_queue_look(link, name, depth, error);
        if (status || shows_life(depth) ||
            rmqr_now_ms() - asked_at_ms < link->round_trip_ms + DOUBTED_AFTER_MS)
            return status;
    }
    return rmqr_error_set(error, RMQR_E_TIMEOUT, "it is too busy to say how many messages it has");
}

rmqr_status rmqr_queue_count_settled(rmqr_link *link, const char *name, rmqr_depth *depth,
                                     rmqr_error *error) {
    int64_t deadline_ms = link->deadline_ms ? 0 : rmqr_now_ms() + LONGEST_UPKEEP_MS;
    for (;; rmqr_link_wait(link, -1, false, rmqr_now_ms() + POLL_MS)) {
        bool last = rmqr_now_ms() >= deadline_ms;
        rmqr_status status = rmqr_queue_count(link, name, depth, error);
        if (status || depth->consumers == 0 || last)
            return status;
    }
}

rmqr_status rmqr_queue_prove_depth(rmqr_link *link, const char *name, rmqr_depth *depth,
                                   rmqr_error *error) {
    if (shows_life(depth))
        return RMQR_OK;
    rmqr_courier courier;
    rmqr_courier_begin(&courier, link);
    rmqr_status status = rmqr_courier_get(&courier, name, error);
    if (!rmqr_link_ok(link)) {
        rmqr_error_set(error, status,
                       "it does not answer, as when a quorum queue has no leader: check that most "
                       "of its nodes are running (%s)",
                       link->error.text);
    } else if (status == RMQR_E_BUSY) {
        /* Only its leader knows that a queue has a single active consumer, and refuses for that. */
        status = RMQR_OK;
    } else if (courier.taken.content) {
        status = rmqr_queue_look(link, name, depth, error);
        *depth = (rmqr_depth){.messages = depth->messages + 1};
        /* On RabbitMQ 3 only a closed channel keeps the order. From 4 on, that marks a failure. */
        if (!status && link->major_version >= 4)
            rmqr_courier_nack(&courier);
    }
    rmqr_courier_end(&courier);
    return status;
}

rmqr_status rmqr_queue_declare(rmqr_link *link, const char *name, amqp_table_t arguments,
                               rmqr_error *error) {
    amqp_queue_declare_t method = {
        .queue = amqp_cstring_bytes(name), .durable = true, .arguments = arguments};
    return rmqr_link_ask(link, AMQP_QUEUE_DECLARE_METHOD, &method, error);
}

rmqr_status rmqr_queue_delete(rmqr_link *link, const char *name, rmqr_error *error) {
    amqp_queue_delete_t method = {.queue = amqp_cstring_bytes(name)};
    return rmqr_link_ask(link, AMQP_QUEUE_DELETE_METHOD, &method, error);
}

bool rmqr_says_deleted(rmqr_status status, const rmqr_error *refusal) {
    return status == RMQR_E_NOT_FOUND && strstr(refusal->text, " - no queue '");
}
