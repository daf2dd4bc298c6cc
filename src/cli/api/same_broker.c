/*
 * Nothing that a broker says of itself will do. Two clusters can have the same name, and a copy
 * that was made from exported definitions has the same queues and cluster id too.
 */
#include "cli/api/same_broker.h"

#include "cli/flags/values.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* The slower list lags by up to 5 s on an idle broker, and the default network timeout is 10 s. */
enum { TIMEOUTS_TO_WAIT = 3 };
/* A new socket gets the lowest free number. To miss it costs only time. */
enum { DESCRIPTORS_TO_TRY = 64 };

bool cli_sees_all_connections(cli_api *api) {
    const json_t *tags = json_object_get(cli_api_once(api, JSON_OBJECT, "whoami"), "tags");
    return cli_array_holds(tags, cli_keep(json_string("monitoring"))) ||
           cli_array_holds(tags, cli_keep(json_string("administrator")));
}

/*
 * The quick list names a connection by its two addresses, which match one of our sockets unless a
 * proxy or NAT is in the way. Private addresses recur, so only a name that is new counts.
 */
static bool has_our_socket(const cli_api *api, const json_t *now, const json_t *before) {
    for (int socket = 0; socket < DESCRIPTORS_TO_TRY; socket++) {
        char name[2 * sizeof(cli_address_text) + 4];
        snprintf(name, sizeof name, "%s -> %s", cli_format_address(socket, false).text,
                 cli_format_address(socket, true).text);
        if (cli_string_is(cli_item_named(now, name), "vhost", api->vhost) &&
            !cli_item_named(before, name))
            return true;
    }
    return false;
}

/* The slower list has the name that we gave the connection. */
static bool has_our_mark(cli_api *api, const json_t *now, const char *mark) {
    const json_t *described =
        cli_api_get(api, JSON_ARRAY, "vhosts/@/connections?columns=name,user_provided_name", NULL);
    for (size_t i = 0; i < json_array_size(described); i++) {
        const json_t *connection = json_array_get(described, i);
        if (cli_ends_with(cli_string_at(connection, "user_provided_name"), mark))
            return cli_item_named(now, cli_string_at(connection, "name"));
    }
    return false;
}

static void await_connection(cli_api *api, const json_t *before, const char *mark) {
    int64_t left_ms = TIMEOUTS_TO_WAIT * api->timeout_ms;
    do {
        const json_t *now = cli_api_get(api, JSON_ARRAY, CLI_API_CONNECTIONS, NULL);
        if (has_our_socket(api, now, before) || has_our_mark(api, now, mark))
            return;
    } while (cli_api_pause(api, &left_ms));
    cli_api_fail(api,
                 "the management API does not list a connection that was made by the AMQP URL, "
                 "so it seems to belong to another broker: check --api or RMQRETRY_API. If its "
                 "statistics are only slow, raise --network-timeout");
}

const char *cli_prove_same_broker(cli_api *api) {
    if (!cli_api_has_statistics(api))
        return "the broker's statistics are switched off";
    if (!api->shares_login && !cli_sees_all_connections(api) && !api->exit_code)
        return "the API's user is not that of the URL, and lacks the tag 'monitoring'";
    uint64_t random = 0;
    if (getentropy(&random, sizeof random))
        cli_api_fail(api, "the system gave no random bytes");
    const char *mark = cli_keep_format("api-check-%016" PRIx64, random);
    json_t *before = cli_keep(json_incref(cli_api_get(api, JSON_ARRAY, CLI_API_CONNECTIONS, NULL)));
    if (api->exit_code)
        return NULL;

    /* An import that sends nothing is a bare connection, whose name ends with the queue's. */
    rmqr_options *options = cli_options_new(api->args, mark);
    rmqr_options_set_heartbeat_s(options, CLI_API_HEARTBEAT_S);
    rmqr_error error;
    rmqr_import *connection = rmqr_import_new(options, NULL, NULL, &error);
    if (connection)
        await_connection(api, before, mark);
    else
        api->exit_code = cli_library_error(api->args, &error);
    rmqr_import_free(connection);
    rmqr_options_free(options);
    return NULL;
}
