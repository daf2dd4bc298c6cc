/* The throwaway broker that tests/scripts/with-broker started: where it is, and control of it. */
#ifndef SUPPORT_BROKER_H
#define SUPPORT_BROKER_H

#include "support/child.h"
#include "support/name.h"

#include <stdbool.h>

const char *broker_url(void);
const char *broker_tls_url(void);
int broker_major_version(void);
bool broker_is_at_least(const char *version); /* such as "4.3" */

/* Nodes count from 1; a single broker is node 1. */
const char *broker_node_url(int node);
int broker_node_port(int node);

/* For another user or vhost. */
test_name broker_url_as(const char *user, const char *password, const char *vhost);

/* For guest through another loopback port, such as a proxy's. */
test_name broker_url_via(int port);

/* The path of NAME.pem or NAME.key, where NAME is ca, server, client, other-ca or other-client. */
test_name broker_tls_file(const char *file);

/* Runs rabbitmqctl, which takes about a second, as in broker_ctl(ARGS("add_vhost", name)). */
void broker_ctl(const char *const args[]);

/* The same, returning its output for the caller to free. */
char *broker_ctl_output(const char *const args[]);

/* The rest disturbs every client, so it is for tests/faults only. Each returns once it has taken
 * effect. A node starts again with the same ports and data. */
enum { ALL_NODES = 0 };
void broker_stop(int node);
void broker_kill(int node);
void broker_start(int node);
void broker_memory_alarm(int node, bool on);
void broker_freeze(int node, bool on);

/* For a cluster: cuts a node off from the others; and brings it back with an empty disk. */
void broker_isolate(int node, bool on);
void broker_replace_disk(int node);

#endif
