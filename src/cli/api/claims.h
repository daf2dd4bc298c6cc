/* Which retry queues of a main queue the connected workers and engines can use. */
#ifndef CLI_CLAIMS_H
#define CLI_CLAIMS_H

#include "cli/api/api.h"

/* Each prints why it cannot know, and returns an exit code. */

/* Whether the API is the URL's broker, and shows this user every connection made before now. */
int cli_claims_are_visible(cli_api *api, const cli_args *args);

/*
 * Adds their TTLs in milliseconds, as keys, to `ttls`; and the key "" if there is any claim. The
 * last thing that it asks is the live list of connections, so the answer is as fresh as can be.
 */
int cli_read_claims(cli_api *api, const char *queue, json_t *ttls);

#endif
