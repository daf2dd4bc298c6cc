/*
 * Noticing that one of our queues is gone, and keeping them alive under a policy with `expires`.
 *
 * Only a consumer renews a quorum queue, and on RabbitMQ 4 a consumer is given a message. So the
 * queues are touched as seldom as can be. An empty queue, the sentinel, is never touched, and ours
 * are touched a few seconds after it is created: under any `expires` it goes first, and then all of
 * this is repeated. Where there is no such policy, it happens once in the queues' life.
 *
 * A policy that is added later restarts every queue's clock, and the lead is gone. So a gentle
 * round now and then touches the queues for which that delivers nothing.
 */
#include "topology/setup.h"

#include "base/clock.h"
#include "message/wire.h"
#include "topology/bindings.h"

#define LOOK_EVERY_MS 1500

/* The broker checks a queue's expiry every 5 s, and we may need another look to notice it. */
#define LEAD_MS 7000

#define GENTLE_EVERY_MS 60000

/* For a sentinel that could not be created. */
#define RETRY_MS 600000

/* Short, because copies wait meanwhile. So a slow broker gets further trials. */
#define TRIAL_PATIENCE_MS 2000
#define MOST_TRIALS 3

#define CONSUMER "rmqretry-upkeep"

/* Before RabbitMQ 4, x-credit keeps the consumer from being given anything. */
static void touch(rmqr_link *link, const char *queue) {
    amqp_table_entry_t none[] = {rmqr_entry("credit", rmqr_long_field(0)),
                                 rmqr_entry("drain", rmqr_bool_field(false))};
    amqp_table_entry_t credit =
        rmqr_entry("x-credit", (amqp_field_value_t){AMQP_FIELD_KIND_TABLE, {.table = {2, none}}});
    amqp_basic_qos_t qos = {.prefetch_count = 1};
    amqp_basic_consume_t consume = {.queue = amqp_cstring_bytes(queue),
                                    .consumer_tag = amqp_cstring_bytes(CONSUMER),
                                    .arguments = {link->major_version < 4, &credit}};
    amqp_basic_cancel_t cancel = {.consumer_tag = consume.consumer_tag};
    if (!rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_BASIC_QOS_METHOD, &qos, NULL, NULL) &&
        !rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_BASIC_CONSUME_METHOD, &consume, NULL, NULL) &&
        !rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_BASIC_CANCEL_METHOD, &cancel, NULL, NULL))
        rmqr_link_send_method(link, RMQR_SIDE_CHANNEL, AMQP_BASIC_NACK_METHOD,
                              &(amqp_basic_nack_t){.multiple = true, .requeue = true});
}

/*
 * At worst, a retry that reaches a delivery limit returns early. A dead letter would be deleted,
 * and a suspect that has been delivered counts as having crashed a worker.
 */
static bool may_deliver(const rmqr_setup *setup, size_t queue) {
    const rmqr_upkeep *upkeep = &setup->upkeep;
    if (rmqr_ttl_of(setup->config, queue) > 0)
        return true;
    if (setup->queues[queue].limited || upkeep->limit == RMQR_LIMIT_FOUND)
        return false;
    return upkeep->expiry_seen || (queue == RMQR_DLQ && upkeep->limit == RMQR_LIMIT_NONE);
}

/* The look renews a classic queue, which a consumer that leaves might delete. */
static void renew(rmqr_setup *setup, rmqr_link *link, size_t queue) {
    const char *name = setup->config->queues[queue];
    bool quorum = setup->queues[queue].quorum || rmqr_ttl_of(setup->config, queue) > 0;
    bool gentle = setup->upkeep.gentle;
    bool delivers = link->major_version >= 4;
    rmqr_depth depth;
    /* A suspect could arrive between the look and the touch. */
    if (gentle && delivers && queue == rmqr_suspect_queue(setup->config))
        return;
    if (!rmqr_queue_count(link, name, &depth, NULL) && quorum && depth.consumers == 0 &&
        (depth.messages == 0 || !delivers || (!gentle && may_deliver(setup, queue))))
        touch(link, name);
}

static void create_sentinel(rmqr_setup *setup, rmqr_link *link) {
    rmqr_upkeep *upkeep = &setup->upkeep;
    amqp_table_entry_t type = rmqr_entry("x-queue-type", rmqr_text_field("quorum"));
    amqp_queue_declare_t declare = {.queue = amqp_cstring_bytes(setup->config->sentinel),
                                    .durable = true,
                                    .arguments = {1, &type}};
    rmqr_error refusal;
    if (!rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DECLARE_METHOD, &declare, NULL,
                        &refusal)) {
        upkeep->sentinel_seen = true;
    } else if (rmqr_link_ok(link)) {
        if (!upkeep->watch_at_ms)
            rmqr_setup_tell(setup, RMQR_EVENT_WARNING,
                            "a policy with 'expires' would delete the retry queues and the DLQ "
                            "unnoticed, because queue '%s', which shows such a policy, cannot be "
                            "created: %s",
                            setup->config->sentinel, refusal.text);
        upkeep->watch_at_ms = rmqr_now_ms() + RETRY_MS;
        upkeep->rounds_left = 0;
    }
}

static void begin_round(rmqr_setup *setup, rmqr_link *link) {
    rmqr_upkeep *upkeep = &setup->upkeep;
    int64_t gap_ms = upkeep->expiry_seen ? LEAD_MS / 2 : LEAD_MS;
    if (--upkeep->rounds_left * gap_ms == LEAD_MS)
        create_sentinel(setup, link);
    upkeep->gentle = false;
    upkeep->round_at_ms = rmqr_now_ms() + (upkeep->rounds_left > 0 ? gap_ms : GENTLE_EVERY_MS);
    upkeep->untouched = rmqr_now_ms() < upkeep->watch_at_ms
                            ? 0
                            : rmqr_queues_in_use(link, setup->config) - RMQR_DLQ;
}

static void watch_sentinel(rmqr_setup *setup, rmqr_link *link) {
    rmqr_upkeep *upkeep = &setup->upkeep;
    rmqr_error refusal;
    rmqr_status status = rmqr_queue_look(link, setup->config->sentinel, NULL, &refusal);
    bool missing = rmqr_says_deleted(status, &refusal) || status == RMQR_E_ACCESS;
    if (missing && upkeep->sentinel_seen && !upkeep->expiry_seen) {
        upkeep->expiry_seen = true;
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING,
                        "the unused queue '%s' was deleted, probably by a policy with 'expires'. "
                        "That also deletes the DLQ and the retry queues, with their messages, once "
                        "no worker runs%s: keep the policy off them",
                        setup->config->sentinel,
                        link->major_version < 4 || may_deliver(setup, RMQR_DLQ)
                            ? ""
                            : ", and a delivery limit keeps this one from saving the DLQ");
    }
    upkeep->sentinel_seen = !status || (upkeep->sentinel_seen && !missing);
    /* One that has expired stays away for a round, so that every worker notices. */
    if (missing) {
        upkeep->rounds_left = upkeep->expiry_seen ? 4 : 2;
        upkeep->round_at_ms = 0;
    } else if (!status && rmqr_now_ms() >= upkeep->round_at_ms) {
        upkeep->gentle = true;
        upkeep->untouched = rmqr_setup_queue_count(setup) - RMQR_DLQ;
        upkeep->round_at_ms = rmqr_now_ms() + GENTLE_EVERY_MS;
    }
}

/* At the DLQ each time, and at the other queues in turn. */
static void look_around(rmqr_setup *setup, rmqr_link *link) {
    const rmqr_config *config = setup->config;
    size_t turn = setup->upkeep.turn++;
    rmqr_bindings bindings;
    rmqr_bindings_of(&bindings, config, RMQR_MAIN_QUEUE);
    /* The main queue's owner may have deleted and declared it between two looks. */
    if (turn % 2 && bindings.count > 0 && config->options.declare)
        rmqr_queue_ensure(link, config, RMQR_MAIN_QUEUE, false, &(rmqr_error){RMQR_OK, ""});
    size_t others = rmqr_setup_queue_count(setup) - RMQR_FIRST_LANE;
    if (rmqr_setup_misses(setup, link, RMQR_DLQ) ||
        (others > 0 && rmqr_setup_misses(setup, link, RMQR_FIRST_LANE + turn % others)))
        rmqr_setup_repair(setup, link);
}

/* One short step a call, so that copies do not wait for long. */
int64_t rmqr_setup_tend(rmqr_setup *setup, rmqr_link *link) {
    const rmqr_config *config = setup->config;
    rmqr_upkeep *upkeep = &setup->upkeep;
    int64_t now_ms = rmqr_now_ms();
    if (!upkeep->look_at_ms) {
        upkeep->look_at_ms = now_ms + LOOK_EVERY_MS;
        upkeep->round_at_ms = now_ms + LEAD_MS;
    }

    if (upkeep->untouched > 0) {
        renew(setup, link, upkeep->untouched);
        upkeep->untouched -= rmqr_link_ok(link);
    } else if (upkeep->rounds_left > 0 && now_ms >= upkeep->round_at_ms) {
        begin_round(setup, link);
    } else if (now_ms >= upkeep->look_at_ms && config->options.declare && !upkeep->limit) {
        upkeep->limit = rmqr_try_policy(&(rmqr_checker){link, config, rmqr_setup_warn, setup},
                                        TRIAL_PATIENCE_MS);
        if (upkeep->limit == RMQR_LIMIT_UNKNOWN && ++upkeep->trials < MOST_TRIALS)
            upkeep->limit = RMQR_LIMIT_UNTRIED;
    } else if (now_ms >= upkeep->look_at_ms) {
        if (config->options.declare && *config->sentinel && upkeep->rounds_left == 0 &&
            now_ms >= upkeep->watch_at_ms)
            watch_sentinel(setup, link);
        look_around(setup, link);
        upkeep->look_at_ms = rmqr_now_ms() + LOOK_EVERY_MS;
    }
    if (upkeep->untouched > 0)
        return now_ms;
    return rmqr_min(upkeep->look_at_ms, upkeep->rounds_left > 0 ? upkeep->round_at_ms : RMQR_NEVER);
}
