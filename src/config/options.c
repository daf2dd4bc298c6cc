#include "config/options.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

#define YEAR_MS ((int64_t)365 * 24 * 3600 * 1000)
#define DAY_MS ((int64_t)24 * 3600 * 1000)

rmqr_status rmqr_options_check(const rmqr_options *options, rmqr_error *error) {
    if (!options)
        return rmqr_error_no_memory(error);
    return options->problem.status ? rmqr_error_copy(error, &options->problem) : RMQR_OK;
}

/* Where to record a bad value: nowhere, once one is recorded. */
static rmqr_error *problem(rmqr_options *options) {
    return options->problem.status ? NULL : &options->problem;
}

/* A double holds every limit exactly, so this serves each type of number. */
static bool accept(rmqr_options *options, const char *name, double value, double least,
                   double most) {
    if (options && !(value >= least && value <= most))
        rmqr_error_set(problem(options), RMQR_E_INVALID,
                       "option %s is %.15g, but must be from %.15g to %.15g", name, value, least,
                       most);
    return options && !options->problem.status;
}

static bool accept_ms(rmqr_options *options, const char *name, int64_t value_ms, int64_t most_ms) {
    return accept(options, name, (double)value_ms, 1, (double)most_ms);
}

static void set_text(rmqr_options *options, const char *name, char *field, size_t size,
                     const char *text) {
    size_t length = text ? strlen(text) : 0;
    if (length == 0)
        rmqr_error_set(problem(options), RMQR_E_INVALID, "option %s is missing or empty", name);
    else if (length >= size)
        rmqr_error_set(problem(options), RMQR_E_INVALID,
                       "option %s has %zu bytes, but may have at most %zu", name, length, size - 1);
    else
        memcpy(field, text, length + 1);
}

#define SET_TEXT(options, field, text)                                                             \
    ((options) ? set_text(options, #field, (options)->field, sizeof(options)->field, text)         \
               : (void)0)

static rmqr_options *for_worker(rmqr_options *options, const char *name) {
    if (options)
        options->worker_option = name;
    return options;
}

rmqr_options *rmqr_options_new(const char *url, const char *queue) {
    rmqr_options *options = calloc(1, sizeof *options);
    if (!options)
        return NULL;
    options->policy = (rmqr_policy){.retries = RMQR_UNSET,
                                    .delay_ms = RMQR_UNSET,
                                    .factor = RMQR_UNSET,
                                    .max_delay_ms = RMQR_UNSET,
                                    .jitter = RMQR_UNSET,
                                    .lanes_per_delay = 4};
    options->declare = true;
    options->heartbeat_s = 30;
    options->network_timeout_ms = 10000;
    options->settle_timeout_ms = 5000;
    options->threads = 1;
    options->memory_budget_bytes = (int64_t)64 << 20;
    options->max_kept = 256;
    options->stop_timeout_ms = 20000;
    options->crash_quarantine = true;
    options->breaker = (rmqr_breaker_policy){.probe_ms = 1000, .max_outage_ms = 3600000};
    if (url)
        set_text(options, "url", options->urls, sizeof options->urls, url);
    if (queue)
        SET_TEXT(options, queue, queue);
    return options;
}

void rmqr_options_free(rmqr_options *options) { free(options); }

void rmqr_options_set_handler(rmqr_options *options, rmqr_handler handler, void *context) {
    if (!options)
        return;
    options->handler = handler;
    options->handler_context = context;
}

void rmqr_options_set_classifier(rmqr_options *options, rmqr_classifier classifier, void *context) {
    if (!options)
        return;
    options->classifier = classifier;
    options->classifier_context = context;
}

void rmqr_options_set_event_callback(rmqr_options *options, rmqr_event_callback callback,
                                     void *context) {
    if (!options)
        return;
    options->on_event = callback;
    options->event_context = context;
}

void rmqr_options_set_retries(rmqr_options *options, int retries) {
    if (accept(options, "retries", retries, 0, 1000000))
        options->policy.retries = retries;
}

void rmqr_options_set_delay_ms(rmqr_options *options, int64_t delay_ms) {
    if (accept_ms(options, "delay_ms", delay_ms, YEAR_MS))
        options->policy.delay_ms = delay_ms;
}

void rmqr_options_set_factor(rmqr_options *options, double factor) {
    if (accept(options, "factor", factor, 1, 1000))
        options->policy.factor = factor;
}

void rmqr_options_set_max_delay_ms(rmqr_options *options, int64_t max_delay_ms) {
    if (accept_ms(options, "max_delay_ms", max_delay_ms, YEAR_MS))
        options->policy.max_delay_ms = max_delay_ms;
}

void rmqr_options_set_delay_list_ms(rmqr_options *options, const int64_t *delays_ms, size_t count) {
    if (!accept(options, "delay_list_ms (its length)", delays_ms ? (double)count : 0, 1,
                RMQR_MAX_LISTED_DELAYS) ||
        !delays_ms)
        return;
    options->policy.list_length = count;
    for (size_t i = 0; i < count; i++)
        if (accept_ms(options, "delay_list_ms (an entry)", delays_ms[i], YEAR_MS))
            options->policy.list_ms[i] = delays_ms[i];
}

void rmqr_options_set_jitter(rmqr_options *options, double fraction) {
    if (accept(options, "jitter", fraction, 0, 1))
        options->policy.jitter = fraction;
}

void rmqr_options_set_lanes_per_delay(rmqr_options *options, int lanes) {
    if (accept(options, "lanes_per_delay", lanes, 1, 16))
        options->policy.lanes_per_delay = lanes;
}

void rmqr_options_set_max_retry_after_ms(rmqr_options *options, int64_t max_ms) {
    if (accept_ms(options, "max_retry_after_ms", max_ms, YEAR_MS))
        options->policy.max_retry_after_ms = max_ms;
}

void rmqr_options_set_immediate_retries(rmqr_options *options, int retries) {
    if (accept(options, "immediate_retries", retries, 0, 100))
        options->policy.immediate_retries = retries;
}

void rmqr_options_set_dlq(rmqr_options *options, const char *name) { SET_TEXT(options, dlq, name); }

void rmqr_options_set_dlq_ttl_ms(rmqr_options *options, int64_t ttl_ms) {
    /* The broker's own limit. */
    if (accept_ms(options, "dlq_ttl_ms", ttl_ms, 10 * YEAR_MS))
        options->dlq_ttl_ms = ttl_ms;
}

void rmqr_options_set_lane_prefix(rmqr_options *options, const char *prefix) {
    SET_TEXT(options, lane_prefix, prefix);
}

void rmqr_options_set_retry_queue(rmqr_options *options, const char *name) {
    SET_TEXT(options, retry_queue, name);
}

void rmqr_options_set_suspect_queue(rmqr_options *options, const char *name) {
    for_worker(options, "suspect_queue");
    SET_TEXT(options, suspect_queue, name);
}

void rmqr_options_set_copy_exchange(rmqr_options *options, const char *name) {
    if (options && name && !*name)
        options->exchange[0] = '\0';
    else if (options)
        set_text(options, "copy_exchange", options->exchange, sizeof options->exchange, name);
}

void rmqr_options_set_declare(rmqr_options *options, bool declare) {
    if (options)
        options->declare = declare;
}

void rmqr_options_set_create_quorum(rmqr_options *options, bool quorum) {
    if (quorum)
        for_worker(options, "create_quorum");
    if (options)
        options->quorum = quorum;
}

void rmqr_options_set_ca_file(rmqr_options *options, const char *path) {
    SET_TEXT(options, ca_file, path);
}

void rmqr_options_set_client_certificate(rmqr_options *options, const char *cert_path,
                                         const char *key_path) {
    SET_TEXT(options, cert_file, cert_path);
    SET_TEXT(options, key_file, key_path);
}

void rmqr_options_set_connect_hook(rmqr_options *options, rmqr_connect_hook hook, void *context) {
    if (!options)
        return;
    options->connect_hook = hook;
    options->connect_context = context;
}

void rmqr_options_set_heartbeat_s(rmqr_options *options, int seconds) {
    if (accept(options, "heartbeat_s", seconds, 1, 3600))
        options->heartbeat_s = seconds;
}

void rmqr_options_set_network_timeout_ms(rmqr_options *options, int64_t timeout_ms) {
    if (accept_ms(options, "network_timeout_ms", timeout_ms, DAY_MS))
        options->network_timeout_ms = timeout_ms;
}

void rmqr_options_set_settle_timeout_ms(rmqr_options *options, int64_t timeout_ms) {
    if (accept_ms(options, "settle_timeout_ms", timeout_ms, DAY_MS))
        options->settle_timeout_ms = timeout_ms;
}

void rmqr_options_set_threads(rmqr_options *options, int threads) {
    if (accept(for_worker(options, "threads"), "threads", threads, 1, 1024))
        options->threads = threads;
}

void rmqr_options_set_prefetch(rmqr_options *options, int messages) {
    if (accept(for_worker(options, "prefetch"), "prefetch", messages, 1, UINT16_MAX))
        options->prefetch = messages;
}

void rmqr_options_set_stop_timeout_ms(rmqr_options *options, int64_t timeout_ms) {
    if (accept_ms(for_worker(options, "stop_timeout_ms"), "stop_timeout_ms", timeout_ms, DAY_MS))
        options->stop_timeout_ms = timeout_ms;
}

void rmqr_options_set_crash_quarantine(rmqr_options *options, bool enabled) {
    if (enabled)
        for_worker(options, "crash_quarantine");
    if (options)
        options->crash_quarantine = enabled;
}

void rmqr_options_set_breaker_failures(rmqr_options *options, int failures) {
    if (failures != 0)
        for_worker(options, "breaker_failures");
    if (accept(options, "breaker_failures", failures, 0, 1000000))
        options->breaker.threshold = failures;
}

void rmqr_options_set_breaker_probe_ms(rmqr_options *options, int64_t interval_ms) {
    if (accept_ms(for_worker(options, "breaker_probe_ms"), "breaker_probe_ms", interval_ms,
                  RMQR_MAX_PROBE_INTERVAL_MS))
        options->breaker.probe_ms = interval_ms;
}

void rmqr_options_set_breaker_max_outage_ms(rmqr_options *options, int64_t max_ms) {
    if (accept_ms(for_worker(options, "breaker_max_outage_ms"), "breaker_max_outage_ms", max_ms,
                  YEAR_MS))
        options->breaker.max_outage_ms = max_ms;
}

static bool accept_code(rmqr_options *options, const char *name, int code) {
    bool taken = false;
    for (size_t i = 0; i < options->policy.rule_count; i++)
        taken |= options->policy.rules[i].code == code;
    if (code == 0 || taken)
        rmqr_error_set(problem(options), RMQR_E_INVALID, "option %s names code %d, which %s", name,
                       code, taken ? "has a rule already" : "means success");
    return !options->problem.status;
}

void rmqr_options_add_rule(rmqr_options *options, int code, int retries, const int64_t *delays_ms,
                           size_t count) {
    if (!options || !accept_code(options, "rule", code) ||
        !accept(options, "rule (their number)", (double)options->policy.rule_count + 1, 1,
                RMQR_MAX_RULES) ||
        !accept(options, "rule (its retries)", retries, 0, 1000000) ||
        !accept(options, "rule (its number of delays)", delays_ms ? (double)count : 0, retries > 0,
                RMQR_MAX_LISTED_DELAYS))
        return;
    rmqr_rule *rule = &options->policy.rules[options->policy.rule_count++];
    *rule = (rmqr_rule){.code = code, .retries = retries, .list_length = delays_ms ? count : 0};
    for (size_t i = 0; i < rule->list_length; i++)
        if (accept_ms(options, "rule (a delay)", delays_ms[i], YEAR_MS))
            rule->list_ms[i] = delays_ms[i];
}

void rmqr_options_add_poison_code(rmqr_options *options, int code) {
    if (options && accept(options, "poison_codes (their number)",
                          (double)options->poison_code_count + 1, 1, RMQR_MAX_POISON_CODES))
        options->poison_codes[options->poison_code_count++] = code;
}

void rmqr_options_add_binding(rmqr_options *options, const char *exchange, const char *type,
                              const char *routing_key) {
    if (!options || !accept(options, "bind (their number)", (double)options->binding_count + 1, 1,
                            RMQR_MAX_BINDINGS))
        return;
    rmqr_binding *binding = &options->bindings[options->binding_count++];
    set_text(options, "bind (its exchange)", binding->exchange, sizeof binding->exchange, exchange);
    set_text(options, "bind (its type)", binding->type, sizeof binding->type,
             type ? type : "topic");
    if (routing_key && *routing_key)
        set_text(options, "bind (its key)", binding->routing_key, sizeof binding->routing_key,
                 routing_key);
}

void rmqr_options_set_keep_routing_key(rmqr_options *options, bool keep) {
    if (options)
        options->keep_routing_key = keep;
}

void rmqr_options_set_memory_budget_bytes(rmqr_options *options, int64_t bytes) {
    if (accept(for_worker(options, "memory_budget_bytes"), "memory_budget_bytes", (double)bytes,
               1 << 16, 0x1p40))
        options->memory_budget_bytes = bytes;
}

void rmqr_options_set_handler_timeout_ms(rmqr_options *options, int64_t timeout_ms) {
    if (accept_ms(for_worker(options, "handler_timeout_ms"), "handler_timeout_ms", timeout_ms,
                  YEAR_MS))
        options->handler_timeout_ms = timeout_ms;
}

void rmqr_options_set_max_kept(rmqr_options *options, int messages) {
    if (accept(for_worker(options, "max_kept"), "max_kept", messages, 1, 30000))
        options->max_kept = messages;
}

void rmqr_options_set_wait_for_broker(rmqr_options *options, bool wait) {
    if (wait)
        for_worker(options, "wait_for_broker");
    if (options)
        options->wait_for_broker = wait;
}
