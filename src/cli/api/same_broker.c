/*
 * Nothing that a broker says of itself will do. Two clusters can have the same name, and a copy
 * that was made from exported definitions has the same queues and cluster id too.
 */
#include "cli/api/same_broker.h"

#include "cli/output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The list lags by up to 5 s on an idle broker, and the default network timeout is 10 s. */
enum { POLL_MS = 250, TIMEOUTS_TO_WAIT = 3 };

bool cli_sees_all_connections(const json_t *user) {
    const json_t *tags = json_object_get(user, "tags");
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const char *tag = json_string_value(json_array_get(tags, i));
        if (tag && (strcmp(tag, "monitoring") == 0 || strcmp(tag, "administrator") == 0))
            return true;
    }
    return false;
}

/* False if the API failed. */
static bool find_obstacle(cli_api *api, const char **obstacle) {
    json_t *user = cli_api_get(api, "whoami", NULL);
    json_t *overview = user ? cli_api_get(api, "overview?columns=disable_stats", NULL) : NULL;
    bool answered = overview;
    if (json_is_true(json_object_get(overview, "disable_stats")))
        *obstacle = "the broker's statistics are switched off";
    else if (answered && !cli_sees_all_connections(user) && !cli_api_shares_login(api))
        *obstacle = "the API's user is not that of the URL, and lacks the tag 'monitoring'";
    json_decref(overview);
    json_decref(user);
    return answered;
}

static const json_t *find_by_ending(const json_t *list, const char *key, const char *ending) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (cli_ends_with(cli_string_at(json_array_get(list, i), key), ending))
            return json_array_get(list, i);
    return NULL;
}

/* The API has two lists, and either can be the slower. False if the API failed. */
static bool look_for(cli_api *api, const char *mark, bool *listed) {
    json_t *described =
        cli_api_list(api, "vhosts/@/connections?columns=name,user_provided_name", NULL);
    const json_t *ours = find_by_ending(described, "user_provided_name", mark);
    json_t *tracked = ours ? cli_api_list(api, "connections?disable_stats=true", NULL) : NULL;
    bool answered = ours ? tracked : described;
    *listed = find_by_ending(tracked, "name", cli_string_at(ours, "name"));
    json_decref(tracked);
    json_decref(described);
    return answered;
}

static int await_connection(cli_api *api, const char *mark) {
    int64_t patience_ms = TIMEOUTS_TO_WAIT * cli_api_timeout_ms(api);
    for (int64_t waited_ms = 0; waited_ms <= patience_ms; waited_ms += POLL_MS) {
        bool listed = false;
        if (!look_for(api, mark, &listed))
            return cli_api_fail(api);
        if (listed)
            return CLI_OK;
        nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
    }
    return cli_fail("the management API does not list a connection that was made by the AMQP URL, "
                    "so it seems to belong to another broker: check --api or RMQRETRY_API. If its "
                    "statistics are only slow, raise --network-timeout");
}

int cli_prove_same_broker(cli_api *api, const cli_args *args, const char **obstacle) {
    *obstacle = NULL;
    if (!find_obstacle(api, obstacle))
        return cli_api_fail(api);
    if (*obstacle)
        return CLI_OK;
    uint64_t random = 0;
    if (getentropy(&random, sizeof random))
        return cli_fail("the system gave no random bytes");
    char *mark = cli_format("api-check-%016" PRIx64, random);

    /* An import that sends nothing is a bare connection, whose name ends with the queue's. */
    rmqr_options *options = cli_options_new(args, mark);
    rmqr_options_set_heartbeat_s(options, CLI_API_HEARTBEAT_S);
    rmqr_error error;
    rmqr_import *connection = rmqr_import_new(options, NULL, NULL, &error);
    int exit_code = connection ? await_connection(api, mark) : cli_library_error(args, &error);
    rmqr_import_free(connection);
    rmqr_options_free(options);
    free(mark);
    return exit_code;
}
