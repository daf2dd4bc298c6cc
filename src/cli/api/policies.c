#include "cli/api/policies.h"

#include "cli/output/output.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A queue reports every 5 s by default, and the API collects the reports as often. */
enum { POLL_MS = 500, POLLS = 30 };

static const char *const name_keys[CLI_POLICY_KINDS] = {"policy", "operator_policy"};

bool cli_policies_load(cli_policies *all, cli_api *api) {
    json_t *overview = cli_api_get(api, "overview?columns=rabbitmq_version,disable_stats", NULL);
    char *rest = NULL;
    *all = (cli_policies){
        .major_version = strtol(cli_string_at(overview, "rabbitmq_version"), &rest, 10),
        .has_statistics = !json_is_true(json_object_get(overview, "disable_stats"))};
    if (*rest == '.')
        all->minor_version = strtol(rest + 1, NULL, 10);
    if (overview)
        all->lists[CLI_POLICY] = cli_api_list(api, "policies/@", NULL);
    if (all->lists[CLI_POLICY])
        all->lists[CLI_OPERATOR_POLICY] = cli_api_list(api, "operator-policies/@", NULL);
    json_decref(overview);
    return all->lists[CLI_OPERATOR_POLICY];
}

void cli_policies_free(cli_policies *all) {
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++)
        json_decref(all->lists[kind]);
}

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

/* ---- Which policy applies ---- */

static double priority_of(const json_t *policy) {
    return json_number_value(json_object_get(policy, "priority"));
}

const json_t *cli_policy_of(const cli_policies *all, const json_t *queue, int kind) {
    for (size_t i = 0; i < json_array_size(all->lists[kind]); i++) {
        const json_t *policy = json_array_get(all->lists[kind], i);
        if (json_equal(json_object_get(policy, "name"), json_object_get(queue, name_keys[kind])))
            return policy;
    }
    return NULL;
}

const json_t *cli_policy_matching(const cli_policies *all, const json_t *queue, int kind) {
    const json_t *best = NULL;
    for (size_t i = 0; i < json_array_size(all->lists[kind]); i++) {
        const json_t *policy = json_array_get(all->lists[kind], i);
        if (!cli_string_is(policy, "apply-to", "exchanges") &&
            (!best || priority_of(policy) > priority_of(best)) &&
            cli_pattern_matches(cli_string_at(policy, "pattern"), cli_string_at(queue, "name")))
            best = policy;
    }
    return best;
}

const json_t *cli_policy_in_doubt(const cli_policies *all, const json_t *queue, int kind) {
    return json_object_get(queue, name_keys[kind]) ? NULL : cli_policy_matching(all, queue, kind);
}

/*
 * With these two parameters the broker asks each queue, and not its statistics, so the answer is
 * fresh, and comes even if they are switched off. It leaves the policy out where there is none.
 */
bool cli_policies_ask(const cli_policies *all, cli_api *api, json_t *queues) {
    bool any_matches = false;
    const char *name = NULL;
    json_t *queue = NULL;
    json_object_foreach(queues, name, queue) {
        json_object_del(queue, "policy");
        any_matches = any_matches || cli_policy_matching(all, queue, CLI_POLICY);
    }
    if (!any_matches)
        return true;
    json_t *list = cli_api_list(
        api, "queues/@?disable_stats=true&enable_queue_totals=true&columns=name,state,policy",
        NULL);
    bool answered = list;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *fresh = json_array_get(list, i);
        json_t *policy = json_object_get(fresh, "policy");
        if (policy || cli_string_is(fresh, "state", "running"))
            json_object_set(json_object_get(queues, cli_string_at(fresh, "name")), "policy",
                            policy ? policy : json_null());
    }
    json_decref(list);
    return answered;
}

/* If the statistics name no policy as high as one that matches, it is skipped, or they are old. */
static bool may_lag(const cli_policies *all, const json_t *queue) {
    const json_t *named = cli_policy_of(all, queue, CLI_OPERATOR_POLICY);
    const json_t *matching = cli_policy_matching(all, queue, CLI_OPERATOR_POLICY);
    if (!named || !matching)
        return named != matching;
    return priority_of(named) != priority_of(matching);
}

bool cli_operator_policies_await(const cli_policies *all, cli_api *api, const json_t *queues) {
    int polls_left = all->has_statistics ? POLLS : 0;
    for (size_t i = 0; i < json_array_size(queues); i++) {
        json_t *queue = json_array_get(queues, i);
        while (may_lag(all, queue)) {
            json_t *fresh = cli_api_get(api, "queues/@/$?columns=type,operator_policy",
                                        cli_string_at(queue, "name"));
            if (!fresh)
                return false;
            json_t *name = json_object_get(fresh, "operator_policy");
            if (name)
                json_object_set(queue, "operator_policy", name);
            json_decref(fresh);
            if (!may_lag(all, queue) || polls_left == 0)
                break;
            polls_left--;
            nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
        }
    }
    return true;
}

bool cli_policies_load_for(cli_policies *all, cli_api *api, json_t *queue) {
    json_t *by_name = json_object();
    json_object_set(by_name, cli_string_at(queue, "name"), queue);
    json_t *list = json_pack("[O]", queue);
    bool answered = cli_policies_load(all, api) && cli_policies_ask(all, api, by_name) &&
                    cli_operator_policies_await(all, api, list);
    json_decref(list);
    json_decref(by_name);
    return answered;
}

/* ---- What it sets ---- */

cli_terms cli_terms_of(const cli_policies *all, const json_t *queue) {
    return (cli_terms){
        queue,
        {cli_policy_of(all, queue, CLI_POLICY), cli_policy_of(all, queue, CLI_OPERATOR_POLICY)},
        all->major_version};
}

static cli_setting set_by(const cli_terms *terms, int kind, const char *key) {
    const json_t *policy = terms->policies[kind];
    return (cli_setting){json_object_get(json_object_get(policy, "definition"), key), policy,
                         kind == CLI_OPERATOR_POLICY};
}

/* Of two limits the lower counts. A negative delivery limit is none, but only from RabbitMQ 4. */
static cli_setting stricter(const cli_terms *terms, cli_setting first, cli_setting second) {
    double a = json_number_value(first.value);
    double b = json_number_value(second.value);
    if (terms->major_version >= 4 && (a < 0 || b < 0))
        return a >= b ? first : second;
    return a <= b ? first : second;
}

static cli_setting merge(const cli_terms *terms, cli_setting winner, cli_setting other) {
    if (json_is_number(winner.value) && json_is_number(other.value))
        return stricter(terms, winner, other);
    return winner.value ? winner : other;
}

cli_setting cli_setting_under(const cli_terms *terms, const char *key) {
    char *argument_key = cli_format("x-%s", key);
    cli_setting argument = {
        .value = json_object_get(json_object_get(terms->queue, "arguments"), argument_key)};
    free(argument_key);
    cli_setting policy =
        merge(terms, set_by(terms, CLI_OPERATOR_POLICY, key), set_by(terms, CLI_POLICY, key));
    bool policy_wins =
        strcmp(key, "overflow") == 0 && cli_string_is(terms->queue, "type", "quorum");
    cli_setting setting =
        policy_wins ? merge(terms, policy, argument) : merge(terms, argument, policy);
    return setting.value ? setting : (cli_setting){NULL, NULL, false};
}

cli_setting cli_setting_of(const cli_policies *all, const json_t *queue, const char *key) {
    cli_terms terms = cli_terms_of(all, queue);
    return cli_setting_under(&terms, key);
}

bool cli_setting_is(cli_setting setting, const char *text) {
    return json_is_string(setting.value) && strcmp(json_string_value(setting.value), text) == 0;
}
