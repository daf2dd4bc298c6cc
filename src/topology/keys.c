#include "topology/keys.h"

#include "topology/bindings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool rmqr_shape_passes_key_on(const rmqr_shape *shape) {
    return shape->complete && rmqr_shape_has(shape, RMQR_DLX) &&
           !rmqr_shape_has(shape, RMQR_DLX_KEY);
}

/* Declares only an exchange that has just been seen. The broker compares the type first. */
static bool is_fanout(rmqr_link *link, const char *exchange) {
    if (strcmp(exchange, "amq.fanout") == 0)
        return true;
    if (!*exchange || rmqr_exchange_declare(link, exchange, NULL, NULL))
        return false;
    rmqr_error refusal;
    rmqr_status status = rmqr_exchange_declare(link, exchange, "fanout", &refusal);
    return !status || (status == RMQR_E_CONFLICT && !strstr(refusal.text, "arg 'type'"));
}

bool rmqr_shape_needs_routing_key(rmqr_link *link, const rmqr_shape *shape) {
    return rmqr_shape_passes_key_on(shape) && !is_fanout(link, rmqr_shape_text(shape, RMQR_DLX));
}

bool rmqr_needs_routing_key(rmqr_link *link, const char *queue) {
    rmqr_shape shape;
    return !rmqr_shape_learn(link, queue, NULL, &shape, NULL) &&
           rmqr_shape_needs_routing_key(link, &shape);
}

rmqr_config *rmqr_keyed_config_new(const rmqr_config *plain, rmqr_error *error) {
    rmqr_config *keyed = malloc(sizeof *keyed);
    if (!keyed) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    *keyed = *plain;
    if (!rmqr_config_keep_routing_key(keyed, error))
        return keyed;
    free(keyed);
    return NULL;
}

/*
 * The broker refuses a binding for the lack of permission first and of its exchange second, so
 * nothing is created that could not be used.
 */
rmqr_status rmqr_keyed_route_open(rmqr_link *link, const rmqr_config *keyed,
                                  const rmqr_shape *main_shape, rmqr_error *error) {
    rmqr_status status =
        rmqr_queue_bind(link, keyed->options.queue, keyed->return_exchange, "", error);
    if (status == RMQR_E_NOT_FOUND && rmqr_shape_needs_routing_key(link, main_shape))
        status = rmqr_return_route_ensure(link, keyed->options.queue, error);
    return status ? status : rmqr_lanes_ensure(link, keyed, error);
}

void rmqr_advise_on_key(const rmqr_options *options, char *advice, size_t size) {
    static const char on_the_broker[] = "give the queue a dead-letter routing key that leads to "
                                        "its DLQ, in its policy if it has one";
    if (rmqr_may_choose_to_keep_key(options))
        (void)snprintf(advice, size,
                       "Start the worker as a user with configure, write and read permission on "
                       "'%s' and on the names that begin with it, and it keeps the key; or %s",
                       options->queue, on_the_broker);
    else if (*options->retry_queue)
        (void)snprintf(advice, size, "Leave out %s, so that the worker can keep the key; or %s",
                       RMQR_OPTION(options, "retry_queue"), on_the_broker);
    else
        (void)snprintf(
            advice, size, "Turn on %s%s; or %s", RMQR_OPTION(options, "keep_routing_key"),
            options->declare ? "" : ", after you have declared the queues with it", on_the_broker);
}
