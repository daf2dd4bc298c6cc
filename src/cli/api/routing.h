/* Where the broker would send a message, by the vhost's exchanges and bindings. */
#ifndef CLI_ROUTING_H
#define CLI_ROUTING_H

#include "cli/api/vhost.h"

/* Arrays of bindings, or NULL. */
const json_t *cli_bindings_from(cli_vhost *vhost, const char *exchange);
const json_t *cli_bindings_to(cli_vhost *vhost, const char *queue);

/*
 * The names of the queues that a message reaches, as keys; you release them. `*uncertain` is set if
 * it meets an exchange that routes by more than the key.
 */
json_t *cli_route(cli_vhost *vhost, const char *exchange, const char *key, bool *uncertain);

/* NULL if it is missing. */
const char *cli_exchange_type(cli_vhost *vhost, const char *exchange);

/* As a topic exchange matches a routing key. */
bool cli_topic_matches(const char *pattern, const char *key);

#endif
