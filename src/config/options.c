/* The C setters. */
#include "base/error.h"
#include "base/warning.h"
#include "config/table.h"

#include <stdlib.h>
#include <string.h>

rmqr_status rmqr_options_check(const rmqr_options *options, rmqr_error *error) {
    if (!options)
        return rmqr_error_no_memory(error);
    return options->problem.status ? rmqr_error_copy(error, &options->problem) : RMQR_OK;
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
    options->on_event = rmqr_print_warning;
    options->declare = true;
    options->heartbeat_s = 30;
    options->network_timeout_ms = 10000;
    options->settle_timeout_ms = 5000;
    options->publish_timeout_ms = 60000;
    options->threads = 1;
    options->memory_budget_bytes = (int64_t)64 << 20;
    options->max_kept = 256;
    options->stop_timeout_ms = 20000;
    options->crash_quarantine = true;
    options->consumer_timeout_ms = 1800000;
    options->breaker = (rmqr_breaker_policy){.probe_ms = 1000, .max_outage_ms = 3600000};
    if (url)
        rmqr_option_set_text(options, "url", url);
    if (queue)
        rmqr_option_set_text(options, "queue", queue);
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
    rmqr_options_report_unread(options);
}

void rmqr_options_set_connect_hook(rmqr_options *options, rmqr_connect_hook hook, void *context) {
    if (!options)
        return;
    options->connect_hook = hook;
    options->connect_context = context;
}

void rmqr_options_set_login_callback(rmqr_options *options, rmqr_login_callback callback,
                                     void *context) {
    if (!options)
        return;
    options->login_callback = callback;
    options->login_context = context;
}

void rmqr_options_set_retries(rmqr_options *options, int retries) {
    rmqr_option_set_number(options, "retries", retries);
}

void rmqr_options_set_delay_ms(rmqr_options *options, int64_t delay_ms) {
    rmqr_option_set_number(options, "delay_ms", (double)delay_ms);
}

void rmqr_options_set_factor(rmqr_options *options, double factor) {
    rmqr_option_set_number(options, "factor", factor);
}

void rmqr_options_set_max_delay_ms(rmqr_options *options, int64_t max_delay_ms) {
    rmqr_option_set_number(options, "max_delay_ms", (double)max_delay_ms);
}

void rmqr_options_set_jitter(rmqr_options *options, double fraction) {
    rmqr_option_set_number(options, "jitter", fraction);
}

void rmqr_options_set_lanes_per_delay(rmqr_options *options, int lanes) {
    rmqr_option_set_number(options, "lanes_per_delay", lanes);
}

void rmqr_options_set_max_retry_after_ms(rmqr_options *options, int64_t max_ms) {
    rmqr_option_set_number(options, "max_retry_after_ms", (double)max_ms);
}

void rmqr_options_set_immediate_retries(rmqr_options *options, int retries) {
    rmqr_option_set_number(options, "immediate_retries", retries);
}

void rmqr_options_set_on_expiry(rmqr_options *options, rmqr_on_expiry what) {
    rmqr_option_set_number(options, "on_expiry", what);
}

void rmqr_options_set_keep_routing_key(rmqr_options *options, bool keep) {
    rmqr_option_set_number(options, "keep_routing_key", keep);
}

void rmqr_options_set_dlq(rmqr_options *options, const char *name) {
    rmqr_option_set_text(options, "dlq", name);
}

void rmqr_options_set_dlq_ttl_ms(rmqr_options *options, int64_t ttl_ms) {
    rmqr_option_set_number(options, "dlq_ttl_ms", (double)ttl_ms);
}

void rmqr_options_set_lane_prefix(rmqr_options *options, const char *prefix) {
    rmqr_option_set_text(options, "lane_prefix", prefix);
}

void rmqr_options_set_retry_queue(rmqr_options *options, const char *name) {
    rmqr_option_set_text(options, "retry_queue", name);
}

void rmqr_options_set_suspect_queue(rmqr_options *options, const char *name) {
    rmqr_option_set_text(options, "suspect_queue", name);
}

void rmqr_options_set_copy_exchange(rmqr_options *options, const char *name) {
    rmqr_option_set_text(options, "copy_exchange", name);
}

void rmqr_options_set_declare(rmqr_options *options, bool declare) {
    rmqr_option_set_number(options, "declare", declare);
}

void rmqr_options_set_create_quorum(rmqr_options *options, bool quorum) {
    rmqr_option_set_number(options, "create_quorum", quorum);
}

void rmqr_options_set_ca_file(rmqr_options *options, const char *path) {
    rmqr_option_set_text(options, "ca_file", path);
}

void rmqr_options_set_heartbeat_s(rmqr_options *options, int seconds) {
    rmqr_option_set_number(options, "heartbeat_s", seconds);
}

void rmqr_options_set_network_timeout_ms(rmqr_options *options, int64_t timeout_ms) {
    rmqr_option_set_number(options, "network_timeout_ms", (double)timeout_ms);
}

void rmqr_options_set_publish_timeout_ms(rmqr_options *options, int64_t timeout_ms) {
    rmqr_option_set_number(options, "publish_timeout_ms", (double)timeout_ms);
}

void rmqr_options_set_settle_timeout_ms(rmqr_options *options, int64_t timeout_ms) {
    rmqr_option_set_number(options, "settle_timeout_ms", (double)timeout_ms);
}

void rmqr_options_set_threads(rmqr_options *options, int threads) {
    rmqr_option_set_number(options, "threads", threads);
}

void rmqr_options_set_prefetch(rmqr_options *options, int messages) {
    rmqr_option_set_number(options, "prefetch", messages);
}

void rmqr_options_set_memory_budget_bytes(rmqr_options *options, int64_t bytes) {
    rmqr_option_set_number(options, "memory_budget_bytes", (double)bytes);
}

void rmqr_options_set_handler_timeout_ms(rmqr_options *options, int64_t timeout_ms) {
    rmqr_option_set_number(options, "handler_timeout_ms", (double)timeout_ms);
}

void rmqr_options_set_max_kept(rmqr_options *options, int messages) {
    rmqr_option_set_number(options, "max_kept", messages);
}

void rmqr_options_set_wait_for_broker(rmqr_options *options, bool wait) {
    rmqr_option_set_number(options, "wait_for_broker", wait);
}

void rmqr_options_set_stop_timeout_ms(rmqr_options *options, int64_t timeout_ms) {
    rmqr_option_set_number(options, "stop_timeout_ms", (double)timeout_ms);
}

void rmqr_options_set_crash_quarantine(rmqr_options *options, bool enabled) {
    rmqr_option_set_number(options, "crash_quarantine", enabled);
}

void rmqr_options_set_breaker_failures(rmqr_options *options, int failures) {
    rmqr_option_set_number(options, "breaker_failures", failures);
}

void rmqr_options_set_breaker_probe_ms(rmqr_options *options, int64_t interval_ms) {
    rmqr_option_set_number(options, "breaker_probe_ms", (double)interval_ms);
}

void rmqr_options_set_breaker_max_outage_ms(rmqr_options *options, int64_t max_ms) {
    rmqr_option_set_number(options, "breaker_max_outage_ms", (double)max_ms);
}

void rmqr_options_set_consumer_timeout_ms(rmqr_options *options, int64_t timeout_ms) {
    rmqr_option_set_number(options, "consumer_timeout_ms", (double)timeout_ms);
}

void rmqr_options_set_rate(rmqr_options *options, double per_second) {
    rmqr_option_set_number(options, "rate", per_second);
}

rmqr_status rmqr_options_check_rate(const rmqr_options *options, double per_second,
                                    rmqr_error *error) {
    const rmqr_option *rate = rmqr_option_find("rate");
    if (!(per_second >= rate->least && per_second <= rate->most))
        return rmqr_error_set(error, RMQR_E_INVALID, "%s is %.15g, but must be from %.15g to %.15g",
                              RMQR_OPTION(options, "rate"), per_second, rate->least, rate->most);
    if (options->policy.immediate_retries > 0)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "%s cannot go with %s, which would not wait for it: use a short "
                              "first delay instead",
                              RMQR_OPTION(options, "rate"),
                              RMQR_OPTION(options, "immediate_retries"));
    return RMQR_OK;
}

void rmqr_options_set_credentials_file(rmqr_options *options, const char *path) {
    rmqr_option_set_text(options, "credentials_file", path);
}

void rmqr_options_set_client_certificate(rmqr_options *options, const char *cert_path,
                                         const char *key_path) {
    rmqr_option_set_text(options, "cert_file", cert_path);
    rmqr_option_set_text(options, "key_file", key_path);
}

/* Returns how many it copied. */
static size_t copy_delays(rmqr_options *options, const char *name, int64_t *list_ms,
                          const int64_t *delays_ms, size_t count, size_t least) {
    count = delays_ms ? count : 0;
    if (!rmqr_option_in_range(options, name, "(its length) ", (double)count, (double)least,
                              RMQR_MAX_LISTED_DELAYS))
        return 0;
    for (size_t i = 0; i < count; i++)
        if (rmqr_option_in_range(options, name, "(an entry) ", (double)delays_ms[i], 1,
                                 RMQR_MAX_DELAY_MS))
            list_ms[i] = delays_ms[i];
    return count;
}

void rmqr_options_set_delay_list_ms(rmqr_options *options, const int64_t *delays_ms, size_t count) {
    if (options)
        options->policy.list_length =
            copy_delays(options, "delay_list_ms", options->policy.list_ms, delays_ms, count, 1);
}

static bool list_has_room(rmqr_options *options, const char *name) {
    const rmqr_option *option = rmqr_option_find(name);
    return options &&
           ((double)*(size_t *)rmqr_option_field(options, option) < option->most ||
            rmqr_option_refuse(options, name, "may have at most %.0f entries", option->most));
}

bool rmqr_codes_have(const rmqr_codes *codes, int code) {
    for (size_t i = 0; i < codes->count; i++)
        if (codes->list[i] == code)
            return true;
    return false;
}

static bool code_is_free(rmqr_options *options, const char *name, int code) {
    const char *why = NULL;
    if (code == 0)
        why = "means success";
    else if (rmqr_codes_have(&options->poison_codes, code))
        why = "is poison already";
    else if (rmqr_codes_have(&options->discard_codes, code))
        why = "is discarded already";
    for (size_t i = 0; i < options->policy.rule_count; i++)
        if (options->policy.rules[i].code == code)
            why = "has a rule already";
    return !why || rmqr_option_refuse(options, name, "names code %d, which %s", code, why);
}

void rmqr_options_add_rule(rmqr_options *options, int code, int retries, const int64_t *delays_ms,
                           size_t count) {
    if (!list_has_room(options, "rules") || !code_is_free(options, "rules", code) ||
        !rmqr_option_in_range(options, "rules", "(its retries) ", retries, 0,
                              rmqr_option_find("retries")->most))
        return;
    rmqr_rule *rule = &options->policy.rules[options->policy.rule_count++];
    *rule = (rmqr_rule){.code = code, .retries = retries};
    rule->list_length = copy_delays(options, "rules", rule->list_ms, delays_ms, count, retries > 0);
}

static void add_code(rmqr_options *options, const char *name, rmqr_codes *codes, int code) {
    if (!rmqr_codes_have(codes, code) && list_has_room(options, name) &&
        code_is_free(options, name, code))
        codes->list[codes->count++] = code;
}

void rmqr_options_add_poison_code(rmqr_options *options, int code) {
    if (options)
        add_code(options, "poison_codes", &options->poison_codes, code);
}

void rmqr_options_add_discard_code(rmqr_options *options, int code) {
    if (options)
        add_code(options, "discard_codes", &options->discard_codes, code);
}

void rmqr_options_add_trusted_login(rmqr_options *options, const char *login) {
    if (!list_has_room(options, "trusted_logins"))
        return;
    if (login && strcmp(login, "*") == 0)
        rmqr_option_refuse(options, "trusted_logins", "'*' would let any publisher name a sender");
    rmqr_option_copy_text(options, "trusted_logins", "(an entry) ",
                          options->trusted_logins[options->trusted_login_count++], RMQR_NAME_SIZE,
                          login);
}

static bool is_prefix(const char *entry) { return *entry && entry[strlen(entry) - 1] == '*'; }

bool rmqr_options_trust(const rmqr_options *options, amqp_bytes_t login) {
    for (size_t i = 0; i < options->trusted_login_count; i++) {
        const char *entry = options->trusted_logins[i];
        size_t length = strlen(entry) - (is_prefix(entry) ? 1 : 0);
        bool fits = is_prefix(entry) ? login.len >= length : login.len == length;
        if (fits && memcmp(login.bytes, entry, length) == 0)
            return true;
    }
    return false;
}

const char *rmqr_options_likely_login(const rmqr_options *options) {
    for (size_t i = 0; i < options->trusted_login_count; i++)
        if (!is_prefix(options->trusted_logins[i]))
            return options->trusted_logins[i];
    return NULL;
}

void rmqr_options_add_binding(rmqr_options *options, const char *exchange, const char *type,
                              const char *routing_key) {
    if (!list_has_room(options, "bindings"))
        return;
    rmqr_binding *binding = &options->bindings[options->binding_count++];
    *binding = (rmqr_binding){0};
    rmqr_option_copy_text(options, "bindings", "(its exchange) ", binding->exchange,
                          sizeof binding->exchange, exchange);
    rmqr_option_copy_text(options, "bindings", "(its type) ", binding->type, sizeof binding->type,
                          type ? type : "topic");
    if (routing_key && *routing_key)
        rmqr_option_copy_text(options, "bindings", "(its key) ", binding->routing_key,
                              sizeof binding->routing_key, routing_key);
}
