#include "config/order.h"

#include "base/error.h"
#include "base/numbers.h"
#include "config/table.h"

#include <inttypes.h>
#include <string.h>

/* Some hosted brokers close a connection that holds 1,000 unacked messages. */
#define ORDERED_PREFETCH 512

#define HEADER_PREFIX "header:"

void rmqr_options_set_order_by(rmqr_options *options, const char *key) {
    if (!options)
        return;
    options->worker_option = "order_by";
    rmqr_order *order = &options->order;
    if (key && strcmp(key, "routing-key") == 0) {
        order->by = RMQR_KEY_FROM_ROUTING_KEY;
    } else if (key && strcmp(key, "correlation-id") == 0) {
        order->by = RMQR_KEY_FROM_CORRELATION_ID;
    } else if (key && strncmp(key, HEADER_PREFIX, strlen(HEADER_PREFIX)) == 0) {
        order->by = RMQR_KEY_FROM_HEADER;
        rmqr_option_copy_text(options, "order_by", "(its header's name) ", order->header,
                              sizeof order->header, key + strlen(HEADER_PREFIX));
    } else {
        rmqr_option_refuse(options, "order_by",
                           "'%.200s': it must be header:NAME, routing-key or correlation-id",
                           key ? key : "");
    }
}

void rmqr_options_set_order_callback(rmqr_options *options, rmqr_order_callback callback,
                                     void *context) {
    if (!options)
        return;
    options->worker_option = "order_by";
    options->order =
        (rmqr_order){.by = RMQR_KEY_FROM_CALLBACK, .callback = callback, .context = context};
    if (!callback)
        rmqr_option_refuse(options, "order_by", "has a callback that is NULL");
}

/* The longest that a message can wait for its retries, if the handler asks for no other delays. */
static int64_t all_delays_ms(const rmqr_policy *policy) {
    /* A million delays of a year still fit, and so do the rules' with them. */
    int64_t sum_ms = 0;
    for (int retry = 0; retry < policy->retries; retry++) {
        int64_t delay_ms = rmqr_policy_delay_ms(policy, retry);
        sum_ms += delay_ms + rmqr_policy_jitter_ms(policy, delay_ms);
    }
    for (const rmqr_rule *rule = policy->rules; rule < policy->rules + policy->rule_count; rule++)
        for (int retry = 0; retry < rule->retries; retry++)
            sum_ms += rule->list_ms[rmqr_min(retry, (int64_t)rule->list_length - 1)];
    return sum_ms;
}

rmqr_status rmqr_order_configure(rmqr_options *options, rmqr_error *error) {
    if (!rmqr_is_ordered(options))
        return RMQR_OK;
    int64_t at_once = rmqr_max(options->threads, options->will_keep ? options->max_kept : 0);
    if (!options->prefetch)
        options->prefetch = (int)rmqr_max(ORDERED_PREFETCH, 2 * at_once);
    int64_t delays_ms = all_delays_ms(&options->policy);
    if (delays_ms <= options->consumer_timeout_ms)
        return RMQR_OK;
    return rmqr_error_set(error, RMQR_E_INVALID,
                          "with %s a failed message stays unacked, and its delays add up to "
                          "%" PRId64 " s, more than the broker's consumer timeout of %" PRId64
                          " s. Use fewer or shorter delays, or raise consumer_timeout in the "
                          "broker and give its value in %s",
                          RMQR_OPTION(options, "order_by"), (delays_ms + 999) / 1000,
                          options->consumer_timeout_ms / 1000,
                          RMQR_OPTION(options, "consumer_timeout_ms"));
}
