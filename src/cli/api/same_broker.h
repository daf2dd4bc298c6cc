/* Proof that the management API and the AMQP URL lead to the same broker and vhost. */
#ifndef CLI_SAME_BROKER_H
#define CLI_SAME_BROKER_H

#include "cli/api/api.h"

/*
 * Connects by the URL under a random name, and waits until the API lists that connection. The API's
 * lists have then also caught up with the connections that were made before this call.
 *
 * Prints any error, and returns an exit code: a connection that never shows is an error. If the API
 * could not show it on any broker, the result is CLI_OK and `*obstacle` says why. Else it is NULL.
 */
int cli_prove_same_broker(cli_api *api, const cli_args *args, const char **obstacle);

/* For the reply to /api/whoami. */
bool cli_sees_all_connections(const json_t *user);

#endif
