#include "cli/api/policies.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

/* A queue reports every 5 s by default, and the API collects the reports as often. */
enum { LONGEST_LAG_MS = 15000 };

static const char *const name_keys[CLI_POLICY_KINDS] = {"policy", "operator_policy"};

bool cli_pattern_matches(const char *pattern, const char *name) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, 0, &error, &offset, NULL);
    pcre2_match_data *match = cli_must(pcre2_match_data_create(1, NULL));
    bool matches =
        code && pcre2_match(code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL) >= 0;
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return matches;
}

json_t *cli_arguments_of(const json_t *queue) { return json_object_get(queue, "arguments"); }

json_t *cli_definition_of(const json_t *policy) { return json_object_get(policy, "definition"); }

/* ---- Which policy applies ---- */

static const json_t *all_policies(cli_api *api, int kind) {
    return cli_api_once(api, JSON_ARRAY, kind == CLI_POLICY ? "policies/@" : "operator-policies/@");
}

static double priority_of(const json_t *policy) {
    return json_number_value(json_object_get(policy, "priority"));
}

json_t *cli_policy_of(cli_api *api, const json_t *queue, int kind) {
    json_t *named = json_object_get(queue, name_keys[kind]);
    if (json_is_string(named))
        return cli_item_named(all_policies(api, kind), json_string_value(named));
    return json_is_object(named) ? named : NULL;
}

void cli_suppose_policy(json_t *queue, int kind, json_t *policy) {
    json_object_set(queue, name_keys[kind], policy);
}

/* The kinds for one type begin with its name, as "quorum_queues" and "streams" do. */
static bool is_for(const json_t *policy, const json_t *queue) {
    const char *kind = cli_string_at(policy, "apply-to");
    const char *type = cli_string_at(queue, "type");
    return (strcmp(kind, "all") == 0 || strcmp(kind, "queues") == 0 ||
            strncmp(kind, type, strlen(type)) == 0) &&
           cli_pattern_matches(cli_string_at(policy, "pattern"), cli_string_at(queue, "name"));
}

json_t *cli_policy_matching(cli_api *api, const json_t *queue, int kind) {
    const json_t *all = all_policies(api, kind);
    json_t *best = NULL;
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *policy = json_array_get(all, i);
        if ((!best || priority_of(policy) > priority_of(best)) && is_for(policy, queue))
            best = policy;
    }
    return best;
}

json_t *cli_policy_in_doubt(cli_api *api, const json_t *queue, int kind) {
    return json_object_get(queue, name_keys[kind]) ? NULL : cli_policy_matching(api, queue, kind);
}

/*
 * With these two parameters the broker asks each queue, and not its statistics, so the answer is
 * fresh, and comes even if they are switched off. It leaves the policy out where there is none.
 */
void cli_update_policies(cli_api *api, json_t *queues) {
    bool any_matches = false;
    const char *name = NULL;
    json_t *queue = NULL;
    json_object_foreach(queues, name, queue) {
        json_object_del(queue, "policy");
        any_matches = any_matches || cli_policy_matching(api, queue, CLI_POLICY);
    }
    if (!any_matches)
        return;
    const json_t *list = cli_api_once(
        api, JSON_ARRAY,
        "queues/@?disable_stats=true&enable_queue_totals=true&columns=name,state,policy");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *fresh = json_array_get(list, i);
        json_t *policy = json_object_get(fresh, "policy");
        if (policy || cli_string_is(fresh, "state", "running"))
            json_object_set(json_object_get(queues, cli_string_at(fresh, "name")), "policy",
                            policy ? policy : json_null());
    }
}

/* If the statistics name no policy as high as one that matches, it is skipped, or they are old. */
static bool may_lag(cli_api *api, const json_t *queue) {
    const json_t *named = cli_policy_of(api, queue, CLI_OPERATOR_POLICY);
    const json_t *matching = cli_policy_matching(api, queue, CLI_OPERATOR_POLICY);
    if (!named || !matching)
        return named != matching;
    return priority_of(named) != priority_of(matching);
}

void cli_update_operator_policies(cli_api *api, json_t *queues) {
    int64_t left_ms = cli_api_has_statistics(api) ? LONGEST_LAG_MS : 0;
    const char *name = NULL;
    json_t *queue = NULL;
    json_object_foreach(queues, name, queue) {
        if (!may_lag(api, queue))
            continue;
        do {
            json_t *fresh =
                cli_api_get(api, JSON_OBJECT, "queues/@/$?columns=type,operator_policy", name);
            json_object_update(queue, fresh);
        } while (may_lag(api, queue) && cli_api_pause(api, &left_ms));
    }
}

void cli_update_policies_of(cli_api *api, json_t *queue) {
    json_t *by_name = cli_keep(json_pack("{sO}", cli_string_at(queue, "name"), queue));
    cli_update_policies(api, by_name);
    cli_update_operator_policies(api, by_name);
}

/* ---- What it sets ---- */

static cli_setting set_by(cli_api *api, const json_t *queue, int kind, const char *key) {
    const json_t *policy = cli_policy_of(api, queue, kind);
    const json_t *value = json_object_get(cli_definition_of(policy), key);
    return (cli_setting){value, value ? policy : NULL, kind == CLI_OPERATOR_POLICY};
}

/* Of two limits the lower counts. A negative delivery limit is none, but only from RabbitMQ 4. */
static cli_setting merge(cli_api *api, cli_setting winner, cli_setting other) {
    if (!json_is_number(winner.value) || !json_is_number(other.value))
        return winner.value ? winner : other;
    double a = json_number_value(winner.value);
    double b = json_number_value(other.value);
    if ((a < 0 || b < 0) && cli_api_version(api) >= 400)
        return a >= b ? winner : other;
    return a <= b ? winner : other;
}

cli_setting cli_setting_of(cli_api *api, const json_t *queue, const char *key) {
    char argument_key[UINT8_MAX + 1];
    snprintf(argument_key, sizeof argument_key, "x-%s", key);
    cli_setting argument = {.value = json_object_get(cli_arguments_of(queue), argument_key)};
    cli_setting policy = merge(api, set_by(api, queue, CLI_OPERATOR_POLICY, key),
                               set_by(api, queue, CLI_POLICY, key));
    bool policy_wins = strcmp(key, "overflow") == 0 && cli_string_is(queue, "type", "quorum");
    return policy_wins ? merge(api, policy, argument) : merge(api, argument, policy);
}

bool cli_setting_is(cli_setting setting, const char *text) {
    return json_is_string(setting.value) && strcmp(json_string_value(setting.value), text) == 0;
}

/* Before RabbitMQ 4, a negative limit acts as 0. */
int64_t cli_delivery_limit_of(cli_api *api, const json_t *queue) {
    enum { DEFAULT_FROM_4 = 20 };
    const json_t *setting = cli_setting_of(api, queue, "delivery-limit").value;
    bool from_4 = cli_api_version(api) >= 400;
    int64_t limit = cli_integer_of(setting);
    if (!setting)
        return from_4 ? DEFAULT_FROM_4 : -1;
    if (limit < 0)
        return from_4 ? -1 : 0;
    return limit < INT32_MAX ? limit : -1;
}

cli_setting cli_delayed_retry_of(cli_api *api, const json_t *queue) {
    cli_setting delay = cli_setting_of(api, queue, "delayed-retry-type");
    return cli_setting_is(delay, "disabled") ? (cli_setting){0} : delay;
}
