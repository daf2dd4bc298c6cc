/*
 * What the policies of a vhost do to a queue. Only the broker knows which policy applies, because
 * it skips one that has a key which the queue's type lacks, and those keys differ by version.
 */
#ifndef CLI_POLICIES_H
#define CLI_POLICIES_H

#include "cli/api/api.h"

/* A queue has at most one policy of each kind. */
enum { CLI_POLICY, CLI_OPERATOR_POLICY, CLI_POLICY_KINDS };

json_t *cli_arguments_of(const json_t *queue);
json_t *cli_definition_of(const json_t *policy);

/* The policy that the queue's description names, or NULL. */
json_t *cli_policy_of(cli_api *api, const json_t *queue, int kind);

/* Puts a policy into a description, to learn what the queue would be like under it. */
void cli_suppose_policy(json_t *queue, int kind, json_t *policy);

/* The policy with the highest priority among those that could apply to the queue, or NULL. */
json_t *cli_policy_matching(cli_api *api, const json_t *queue, int kind);

/* The same, but NULL if the broker has said which applies: the queue exists, and is described. */
json_t *cli_policy_in_doubt(cli_api *api, const json_t *queue, int kind);

/*
 * The policies' names in the API's description of a queue lag with its statistics. The first brings
 * the ordinary policy up to date in each of `queues`, which are by name. The second does so for the
 * operator policy, and in rare cases waits 15 s. The third does both, for one queue.
 */
void cli_update_policies(cli_api *api, json_t *queues);
void cli_update_operator_policies(cli_api *api, json_t *queues);
void cli_update_policies_of(cli_api *api, json_t *queue);

typedef struct {
    const json_t *value;  /* NULL if nothing sets it */
    const json_t *policy; /* NULL if the value is the queue's own argument */
    bool by_operator;
} cli_setting;

/* What is in force for a key such as "message-ttl", among the argument and the two policies. */
cli_setting cli_setting_of(cli_api *api, const json_t *queue, const char *key);
bool cli_setting_is(cli_setting setting, const char *text);

/* Of a quorum queue. -1 if it has none. */
int64_t cli_delivery_limit_of(cli_api *api, const json_t *queue);

/* The setting by which each read hides the queue's messages for a while, if there is one. */
cli_setting cli_delayed_retry_of(cli_api *api, const json_t *queue);

/* As the broker matches the pattern of a policy or a permission. */
bool cli_pattern_matches(const char *pattern, const char *name);

#endif
