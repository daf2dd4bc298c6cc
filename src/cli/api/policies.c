#include "cli/api/policies.h"

#include "cli/api/vhost.h"
#include "cli/output/output.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

bool cli_policies_load(cli_policies *all, cli_api *api) {
    json_t *overview = cli_api_get(api, "overview?columns=rabbitmq_version", NULL);
    *all = (cli_policies){.major_version =
                              strtol(cli_string_at(overview, "rabbitmq_version"), NULL, 10)};
    if (overview)
        all->policies = cli_api_list(api, "policies/@", NULL);
    if (all->policies)
        all->operator_policies = cli_api_list(api, "operator-policies/@", NULL);
    json_decref(overview);
    return all->operator_policies;
}

void cli_policies_free(cli_policies *all) {
    json_decref(all->policies);
    json_decref(all->operator_policies);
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

/* The broker passes over a whole policy if the type of the queue lacks one of its keys. */
static bool type_supports(const char *type, const json_t *definition) {
    static const struct {
        const char *type, *keys[12];
    } lacking[] = {
        {"quorum",
         {"max-priority", "queue-mode", "ha-mode", "ha-params", "ha-sync-mode",
          "ha-promote-on-shutdown", "ha-promote-on-failure", "queue-master-locator", "max-age",
          "stream-max-segment-size-bytes", "initial-cluster-size"}},
        {"classic",
         {"delivery-limit", "dead-letter-strategy", "target-group-size", "delayed-retry-type",
          "max-age", "stream-max-segment-size-bytes", "initial-cluster-size"}}};
    for (size_t i = 0; i < sizeof lacking / sizeof *lacking; i++)
        for (const char *const *key = lacking[i].keys; *key; key++)
            if (strcmp(type, lacking[i].type) == 0 && json_object_get(definition, *key))
                return false;
    return true;
}

bool cli_policy_matches(const json_t *policy, const json_t *queue) {
    const char *type = cli_string_at(queue, "type");
    const char *kind = cli_string_at(policy, "apply-to");
    /* The kinds for one type are classic_queues, quorum_queues and streams. */
    return (!strcmp(kind, "all") || !strcmp(kind, "queues") ||
            !strncmp(kind, type, strlen(type))) &&
           type_supports(type, json_object_get(policy, "definition")) &&
           cli_pattern_matches(cli_string_at(policy, "pattern"), cli_string_at(queue, "name"));
}

static double priority_of(const json_t *policy) {
    return json_number_value(json_object_get(policy, "priority"));
}

const json_t *cli_policy_for(const json_t *list, const json_t *queue) {
    const json_t *best = NULL;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *policy = json_array_get(list, i);
        const char *name = cli_string_at(policy, "name");
        /* Between equal priorities the broker's choice is arbitrary, so take its word. */
        bool chosen =
            cli_string_is(queue, "policy", name) || cli_string_is(queue, "operator_policy", name);
        if (cli_policy_matches(policy, queue) &&
            (!best || priority_of(policy) > priority_of(best) ||
             (chosen && priority_of(policy) == priority_of(best))))
            best = policy;
    }
    return best;
}

static cli_setting set_by(const json_t *policy, const char *key, bool by_operator) {
    return (cli_setting){json_object_get(json_object_get(policy, "definition"), key), policy,
                         by_operator};
}

/* Of two limits the lower counts. A negative delivery limit is none, but only from RabbitMQ 4. */
static cli_setting stricter(const cli_policies *all, cli_setting first, cli_setting second) {
    double a = json_number_value(first.value);
    double b = json_number_value(second.value);
    if (all->major_version >= 4 && (a < 0 || b < 0))
        return a >= b ? first : second;
    return a <= b ? first : second;
}

static cli_setting merge(const cli_policies *all, cli_setting winner, cli_setting other) {
    if (json_is_number(winner.value) && json_is_number(other.value))
        return stricter(all, winner, other);
    return winner.value ? winner : other;
}

cli_setting cli_setting_of(const cli_policies *all, const json_t *queue, const char *key) {
    char *argument_key = cli_format("x-%s", key);
    cli_setting argument = {json_object_get(cli_arguments_of(queue), argument_key), NULL, false};
    free(argument_key);
    cli_setting policy =
        merge(all, set_by(cli_policy_for(all->operator_policies, queue), key, true),
              set_by(cli_policy_for(all->policies, queue), key, false));
    bool policy_wins = strcmp(key, "overflow") == 0 && cli_string_is(queue, "type", "quorum");
    cli_setting setting = policy_wins ? merge(all, policy, argument) : merge(all, argument, policy);
    return setting.value ? setting : (cli_setting){NULL, NULL, false};
}

bool cli_setting_is(cli_setting setting, const char *text) {
    return json_is_string(setting.value) && strcmp(json_string_value(setting.value), text) == 0;
}
