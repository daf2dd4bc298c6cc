/*
 * What the policies of a vhost do to a queue. Only the broker knows which policy applies, because
 * it skips one that has a key which the queue's type lacks, and those keys differ by version.
 */
#ifndef CLI_POLICIES_H
#define CLI_POLICIES_H

#include "cli/api/api.h"

/* A queue has at most one policy of each kind. */
enum { CLI_POLICY, CLI_OPERATOR_POLICY, CLI_POLICY_KINDS };

typedef struct {
    json_t *lists[CLI_POLICY_KINDS];
    long major_version, minor_version; /* the broker's */
    bool has_statistics;
} cli_policies;

/* Each function that asks the API returns false if the API failed. Free the policies either way. */
bool cli_policies_load(cli_policies *all, cli_api *api);
void cli_policies_free(cli_policies *all);

/*
 * The policies' names in the API's description of a queue lag with its statistics. This brings the
 * ordinary policy up to date in each of `queues`, which are by name.
 */
bool cli_policies_ask(const cli_policies *all, cli_api *api, json_t *queues);

/* The same for the operator policy of each queue in an array. In rare cases it waits 15 s. */
bool cli_operator_policies_await(const cli_policies *all, cli_api *api, const json_t *queues);

/* All three steps, for one queue. */
bool cli_policies_load_for(cli_policies *all, cli_api *api, json_t *queue);

/* The policy that the queue's description names, or NULL. */
const json_t *cli_policy_of(const cli_policies *all, const json_t *queue, int kind);

/* The policy with the highest priority among those whose pattern matches the queue, or NULL. */
const json_t *cli_policy_matching(const cli_policies *all, const json_t *queue, int kind);

/* The same, but NULL if the broker has said which applies: the queue exists, and is described. */
const json_t *cli_policy_in_doubt(const cli_policies *all, const json_t *queue, int kind);

/* All that decides a queue's settings. */
typedef struct {
    const json_t *queue;
    const json_t *policies[CLI_POLICY_KINDS]; /* each may be NULL */
    long major_version;
} cli_terms;

cli_terms cli_terms_of(const cli_policies *all, const json_t *queue);

typedef struct {
    const json_t *value;  /* NULL if nothing sets it */
    const json_t *policy; /* NULL if the value is the queue's own argument */
    bool by_operator;
} cli_setting;

/* What is in force for a key such as "message-ttl", among the argument and the two policies. */
cli_setting cli_setting_under(const cli_terms *terms, const char *key);
cli_setting cli_setting_of(const cli_policies *all, const json_t *queue, const char *key);

bool cli_setting_is(cli_setting setting, const char *text);

/* As the broker matches the pattern of a policy or a permission. */
bool cli_pattern_matches(const char *pattern, const char *name);

#endif
