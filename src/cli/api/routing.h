/* Where the broker would send a message, by the vhost's exchanges and bindings. */
#ifndef CLI_ROUTING_H
#define CLI_ROUTING_H

#include "cli/api/vhost.h"

typedef struct {
    json_t *queues;   /* the names of those that it reaches, as keys */
    bool uncertain;   /* it met an exchange that routes by more than the key */
    const char *type; /* of the first exchange; NULL if that is missing */
} cli_route;

/* The vhost's routes must be loaded. `policies` may give an exchange an alternate exchange. */
cli_route cli_route_of(const cli_vhost *vhost, const json_t *policies, const char *exchange,
                       const char *key);

/* As a topic exchange matches a routing key. */
bool cli_topic_matches(const char *pattern, const char *key);

#endif
