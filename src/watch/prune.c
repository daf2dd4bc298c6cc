/* Deleting retry queues, in step with the workers that claim them: see topology/claim.h. */
#include "topology/claim.h"
#include "topology/depth.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    rmqr_link link;
    const char *const *names;
    size_t count;
    bool *not_empty; /* for each: a message came from it */
} pruning;

/* The message is never acked, so it goes back when the connection closes. */
static void on_message(void *context, const rmqr_arrival *arrival) {
    pruning *state = context;
    size_t queue = arrival->consumer / RMQR_PRUNE_CONSUMERS;
    if (queue < state->count)
        state->not_empty[queue] = true;
    rmqr_content_release(arrival->content);
}

/* Marks that are lost with their channel show as missing consumers before the delete. */
static void ignore(void *context, amqp_channel_t channel, const amqp_method_t *method) {
    (void)context;
    (void)channel;
    (void)method;
}

/* Each queue has a channel, because a broker may allow only ten consumers on one. */
static rmqr_status mark(rmqr_link *link, const char *name, size_t queue, rmqr_error *error) {
    amqp_channel_t channel = (amqp_channel_t)(RMQR_FIRST_QUEUE_CHANNEL + queue);
    amqp_basic_qos_t qos = {.prefetch_count = 1};
    rmqr_error cause;
    rmqr_status status = rmqr_link_call(link, channel, AMQP_BASIC_QOS_METHOD, &qos, NULL, &cause);
    for (size_t i = 0; !status && i < RMQR_PRUNE_CONSUMERS; i++) {
        char tag[32];
        amqp_basic_consume_t consume = {
            .queue = amqp_cstring_bytes(name),
            .consumer_tag = rmqr_consumer_tag(tag, (uint32_t)(queue * RMQR_PRUNE_CONSUMERS + i))};
        status = rmqr_link_call(link, channel, AMQP_BASIC_CONSUME_METHOD, &consume, NULL, &cause);
    }
    return status ? rmqr_error_set(error, status, "cannot mark queue '%s': %s", name, cause.text)
                  : RMQR_OK;
}

/* On the connection that holds the marks, so that nothing is deleted once they are gone. */
static rmqr_status delete_one(pruning *state, size_t queue, rmqr_error *error) {
    const char *name = state->names[queue];
    rmqr_depth depth = {0, 0};
    rmqr_error cause;
    rmqr_status status = rmqr_queue_count(&state->link, name, &depth, &cause);
    if (!status && (state->not_empty[queue] || depth.messages > 0))
        return rmqr_error_set(error, RMQR_E_BUSY,
                              "a message has come to '%s', so something still uses it", name);
    if (!status && depth.consumers != RMQR_PRUNE_CONSUMERS)
        return rmqr_error_set(error, RMQR_E_BUSY, "something else is reading '%s'", name);
    if (!status)
        status = rmqr_queue_delete(&state->link, name, &cause);
    if (status)
        return rmqr_error_set(error, status, "cannot delete queue '%s': %s", name, cause.text);
    /* With keep_routing_key, an exchange of the queue's own name feeds it. */
    amqp_exchange_delete_t feeder = {.exchange = amqp_cstring_bytes(name), .if_unused = true};
    if (strstr(name, "keyed."))
        rmqr_link_ask(&state->link, AMQP_EXCHANGE_DELETE_METHOD, &feeder, NULL);
    if (state->not_empty[queue])
        return rmqr_error_set(error, RMQR_E_BUSY,
                              "a message came to '%s' while it was being deleted, and is lost",
                              name);
    return RMQR_OK;
}

rmqr_status rmqr_queues_prune(const rmqr_options *options, const char *const *names, size_t count,
                              rmqr_prune_callback may_delete, void *context, rmqr_error *error) {
    rmqr_status status = rmqr_options_check(options, error);
    if (status)
        return status;
    pruning state = {.names = names, .count = count, .not_empty = calloc(count + 1, sizeof(bool))};
    if (!state.not_empty)
        return rmqr_error_no_memory(error);
    rmqr_link_init(&state.link, options, "pruning",
                   (rmqr_listener){.on_message = on_message, .context = &state});
    state.link.queue_channels = (int)count;
    state.link.on_queue_method = ignore;
    if (rmqr_link_open(&state.link))
        status = rmqr_error_copy(error, &state.link.error);
    for (size_t i = 0; !status && i < count; i++)
        status = mark(&state.link, names[i], i, error);
    for (size_t i = 0; !status && i < count; i++)
        if (may_delete(names[i], context))
            status = delete_one(&state, i, error);
    rmqr_link_destroy(&state.link);
    free(state.not_empty);
    return status;
}
