/*
 * The test broker's management API, as guest. The broker needs `with-broker --management`. A call
 * takes a few milliseconds, where rabbitmqctl takes a second.
 */
#ifndef SUPPORT_API_H
#define SUPPORT_API_H

#include "support/name.h"

#include <jansson.h>

/* For --api. They hold no user or password. The second needs --tls too. */
const char *api_url(void);
const char *api_tls_url(void);

/* One segment of a path, such as "%2F" for "/". */
test_name api_escape(const char *name);

/* `path` follows "/api/". `body` is JSON text or NULL. Returns the reply for the caller to release:
 * NULL for a GET of something that is missing, and for an empty reply. */
json_t *api_call(const char *method, const char *path, const char *body);

/* A new vhost in which guest may do everything. `default_queue_type` is NULL or such as "quorum",
 * which RabbitMQ 3.10 ignores. broker_url_as gives its URL. */
test_name api_new_vhost(const char *default_queue_type);
void api_delete_vhost(const char *vhost);

/* `limit` is "max-queues" or "max-connections". */
void api_set_vhost_limit(const char *vhost, const char *limit, int value);

/* Creates or changes a user. `tags` is "" or such as "monitoring". */
void api_set_user(const char *user, const char *password, const char *tags);
void api_set_permissions(const char *vhost, const char *user, const char *configure,
                         const char *write, const char *read);

/* For queues. `definition` is JSON text, such as "{\"delivery-limit\": 3}". */
void api_set_policy(const char *vhost, const char *name, const char *pattern, int priority,
                    const char *definition);
void api_set_operator_policy(const char *vhost, const char *name, const char *pattern, int priority,
                             const char *definition);
void api_clear_policy(const char *vhost, const char *name);

/* A number from the queue's statistics, such as "messages", or -1 while there is none. These lag
 * by a second or two, so use WAIT_UNTIL. */
long api_queue_statistic(const char *vhost, const char *queue, const char *key);

#endif
