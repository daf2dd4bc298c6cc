#include "cli/api/claims.h"

#include "cli/api/same_broker.h"
#include "cli/flags/policy.h"

#include <stdlib.h>
#include <string.h>

enum { PATIENCE_MS = 20000 };

void cli_check_claims_are_visible(cli_api *api) {
    if (!cli_sees_all_connections(api))
        cli_api_fail(api, "the API's user sees only its own connections, and so not every worker: "
                          "use one with the tag 'monitoring'");
    const char *obstacle = cli_prove_same_broker(api);
    if (obstacle)
        cli_api_fail(api,
                     "%s, so it shows neither what a retry queue holds nor which workers use it",
                     obstacle);
    const json_t *nodes = cli_api_get(api, JSON_ARRAY, CLI_API_NODES, NULL);
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        if (!json_is_true(json_object_get(node, "running")))
            cli_api_fail(api,
                         "node '%s' is down or cut off, so its workers cannot be seen: try "
                         "again when the cluster is whole",
                         cli_string_at(node, "name"));
    }
}

/* A claim has a line for each main queue: "TTL,TTL, NAME". Returns how many are for this one. */
static int add_claim(const char *claim, const char *queue, json_t *ttls) {
    int count = 0;
    char *copy = cli_format("%s", claim);
    for (char *rest = copy; rest;) {
        char *name = strsep(&rest, "\n");
        char *list = strsep(&name, " ");
        if (!name || strcmp(name, queue) != 0)
            continue;
        count++;
        while (list)
            json_object_set_new(ttls, strsep(&list, ","), json_null());
    }
    free(copy);
    return count;
}

/*
 * Returns how many claims there are, or CLI_UNKNOWN while a connection is too new. The list that
 * has the client properties lags, and the quick one has none. Neither is read by pages, between
 * which a connection could slip through.
 */
static int64_t add_claims(cli_api *api, const char *queue, json_t *ttls) {
    const char *path = "vhosts/@/connections?columns=name,client_properties";
    json_t *described = json_object();
    cli_add_by_name(described, cli_api_get(api, JSON_ARRAY, path, NULL));
    const json_t *live = cli_api_get(api, JSON_ARRAY, CLI_API_CONNECTIONS, NULL);
    int64_t count = 0;
    bool all_described = true;
    for (size_t i = 0; i < json_array_size(live); i++) {
        if (!cli_string_is(json_array_get(live, i), "vhost", api->vhost))
            continue;
        const char *name = cli_string_at(json_array_get(live, i), "name");
        const json_t *properties =
            json_object_get(json_object_get(described, name), "client_properties");
        if (!properties)
            all_described = false;
        const char *claim = cli_string_at(properties, "rmqretry_retry_queues");
        /* One that has run out of room is "*". */
        if (*claim && !strchr(claim, '\n'))
            cli_api_fail(api,
                         "a worker or engine (connection %s) does not list its retry queues, so it "
                         "may use any of these: stop it first",
                         name);
        count += add_claim(claim, queue, ttls);
    }
    json_decref(described);
    return all_described ? count : CLI_UNKNOWN;
}

static void note_consumers(const rmqr_queue *queue, void *consumers) {
    if (strcmp(queue->role, "main") == 0)
        *(uint32_t *)consumers = queue->consumers;
}

/* Over AMQP, since the API's figure lags. */
static uint32_t count_consumers(cli_api *api, const char *queue) {
    uint32_t consumers = 0;
    rmqr_options *options = cli_options_new(api->args, queue);
    /* The broker would log an error for each default retry queue that is missing. */
    if (!cli_names_retry_queues(api->args))
        rmqr_options_set_retries(options, 0);
    rmqr_error error;
    rmqr_status status = rmqr_queues_inspect(options, note_consumers, &consumers, &error);
    if (status && status != RMQR_E_NOT_FOUND)
        api->exit_code = cli_library_error(api->args, &error);
    rmqr_options_free(options);
    return consumers;
}

/* The consumers are counted last, because only a program that makes a claim waits for a prune. */
void cli_read_claims(cli_api *api, const char *queue, json_t *ttls) {
    int64_t left_ms = PATIENCE_MS;
    int64_t claims = add_claims(api, queue, ttls);
    while (claims == CLI_UNKNOWN && cli_api_pause(api, &left_ms))
        claims = add_claims(api, queue, ttls);
    if (claims == CLI_UNKNOWN)
        cli_api_fail(
            api, "the vhost always has connections that are too new for the broker to describe, "
                 "and one may be a worker: try again at a quieter time");
    if (!api->exit_code && count_consumers(api, queue) > claims)
        cli_api_fail(api,
                     "'%s' has more consumers than there are workers and engines that list its "
                     "retry queues, so one may use any of them: stop the others first",
                     queue);
}
