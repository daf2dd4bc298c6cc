/*
 * A look renews a classic queue, but a quorum queue needs a consumer or a basic.get, and from
 * RabbitMQ 4 on either is given a message. Putting that back would count towards a delivery limit,
 * which deletes a dead letter and sends a retry back early. So a retry that is about to be due is
 * sent on its way, and any other message is replaced by a confirmed copy.
 */
#include "topology/upkeep.h"

#include "amqp/courier.h"
#include "base/clock.h"
#include "message/wire.h"
#include "topology/replacement.h"

/* Copies of failed messages wait during a renewal, which these two keep short. */
#define LONGEST_HOLD_MS 100
/* A copy joins the tail, so in a queue up to this long the others follow it, to keep the order. */
#define MOST_REPLACED 100

/* For whoever has a queue's lock to become its consumer, or to finish. */
#define LOCK_PATIENCE_MS 1000

typedef struct {
    const rmqr_setup *setup;
    rmqr_link *link;
    size_t queue;
    uint32_t replaced;
    bool done; /* the queue is empty, or its first message has left it for good */
    rmqr_courier courier;
    rmqr_replacement replacement;
} renewal;

/* Before RabbitMQ 4, x-credit keeps a consumer from being given anything. */
static rmqr_status consume_nothing(rmqr_link *link, const char *queue, rmqr_error *error) {
    amqp_table_entry_t none[] = {rmqr_entry("credit", rmqr_long_field(0)),
                                 rmqr_entry("drain", rmqr_bool_field(false))};
    amqp_table_entry_t credit =
        rmqr_entry("x-credit", (amqp_field_value_t){AMQP_FIELD_KIND_TABLE, {.table = {2, none}}});
    amqp_basic_consume_t consume = {.queue = amqp_cstring_bytes(queue),
                                    .consumer_tag = amqp_cstring_bytes("rmqretry-upkeep"),
                                    .arguments = {1, &credit}};
    amqp_basic_cancel_t cancel = {.consumer_tag = consume.consumer_tag};
    rmqr_status status = rmqr_link_ask(link, AMQP_BASIC_CONSUME_METHOD, &consume, error);
    return status ? status : rmqr_link_ask(link, AMQP_BASIC_CANCEL_METHOD, &cancel, error);
}

/* A message that no queue takes shows an alarm or a missing permission, before anything is held. */
static bool can_publish(renewal *run) {
    rmqr_publication nothing = {.exchange =
                                    amqp_cstring_bytes(run->setup->config->options.exchange),
                                .routing_key = amqp_cstring_bytes("amq.rmqretry.none")};
    rmqr_courier_reset(&run->courier);
    rmqr_confirm confirm =
        rmqr_courier_publish(&run->courier, &nothing, &(amqp_basic_properties_t){0});
    return confirm != RMQR_UNCONFIRMED && !run->link->blocked;
}

static rmqr_status send_copy(renewal *run, size_t target, rmqr_error *error) {
    rmqr_link *link = run->link;
    const rmqr_content *content = run->courier.taken.content;
    amqp_basic_properties_t *properties = &run->replacement.properties;
    /* Our own login vouches for a retry's sender, and the broker takes it from us again. */
    if (content->properties._flags & AMQP_BASIC_USER_ID_FLAG && run->queue != RMQR_DLQ &&
        rmqr_signer_is(run->setup->signer, content->properties.user_id))
        properties->_flags |= AMQP_BASIC_USER_ID_FLAG;
    if (rmqr_properties_size(properties) > link->frame_max - RMQR_HEADER_FRAME_OVERHEAD)
        return rmqr_error_set(error, RMQR_E_REFUSED, "its headers cannot be sent again");
    rmqr_route route = rmqr_route_to(run->setup->config, target, content->routing_key);
    rmqr_publication copy = {
        .exchange = route.exchange, .routing_key = route.routing_key, .body = content->body};
    rmqr_confirm confirm = rmqr_courier_publish(&run->courier, &copy, properties);
    /* A blocked connection can neither ack nor close a channel, and may have half a body sent. */
    if (link->blocked)
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_REFUSED,
                       "a broker alarm began while queue '%s' was being renewed", route.queue);
    if (confirm != RMQR_CONFIRMED)
        return rmqr_error_set(error, RMQR_E_REFUSED, "its copy failed: %s",
                              confirm == RMQR_UNCONFIRMED ? "the broker closed the channel"
                                                          : rmqr_confirm_explain(&copy, confirm));
    rmqr_courier_ack(&run->courier);
    run->replaced++;
    run->done = target != run->queue;
    return RMQR_OK;
}

/* The broker dead-letters a rejected retry as it would an expired one, and as safely. */
static void release_when_due(renewal *run, int64_t left_ms) {
    int64_t due_at_ms = rmqr_now_ms() + left_ms + 1;
    while (rmqr_link_ok(run->link) && rmqr_now_ms() < due_at_ms)
        rmqr_link_wait(run->link, -1, false, due_at_ms);
    rmqr_courier_reject(&run->courier, false);
    run->done = true;
}

static rmqr_status take_one(renewal *run, rmqr_error *error) {
    const rmqr_config *config = run->setup->config;
    rmqr_status status = rmqr_courier_get(&run->courier, config->queues[run->queue], error);
    run->done = !run->courier.taken.content;
    if (status || run->done)
        return status;
    if (!rmqr_replacement_draft(&run->replacement, run->courier.taken.content))
        return rmqr_error_no_memory(error);
    int64_t ttl_ms = rmqr_ttl_of(config, run->queue);
    if (ttl_ms == 0)
        return send_copy(run, run->queue, error);

    int64_t left_ms = rmqr_replacement_keep_due_time(&run->replacement, ttl_ms, rmqr_unix_ms());
    if (left_ms <= LONGEST_HOLD_MS && run->replaced == 0) {
        release_when_due(run, left_ms);
        return RMQR_OK;
    }
    /* It goes where a retry with the rest of its delay would, so that it is late by no more. */
    size_t lane = RMQR_FIRST_LANE + rmqr_lanes_choose(&config->lanes, left_ms);
    return send_copy(run, run->queue < config->queue_count ? lane : rmqr_twin_of(config, lane),
                     error);
}

/* A queue that stays too busy to be counted is taken for empty only if it has to be renewed now. */
static rmqr_status count(rmqr_link *link, const char *name, bool is_due, rmqr_depth *depth,
                         rmqr_error *error) {
    rmqr_status status = rmqr_queue_count(link, name, depth, error);
    return status == RMQR_E_TIMEOUT && is_due && rmqr_link_ok(link) ? RMQR_OK : status;
}

static rmqr_status take_under_lock(renewal *run, rmqr_error *error) {
    rmqr_link *link = run->link;
    const char *name = run->setup->config->queues[run->queue];
    if (!can_publish(run))
        return rmqr_error_set(error, RMQR_E_REFUSED, "the broker does not let this user publish");
    rmqr_queue_lock lock = {0};
    bool alone = !rmqr_queue_lock_take(&lock, link, name, LOCK_PATIENCE_MS, NULL);
    rmqr_queue_lock_sign(&lock, link, RMQR_RENEWING_WORKER);
    rmqr_courier_reset(&run->courier);

    rmqr_depth depth;
    rmqr_status status = count(link, name, true, &depth, error);
    bool all = alone && depth.messages > 0 && depth.messages <= MOST_REPLACED;
    run->done = depth.consumers > 0;
    while (!status && !run->done && run->replaced < (all ? depth.messages : 1))
        status = take_one(run, error);
    rmqr_queue_lock_release(&lock, link);
    return status;
}

rmqr_status rmqr_renew(rmqr_setup *setup, rmqr_link *link, size_t queue, bool may_take,
                       rmqr_error *error) {
    const char *name = setup->config->queues[queue];
    rmqr_depth depth;
    if (setup->roster.presence[queue] != RMQR_PRESENT)
        return RMQR_OK;
    rmqr_status status = count(link, name, may_take, &depth, error);
    if (status || depth.consumers > 0 || setup->queues[queue].type != RMQR_TYPE_QUORUM)
        return status;
    if (link->major_version < 4)
        return consume_nothing(link, name, error);
    if (depth.messages > 0 && !may_take)
        return RMQR_OK;

    renewal run = {.setup = setup, .link = link, .queue = queue};
    rmqr_courier_begin(&run.courier, link);
    /* A message can come to an empty queue at any moment, and is then taken too. */
    rmqr_error cause;
    status = depth.messages > 0 ? take_under_lock(&run, &cause) : take_one(&run, &cause);
    bool took = run.courier.taken.content;
    rmqr_courier_end(&run.courier);
    rmqr_replacement_release(&run.replacement);
    if (status && !took)
        return rmqr_error_copy(error, &cause);
    /* Whatever became of the message, its delivery has renewed the queue. */
    if (status)
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING,
                        "a message of queue '%s' was taken to keep the queue from expiring, and "
                        "had to be put back, which counts towards a delivery limit: %s",
                        name, cause.text);
    return RMQR_OK;
}
