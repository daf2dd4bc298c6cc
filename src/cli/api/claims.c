#include "cli/api/claims.h"

#include "cli/api/same_broker.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { POLL_MS = 250, POLLS = 80 };

static int check_nodes(cli_api *api) {
    json_t *nodes = cli_api_list(api, "nodes?columns=name,running", NULL);
    int exit_code = nodes ? CLI_OK : cli_api_fail(api);
    for (size_t i = 0; !exit_code && i < json_array_size(nodes); i++)
        if (!json_is_true(json_object_get(json_array_get(nodes, i), "running")))
            exit_code = cli_fail("node '%s' is down or cut off, so its workers cannot be seen: try "
                                 "again when the cluster is whole",
                                 cli_string_at(json_array_get(nodes, i), "name"));
    json_decref(nodes);
    return exit_code;
}

int cli_claims_are_visible(cli_api *api, const cli_args *args) {
    json_t *user = cli_api_get(api, "whoami", NULL);
    int exit_code = user ? CLI_OK : cli_api_fail(api);
    if (user && !cli_sees_all_connections(user))
        exit_code = cli_fail("user '%s' sees only its own connections, and so not every worker: "
                             "use one with the tag 'monitoring'",
                             cli_string_at(user, "name"));
    json_decref(user);
    const char *obstacle = NULL;
    if (!exit_code)
        exit_code = cli_prove_same_broker(api, args, &obstacle);
    if (obstacle)
        return cli_fail("%s, so it shows neither what a retry queue holds nor which workers use it",
                        obstacle);
    return exit_code ? exit_code : check_nodes(api);
}

/* A claim has a line for each main queue: "TTL,TTL, NAME". */
static void add_claim(const char *claim, const char *queue, json_t *ttls) {
    char *copy = cli_format("%s", claim);
    for (char *rest = copy; rest;) {
        char *name = strsep(&rest, "\n");
        char *list = strsep(&name, " ");
        while (name && strcmp(name, queue) == 0 && list)
            json_object_set_new(ttls, strsep(&list, ","), json_null());
    }
    free(copy);
}

/* Whoever may publish the queue's retries, and does not say where to, may use any retry queue. */
static int read_connection(const json_t *connection, const char *queue, json_t *ttls) {
    const json_t *properties = json_object_get(connection, "client_properties");
    const char *claim = cli_string_at(properties, "rmqretry_retry_queues");
    char *publisher = cli_format("rmqretry publishing %s", queue);
    bool may_publish = *claim || cli_string_is(properties, "connection_name", publisher);
    free(publisher);
    if (may_publish && !strchr(claim, '\n'))
        return cli_fail("a worker or engine (connection %s) does not list its retry queues, so it "
                        "may use any of these: stop it first",
                        cli_string_at(connection, "name"));
    add_claim(claim, queue, ttls);
    return CLI_OK;
}

static json_t *by_name(json_t *list) {
    json_t *all = list ? json_object() : NULL;
    for (size_t i = 0; i < json_array_size(list); i++)
        json_object_set(all, cli_string_at(json_array_get(list, i), "name"),
                        json_array_get(list, i));
    json_decref(list);
    return all;
}

/*
 * The list that has the client properties lags, and the quicker one has none. Neither is read by
 * pages, between which a connection could slip through.
 */
int cli_read_claims(cli_api *api, const char *queue, json_t *ttls) {
    for (int poll = 0; poll < POLLS; poll++) {
        json_t *described =
            by_name(cli_api_list(api, "vhosts/@/connections?columns=name,client_properties", NULL));
        json_t *live = described ? cli_api_list(api, "connections?disable_stats=true", NULL) : NULL;
        int exit_code = live ? CLI_OK : cli_api_fail(api);
        bool all_described = true;
        for (size_t i = 0; !exit_code && i < json_array_size(live); i++) {
            const json_t *connection = json_array_get(live, i);
            if (!cli_string_is(connection, "vhost", cli_api_vhost(api)))
                continue;
            connection = json_object_get(described, cli_string_at(connection, "name"));
            all_described &= json_object_get(connection, "client_properties") != NULL;
            exit_code = read_connection(connection, queue, ttls);
        }
        json_decref(live);
        json_decref(described);
        if (exit_code || all_described)
            return exit_code;
        nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
    }
    return cli_fail("the vhost always has connections that are too new for the broker to describe, "
                    "and one may be a worker: try again at a quieter time");
}
