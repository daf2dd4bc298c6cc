/*
 * A look renews a classic queue, but a quorum queue needs a consumer or a basic.get, and from
 * RabbitMQ 4 on either is given a message. Putting that back would count towards a delivery limit,
 * which deletes a dead letter and sends a retry back early. So a copy takes its place.
 */
#include "topology/renew.h"

#include "base/clock.h"
#include "base/error.h"
#include "message/wire.h"
#include "topology/courier.h"
#include "topology/replacement.h"

#define CONSUMER "rmqretry-upkeep"

/*
 * A copy joins the tail, so in a queue up to this long the others follow it, which keeps the order.
 * Copies of failed messages wait meanwhile.
 */
#define MOST_REPLACED 100

/* For whoever has a queue's lock to become its consumer, or to finish. */
#define LOCK_PATIENCE_MS 1000

typedef struct {
    const rmqr_config *config;
    rmqr_signer *signer;
    rmqr_link *link;
    size_t queue;
    rmqr_courier courier;
    rmqr_replacement replacement;
} renewal;

static rmqr_status call(rmqr_link *link, amqp_method_number_t id, void *method, rmqr_error *error) {
    return rmqr_link_call(link, RMQR_SIDE_CHANNEL, id, method, NULL, error);
}

/* Before RabbitMQ 4, x-credit keeps a consumer from being given anything. */
static rmqr_status consume_nothing(rmqr_link *link, const char *queue, rmqr_error *error) {
    amqp_table_entry_t none[] = {rmqr_entry("credit", rmqr_long_field(0)),
                                 rmqr_entry("drain", rmqr_bool_field(false))};
    amqp_table_entry_t credit =
        rmqr_entry("x-credit", (amqp_field_value_t){AMQP_FIELD_KIND_TABLE, {.table = {2, none}}});
    amqp_basic_consume_t consume = {.queue = amqp_cstring_bytes(queue),
                                    .consumer_tag = amqp_cstring_bytes(CONSUMER),
                                    .arguments = {1, &credit}};
    amqp_basic_cancel_t cancel = {.consumer_tag = consume.consumer_tag};
    rmqr_status status = call(link, AMQP_BASIC_CONSUME_METHOD, &consume, error);
    return status ? status : call(link, AMQP_BASIC_CANCEL_METHOD, &cancel, error);
}

/* A message that no queue takes shows an alarm or a missing permission, before anything is held. */
static rmqr_status try_publishing(renewal *run, rmqr_error *error) {
    rmqr_publication nothing = {.exchange = amqp_cstring_bytes(run->config->options.exchange),
                                .routing_key = amqp_cstring_bytes("amq.rmqretry.none")};
    rmqr_courier_reset(&run->courier);
    if (rmqr_courier_publish(&run->courier, &nothing, &(amqp_basic_properties_t){0}) !=
            RMQR_UNCONFIRMED &&
        !run->link->blocked)
        return RMQR_OK;
    return rmqr_error_set(error, RMQR_E_REFUSED, "the broker does not let this user publish");
}

/* A retry goes where one with the rest of its delay would, so that it is late by no more. */
static size_t choose_target(renewal *run) {
    const rmqr_config *config = run->config;
    int64_t ttl_ms = rmqr_ttl_of(config, run->queue);
    if (ttl_ms == 0)
        return run->queue;
    int64_t left_ms = rmqr_replacement_keep_due_time(&run->replacement, ttl_ms, rmqr_unix_ms());
    size_t lane = RMQR_FIRST_LANE + rmqr_lanes_choose(&config->lanes, left_ms);
    return run->queue < config->queue_count ? lane : rmqr_twin_of(config, lane);
}

static rmqr_status replace_taken(renewal *run, size_t *target, rmqr_error *error) {
    rmqr_link *link = run->link;
    const rmqr_content *content = run->courier.taken.content;
    const amqp_basic_properties_t *properties = &run->replacement.properties;
    if (!rmqr_replacement_draft(&run->replacement, content))
        return rmqr_error_no_memory(error);
    /* Our own login vouches for a retry's sender, and the broker takes it from us again. */
    if (content->properties._flags & AMQP_BASIC_USER_ID_FLAG && run->queue != RMQR_DLQ &&
        rmqr_signer_is(run->signer, content->properties.user_id))
        run->replacement.properties._flags |= AMQP_BASIC_USER_ID_FLAG;
    *target = choose_target(run);
    if (rmqr_properties_size(properties) > link->frame_max - RMQR_HEADER_FRAME_OVERHEAD)
        return rmqr_error_set(error, RMQR_E_REFUSED, "its headers cannot be sent again");
    rmqr_route route = rmqr_route_to(run->config, *target, content->routing_key);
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
    return RMQR_OK;
}

/* Goes on while the copies join the same queue. */
static rmqr_status replace(renewal *run, uint32_t most, rmqr_error *error) {
    size_t target = run->queue;
    rmqr_status status = RMQR_OK;
    for (uint32_t done = 0; !status && done < most && target == run->queue; done++) {
        status = rmqr_courier_get(&run->courier, run->config->queues[run->queue], error);
        if (status || !run->courier.taken.content)
            break;
        status = replace_taken(run, &target, error);
    }
    return status;
}

/* A queue that stays too busy to be counted is taken for empty only if it has to be renewed now. */
static rmqr_status count(rmqr_link *link, const char *name, bool is_due, rmqr_depth *depth,
                         rmqr_error *error) {
    rmqr_status status = rmqr_queue_count(link, name, depth, error);
    return status == RMQR_E_TIMEOUT && is_due && rmqr_link_ok(link) ? RMQR_OK : status;
}

static rmqr_status replace_under_lock(renewal *run, rmqr_error *error) {
    rmqr_link *link = run->link;
    const char *name = run->config->queues[run->queue];
    rmqr_status status = try_publishing(run, error);
    if (status)
        return status;
    rmqr_status lock = rmqr_scan_lock(link, name, LOCK_PATIENCE_MS);
    rmqr_courier_reset(&run->courier);

    rmqr_depth depth;
    status = count(link, name, true, &depth, error);
    bool all = lock != RMQR_E_BUSY && depth.messages > 0 && depth.messages <= MOST_REPLACED;
    if (!status && depth.consumers == 0)
        status = replace(run, all ? depth.messages : 1, error);
    if (!lock)
        rmqr_scan_unlock(link, name);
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

    renewal run = {.config = setup->config, .signer = setup->signer, .link = link, .queue = queue};
    rmqr_courier_begin(&run.courier, link);
    /* A message can come to an empty queue at any moment, and is then replaced too. */
    rmqr_error cause;
    status = depth.messages > 0 ? replace_under_lock(&run, &cause) : replace(&run, 1, &cause);
    bool took = run.courier.taken.content;
    rmqr_courier_end(&run.courier);
    rmqr_replacement_release(&run.replacement);
    if (!status)
        return RMQR_OK;
    if (!took)
        return rmqr_error_copy(error, &cause);
    rmqr_setup_tell(setup, RMQR_EVENT_WARNING,
                    "a message of queue '%s' was taken to keep the queue from expiring, and "
                    "had to be put back, which counts towards a delivery limit: %s",
                    name, cause.text);
    /* Whatever became of the message, its delivery has renewed the queue. */
    return RMQR_OK;
}
