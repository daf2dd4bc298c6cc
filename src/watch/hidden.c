/* Whether a DLQ's depth can be believed. */
#include "base/error.h"
#include "topology/limit.h"
#include "topology/shape.h"
#include "topology/topology.h"

#include <string.h>

static rmqr_status check(rmqr_link *link, const rmqr_config *config, rmqr_error *error) {
    if (!rmqr_may_delay_returns(link))
        return RMQR_OK;
    const char *dlq = config->queues[RMQR_DLQ];
    rmqr_arguments ours;
    rmqr_queue_arguments(&ours, config, RMQR_DLQ);
    rmqr_shape shape;
    rmqr_status status = rmqr_shape_learn(link, dlq, &ours.table, &shape, error);
    if (status || shape.type == RMQR_TYPE_CLASSIC)
        return status;
    const char *delay = rmqr_shape_text(&shape, "x-delayed-retry-type");
    rmqr_measurement found = {.delayed = delay && strcmp(delay, "disabled") != 0};
    rmqr_error cause;
    if (!delay && (status = rmqr_limit_measure(link->options, dlq, true, 1, &found, &cause)))
        return rmqr_error_set(error, status,
                              "cannot tell whether delayed retry hides dead letters of '%s': %s",
                              dlq, cause.text);
    if (found.delayed)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "queue '%s' has delayed retry, which hides its dead letters for a "
                              "while after each read, so only the management API can count them",
                              dlq);
    return RMQR_OK;
}

rmqr_status rmqr_queues_check_delayed_retry(const rmqr_options *options, rmqr_error *error) {
    rmqr_config config;
    rmqr_status status = rmqr_config_init(&config, options, true, error);
    if (status)
        return status;
    rmqr_link link;
    rmqr_link_init(&link, &config.options, "checking", (rmqr_listener){0});
    status =
        rmqr_link_open(&link) ? rmqr_error_copy(error, &link.error) : check(&link, &config, error);
    rmqr_link_destroy(&link);
    return status;
}
