#include "config/table.h"

#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define ROW(name_, kind_, field, least_, most_)                                                    \
    .name = (name_), .kind = RMQR_KIND_##kind_, .offset = offsetof(rmqr_options, field),           \
    .least = (least_), .most = (most_)
#define TEXT_ROW(name, field) ROW(name, TEXT, field, 1, sizeof((rmqr_options *)0)->field - 1)

const rmqr_option rmqr_option_table[] = {
    {TEXT_ROW("url", urls)},
    {TEXT_ROW("queue", queue)},

    {ROW("retries", COUNT, policy.retries, 0, 1000000)},
    {ROW("delay_ms", MILLISECONDS, policy.delay_ms, 1, RMQR_MAX_DELAY_MS)},
    {ROW("factor", FRACTION, policy.factor, 1, 1000)},
    {ROW("max_delay_ms", MILLISECONDS, policy.max_delay_ms, 1, RMQR_MAX_DELAY_MS)},
    {ROW("delay_list_ms", DELAYS, policy.list_length, 1, RMQR_MAX_LISTED_DELAYS)},
    {ROW("jitter", FRACTION, policy.jitter, 0, 1)},
    {ROW("lanes_per_delay", COUNT, policy.lanes_per_delay, 1, 16)},
    {ROW("max_retry_after_ms", MILLISECONDS, policy.max_retry_after_ms, 1, RMQR_MAX_DELAY_MS)},
    {ROW("immediate_retries", COUNT, policy.immediate_retries, 0, 100)},
    {ROW("rules", RULES, policy.rule_count, 0, RMQR_MAX_RULES)},
    {ROW("poison_codes", CODES, poison_codes.count, 0, RMQR_MAX_CODES)},
    {ROW("discard_codes", CODES, discard_codes.count, 0, RMQR_MAX_CODES)},
    {ROW("on_expiry", CHOICE, on_expiry, 0, RMQR_EXPIRY_RUN),
     .words = (const char *const[]){"dead-letter", "discard", "run"}},

    {ROW("bindings", BINDINGS, binding_count, 0, RMQR_MAX_BINDINGS)},
    {ROW("keep_routing_key", SWITCH, keep_routing_key, 0, 1)},
    {TEXT_ROW("dlq", dlq)},
    /* Ten years is the broker's own limit. */
    {ROW("dlq_ttl_ms", MILLISECONDS, dlq_ttl_ms, 1, 10 * RMQR_MAX_DELAY_MS)},
    {TEXT_ROW("lane_prefix", lane_prefix)},
    {TEXT_ROW("retry_queue", retry_queue)},
    {TEXT_ROW("suspect_queue", suspect_queue), .for_worker = true},
    {ROW("copy_exchange", TEXT, exchange, 0, RMQR_NAME_SIZE - 1)},
    {ROW("declare", SWITCH, declare, 0, 1)},
    {ROW("create_quorum", SWITCH, quorum, 0, 1), .for_worker = true},

    {TEXT_ROW("ca_file", ca_file), .url_parameter = "cacertfile"},
    {TEXT_ROW("cert_file", cert_file), .url_parameter = "certfile"},
    {TEXT_ROW("key_file", key_file), .url_parameter = "keyfile"},
    {TEXT_ROW("credentials_file", credentials_file)},
    {ROW("trusted_logins", LOGINS, trusted_login_count, 0, RMQR_MAX_TRUSTED_LOGINS)},
    {ROW("heartbeat_s", SECONDS, heartbeat_s, 1, 3600), .url_parameter = "heartbeat"},
    {ROW("network_timeout_ms", MILLISECONDS, network_timeout_ms, 1, RMQR_DAY_MS),
     .url_parameter = "connection_timeout"},
    {ROW("settle_timeout_ms", MILLISECONDS, settle_timeout_ms, 1, RMQR_DAY_MS)},
    {ROW("publish_timeout_ms", MILLISECONDS, publish_timeout_ms, 1, RMQR_DAY_MS)},

    {ROW("threads", COUNT, threads, 1, 1024), .for_worker = true},
    {ROW("prefetch", COUNT, prefetch, 1, UINT16_MAX), .for_worker = true},
    {ROW("memory_budget_bytes", BYTES, memory_budget_bytes, 1 << 16, 0x1p40), .for_worker = true},
    {ROW("handler_timeout_ms", MILLISECONDS, handler_timeout_ms, 1, RMQR_MAX_DELAY_MS),
     .for_worker = true},
    {ROW("max_kept", COUNT, max_kept, 1, 30000), .for_worker = true},
    {ROW("wait_for_broker", SWITCH, wait_for_broker, 0, 1), .for_worker = true},
    {ROW("stop_timeout_ms", MILLISECONDS, stop_timeout_ms, 1, RMQR_DAY_MS), .for_worker = true},
    {ROW("crash_quarantine", SWITCH, crash_quarantine, 0, 1), .for_worker = true},
    {ROW("breaker_failures", COUNT, breaker.threshold, 0, 1000000), .for_worker = true},
    {ROW("breaker_probe_ms", MILLISECONDS, breaker.probe_ms, 1, RMQR_MAX_PROBE_INTERVAL_MS),
     .for_worker = true},
    {ROW("breaker_max_outage_ms", MILLISECONDS, breaker.max_outage_ms, 1, RMQR_MAX_DELAY_MS),
     .for_worker = true},
    {ROW("order_by", KEY, order, 0, 0), .for_worker = true},
    {ROW("consumer_timeout_ms", MILLISECONDS, consumer_timeout_ms, 1000, RMQR_MAX_DELAY_MS),
     .for_worker = true},
    {ROW("rate", FRACTION, rate, 0.001, 1e9), .for_worker = true},
    {0}};

size_t rmqr_option_stem(const rmqr_option *option) {
    bool has_unit = option->kind == RMQR_KIND_SECONDS || option->kind == RMQR_KIND_MILLISECONDS ||
                    option->kind == RMQR_KIND_BYTES || option->kind == RMQR_KIND_DELAYS;
    return has_unit ? (size_t)(strrchr(option->name, '_') - option->name) : strlen(option->name);
}

const rmqr_option *rmqr_option_find(const char *name) {
    for (const rmqr_option *option = rmqr_option_table; option->name; option++) {
        size_t stem = rmqr_option_stem(option);
        if (strncmp(name, option->name, stem) == 0 &&
            (!name[stem] || strcmp(name, option->name) == 0))
            return option;
    }
    return NULL;
}

/* The place of its label, which is the number of labels if it has none. */
static size_t find_label(const rmqr_options *options, const char *name) {
    size_t index = 0;
    while (index < options->label_count && strcmp(options->labels[index].name, name) != 0)
        index++;
    return index;
}

void rmqr_options_set_label(rmqr_options *options, const char *name, const char *label) {
    if (!options)
        return;
    const rmqr_option *option = rmqr_option_find(name);
    name = option ? option->name : name;
    size_t index = find_label(options, name);
    if (index == RMQR_MAX_LABELS)
        return;
    if (index == options->label_count)
        options->label_count++;
    (void)snprintf(options->labels[index].name, sizeof options->labels->name, "%s", name);
    (void)snprintf(options->labels[index].label.text, sizeof(rmqr_label), "%s", label);
}

rmqr_label rmqr_option_label(const rmqr_options *options, const char *name) {
    size_t index = find_label(options, name);
    if (index < options->label_count)
        return options->labels[index].label;
    rmqr_label label;
    (void)snprintf(label.text, sizeof label.text, "option %s", name);
    return label;
}

bool rmqr_option_refuse(rmqr_options *options, const char *name, const char *format, ...) {
    char text[sizeof options->problem.text];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!options->problem.status)
        rmqr_error_set(&options->problem, RMQR_E_INVALID, "%s %s", RMQR_OPTION(options, name),
                       text);
    return false;
}

/* A double holds every limit exactly, so this serves each type of number. */
bool rmqr_option_in_range(rmqr_options *options, const char *name, const char *part, double value,
                          double least, double most) {
    return (value >= least && value <= most) ||
           rmqr_option_refuse(options, name, "%sis %.15g, but must be from %.15g to %.15g", part,
                              value, least, most);
}

void rmqr_option_copy_text(rmqr_options *options, const char *name, const char *part, char *field,
                           size_t size, const char *text) {
    size_t length = text ? strlen(text) : 0;
    if (length == 0)
        rmqr_option_refuse(options, name, "%sis missing or empty", part);
    else if (length >= size)
        rmqr_option_refuse(options, name, "%shas %zu bytes, but may have at most %zu", part, length,
                           size - 1);
    else
        memcpy(field, text, length + 1);
}

void rmqr_option_set_number(rmqr_options *options, const char *name, double value) {
    const rmqr_option *option = rmqr_option_find(name);
    if (!options || !rmqr_option_in_range(options, name, "", value, option->least, option->most))
        return;
    if (option->for_worker && value != 0)
        options->worker_option = option->name;
    void *field = rmqr_option_field(options, option);
    if (field == &options->max_kept)
        options->will_keep = true;
    if (field == &options->keep_routing_key)
        options->keep_routing_key_given = true;
    if (option->kind == RMQR_KIND_SWITCH)
        *(bool *)field = value != 0;
    else if (option->kind == RMQR_KIND_COUNT || option->kind == RMQR_KIND_SECONDS ||
             option->kind == RMQR_KIND_CHOICE)
        *(int *)field = (int)value;
    else if (option->kind == RMQR_KIND_FRACTION)
        *(double *)field = value;
    else
        *(int64_t *)field = (int64_t)value;
}

void rmqr_option_set_text(rmqr_options *options, const char *name, const char *text) {
    const rmqr_option *option = rmqr_option_find(name);
    if (!options)
        return;
    if (option->for_worker)
        options->worker_option = option->name;
    char *field = rmqr_option_field(options, option);
    if (option->least == 0 && text && !*text)
        *field = '\0';
    else
        rmqr_option_copy_text(options, name, "", field, (size_t)option->most + 1, text);
}
