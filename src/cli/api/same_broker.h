/* Proof that the management API and the AMQP URL lead to the same broker and vhost. */
#ifndef CLI_SAME_BROKER_H
#define CLI_SAME_BROKER_H

#include "cli/api/api.h"

/*
 * Connects by the URL, and waits until CLI_API_CONNECTIONS has that connection. That list has then
 * also caught up with the connections that were made before this call.
 *
 * A connection that never shows is a failure. If the API could not show it on any broker, the
 * result says why. Else it is NULL.
 */
const char *cli_prove_same_broker(cli_api *api);

/* Whether the API's user has a tag that shows it other users' connections. */
bool cli_sees_all_connections(cli_api *api);

#endif
