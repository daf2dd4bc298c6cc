/*
 * What the policies of a vhost do to a queue. This is worked out here as the broker does it, since
 * the broker's own answer lags, and says nothing of a queue that a worker has yet to create.
 */
#ifndef CLI_POLICIES_H
#define CLI_POLICIES_H

#include "cli/api/api.h"

typedef struct {
    json_t *policies, *operator_policies;
    long major_version; /* the broker's */
} cli_policies;

/* False if the API failed. Free them either way. */
bool cli_policies_load(cli_policies *all, cli_api *api);
void cli_policies_free(cli_policies *all);

/* The one policy of the list that applies to the queue, or NULL. */
const json_t *cli_policy_for(const json_t *list, const json_t *queue);

/* Whether the policy's pattern, kind and keys fit the queue, whatever its priority. */
bool cli_policy_matches(const json_t *policy, const json_t *queue);

typedef struct {
    const json_t *value;  /* NULL if nothing sets it */
    const json_t *policy; /* NULL if the value is the queue's own argument */
    bool by_operator;
} cli_setting;

/* What is in force for a key such as "message-ttl", among the argument and the two policies. */
cli_setting cli_setting_of(const cli_policies *all, const json_t *queue, const char *key);

bool cli_setting_is(cli_setting setting, const char *text);

/* As the broker matches the pattern of a policy or a permission. */
bool cli_pattern_matches(const char *pattern, const char *name);

#endif
