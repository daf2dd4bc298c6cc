/* Which retry queues of a main queue the connected workers and engines can use. */
#ifndef CLI_CLAIMS_H
#define CLI_CLAIMS_H

#include "cli/api/api.h"

/* Fails unless the API is the URL's broker, and shows this user every connection made before now.
 */
void cli_check_claims_are_visible(cli_api *api);

/*
 * Adds their TTLs in milliseconds, as keys, to `ttls`. Fails if the queue has more consumers than
 * claims: one that says nothing may use any retry queue.
 */
void cli_read_claims(cli_api *api, const char *queue, json_t *ttls);

#endif
