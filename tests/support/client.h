/* A plain AMQP client, so that tests arrange and inspect queues without the library under test. */
#ifndef SUPPORT_CLIENT_H
#define SUPPORT_CLIENT_H

#include "support/table.h"

enum { CLIENT_CHANNEL = 1, CLIENT_FRAME_MAX = 131072 };

typedef enum { QUEUE_CLASSIC, QUEUE_QUORUM } queue_type;

/* Logs in to an amqp:// URL (NULL: the test broker) with no heartbeat and opens CLIENT_CHANNEL.
 * A test that plays a host with its own librabbitmq loop uses this. */
amqp_connection_state_t plain_connect(const char *url);
void plain_close(amqp_connection_state_t connection);

/* The same, made ready for the calls below and in received.h. It does not reconnect: make a new
 * one after a broker restart. Close takes NULL. */
typedef struct test_client {
    amqp_connection_state_t connection;
    uint64_t published, confirmed;
} test_client;

test_client *client_connect(const char *url);
void client_close(test_client *client);

/* Queues and exchanges are durable. Pass amqp_empty_table for no arguments. */
void client_declare(test_client *client, const char *queue, queue_type type,
                    amqp_table_t arguments);
void client_delete(test_client *client, const char *queue);
void client_declare_exchange(test_client *client, const char *exchange, const char *type);
void client_bind(test_client *client, const char *queue, const char *exchange, const char *key);

/* Ready messages (unacked ones do not count) and consumers; -1 if there is no such queue. */
int64_t client_depth(test_client *client, const char *queue);
int64_t client_consumers(test_client *client, const char *queue);

/* Publishes and waits for the confirm; a nack or a return fails the test. NULL properties mean
 * persistent and nothing else. */
void client_publish(test_client *client, const char *exchange, const char *key,
                    const amqp_basic_properties_t *properties, amqp_bytes_t body);

/* A persistent text message, straight to a queue. */
void client_send(test_client *client, const char *queue, const char *body, amqp_table_t headers);

/* Persistent messages with the bodies "0" to "<count - 1>", with pipelined confirms. */
void client_send_numbered(test_client *client, const char *queue, int count);

/* Building blocks: the next frame, and a check that a librabbitmq RPC succeeded. */
amqp_frame_t client_next_frame(test_client *client);
void check_reply(amqp_rpc_reply_t reply, const char *action);

#endif
