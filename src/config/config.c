#include "config/config.h"

#include "base/clock.h"
#include "base/error.h"
#include "config/order.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static rmqr_status clash(const rmqr_options *options, const char *first, const char *relation,
                         const char *second, const char *rest, rmqr_error *error) {
    return rmqr_error_set(error, RMQR_E_INVALID, "%s %s %s%s", RMQR_OPTION(options, first),
                          relation, RMQR_OPTION(options, second), rest);
}

static const char *option_of_backoff(const rmqr_policy *policy) {
    if (policy->delay_ms > 0)
        return "delay_ms";
    if (policy->factor > 0)
        return "factor";
    return policy->max_delay_ms > 0 ? "max_delay_ms" : NULL;
}

static const char *option_of_lanes(const rmqr_options *options) {
    const rmqr_policy *policy = &options->policy;
    if (policy->list_length > 0)
        return "delay_list_ms";
    if (policy->factor > 1)
        return "factor";
    if (policy->jitter > 0)
        return "jitter";
    if (policy->max_retry_after_ms > 0)
        return "max_retry_after_ms";
    if (policy->rule_count > 0)
        return "rules";
    return *options->lane_prefix ? "lane_prefix" : NULL;
}

static rmqr_status check_together(const rmqr_options *options, rmqr_error *error) {
    const char *backoff = option_of_backoff(&options->policy);
    const char *lanes = option_of_lanes(options);
    if (!*options->queue)
        return rmqr_error_set(error, RMQR_E_INVALID, "option queue is missing");
    if (options->policy.list_length > 0 && backoff)
        return clash(options, "delay_list_ms", "replaces", backoff, ": set one or the other",
                     error);
    if (*options->retry_queue && lanes)
        return clash(options, "retry_queue",
                     "is one queue with one fixed delay, so it cannot go with", lanes, "", error);
    if (options->prefetch > 0 && options->prefetch < options->threads)
        return clash(options, "prefetch", "is less than", "threads",
                     ", so some threads would never work", error);
    return options->rate > 0 ? rmqr_options_check_rate(options, options->rate, error) : RMQR_OK;
}

static void fill_in_policy(rmqr_policy *policy, bool one_retry_queue) {
    if (policy->retries == RMQR_UNSET)
        policy->retries = policy->list_length > 0 ? (int)policy->list_length : 5;
    if (policy->delay_ms == RMQR_UNSET)
        policy->delay_ms = 1000;
    if (policy->factor == RMQR_UNSET)
        policy->factor = one_retry_queue ? 1 : 2;
    if (policy->max_delay_ms == RMQR_UNSET)
        policy->max_delay_ms = rmqr_max(60000, policy->delay_ms);
    if (policy->jitter == RMQR_UNSET)
        policy->jitter = policy->list_length > 0 || policy->factor == 1 ? 0 : 0.2;
}

/* Adds the queue `chosen`, or `stem` and `ending` if that is empty. */
static rmqr_status add_queue(rmqr_config *config, const char *chosen, const char *stem,
                             const char *ending, rmqr_error *error) {
    char *name = config->queues[config->name_count];
    if (snprintf(name, RMQR_NAME_SIZE, "%s%s", *chosen ? chosen : stem, *chosen ? "" : ending) >=
        RMQR_NAME_SIZE)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "a queue name may have 255 bytes, and adding '%s' passes that: set "
                              "shorter names with %s, %s and %s",
                              ending, RMQR_OPTION(&config->options, "dlq"),
                              RMQR_OPTION(&config->options, "lane_prefix"),
                              RMQR_OPTION(&config->options, "suspect_queue"));
    /* The broker strips these when it declares a queue, so no copy would ever find it. */
    if (strpbrk(name, "\r\n"))
        return rmqr_error_set(error, RMQR_E_INVALID, "queue name '%s' has a line break", name);
    for (size_t i = 0; i < config->name_count; i++)
        if (strcmp(config->queues[i], name) == 0)
            return rmqr_error_set(error, RMQR_E_INVALID,
                                  "queue '%s' is named for two purposes: the main queue, retry "
                                  "queues, DLQ and suspect queue must differ",
                                  name);
    config->name_count++;
    return RMQR_OK;
}

/* A queue cannot change its arguments, so each kind of lane has names of its own. */
static rmqr_status add_lanes(rmqr_config *config, bool twins, rmqr_error *error) {
    const rmqr_options *options = &config->options;
    const char *stem = *options->lane_prefix   ? options->lane_prefix
                       : *options->retry_queue ? options->retry_queue
                                               : options->queue;
    const char *joint = *options->lane_prefix ? "" : *options->retry_queue ? "." : ".retry.";
    rmqr_status status = RMQR_OK;
    for (size_t lane = 0; !status && lane < config->lanes.count; lane++) {
        char ending[48];
        (void)snprintf(ending, sizeof ending, "%s%s%s%" PRId64, joint,
                       options->keep_routing_key ? "keyed." : "", twins ? "high." : "",
                       config->lanes.ttl_ms[lane]);
        status = add_queue(config, twins ? "" : options->retry_queue, stem, ending, error);
    }
    return status;
}

static rmqr_status name_queues(rmqr_config *config, rmqr_error *error) {
    const rmqr_options *options = &config->options;
    config->name_count = 0;
    rmqr_status status = add_queue(config, options->queue, "", "", error);
    if (!status)
        status = add_queue(config, options->dlq, options->queue, RMQR_DLQ_SUFFIX, error);
    if (!status)
        status = add_lanes(config, false, error);
    if (!status && options->crash_quarantine)
        status = add_queue(config, options->suspect_queue, options->queue, ".suspect", error);
    config->queue_count = config->name_count;
    if (!status && add_lanes(config, true, NULL))
        config->name_count = config->queue_count;
    /* A DLQ of the user's own may be shared, or lie outside our permissions. */
    if (snprintf(config->sentinel, RMQR_NAME_SIZE, "%s%s.sentinel", options->queue,
                 *options->dlq ? "" : RMQR_DLQ_SUFFIX) >= RMQR_NAME_SIZE)
        *config->sentinel = '\0';
    int length =
        snprintf(config->return_exchange, RMQR_NAME_SIZE, "%s" RMQR_RETURN_SUFFIX, options->queue);
    if (!status && options->keep_routing_key && length >= RMQR_NAME_SIZE)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "%s adds '" RMQR_RETURN_SUFFIX
                              "' to the queue's name, which then passes 255 bytes",
                              RMQR_OPTION(options, "keep_routing_key"));
    return status;
}

rmqr_status rmqr_config_keep_routing_key(rmqr_config *config, rmqr_error *error) {
    config->options.keep_routing_key = true;
    return name_queues(config, error);
}

rmqr_status rmqr_config_init(rmqr_config *config, const rmqr_options *options, bool for_worker,
                             rmqr_error *error) {
    rmqr_status status = rmqr_options_check(options, error);
    if (status)
        return status;
    if (!for_worker && (rmqr_is_ordered(options) || options->rate > 0))
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "%s is for a worker or rmqr_consume. An engine cannot honour it, "
                              "since there your program decides when each message runs",
                              RMQR_OPTION(options, rmqr_is_ordered(options) ? "order_by" : "rate"));
    if (!for_worker && options->worker_option)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "%s is for a worker, and an engine cannot honour it",
                              RMQR_OPTION(options, options->worker_option));
    status = check_together(options, error);
    if (status)
        return status;

    config->options = *options;
    config->for_worker = for_worker;
    config->options.crash_quarantine = options->crash_quarantine && for_worker;
    rmqr_policy *policy = &config->options.policy;
    fill_in_policy(policy, *options->retry_queue);
    if (policy->max_delay_ms < policy->delay_ms)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "%s is %" PRId64 " ms, less than the first delay of %" PRId64 " ms",
                              RMQR_OPTION(options, "max_delay_ms"), policy->max_delay_ms,
                              policy->delay_ms);
    status = rmqr_order_configure(&config->options, error);
    if (status)
        return status;

    bool short_lane = config->options.crash_quarantine || options->breaker.threshold > 0;
    if (*options->retry_queue)
        config->lanes = (rmqr_lanes){{policy->delay_ms}, 1};
    else if (!rmqr_lanes_plan(&config->lanes, policy, short_lane))
        return rmqr_error_set(
            error, RMQR_E_INVALID,
            "the policy needs more than %d retry queues: raise %s, or lower %s or %s",
            RMQR_MAX_LANES, RMQR_OPTION(options, "factor"), RMQR_OPTION(options, "max_delay_ms"),
            RMQR_OPTION(options, "lanes_per_delay"));
    return name_queues(config, error);
}
