/* Where the broker would send a message, by the vhost's exchanges and bindings. */
#ifndef CLI_ROUTING_H
#define CLI_ROUTING_H

#include "cli/api/vhost.h"

typedef struct {
    json_t *queues; /* the names of those that it reaches, as keys */
    bool uncertain; /* it met an exchange that routes by more than the key */
} cli_route;

/* The vhost's routes must be loaded, unless the exchange is the default one. */
cli_route cli_route_of(const cli_vhost *vhost, const char *exchange, const char *key);

/* NULL if it is missing. */
const char *cli_exchange_type(const cli_vhost *vhost, const char *exchange);

/* As a topic exchange matches a routing key. */
bool cli_topic_matches(const char *pattern, const char *key);

#endif
