#include "support/client.h"

#include "support/broker.h"
#include "support/wait.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif

#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

static struct timeval patience(void) { return (struct timeval){.tv_sec = PATIENCE_MS / 1000}; }

static void check_status(int status, const char *action) {
    if (status != AMQP_STATUS_OK)
        fail_test("%s: %s", action, amqp_error_string2(status));
}

static _Noreturn void fail_on_method(amqp_method_t method, const char *action) {
    amqp_bytes_t text = amqp_cstring_bytes("unexpected");
    if (method.id == AMQP_CHANNEL_CLOSE_METHOD)
        text = ((amqp_channel_close_t *)method.decoded)->reply_text;
    else if (method.id == AMQP_CONNECTION_CLOSE_METHOD)
        text = ((amqp_connection_close_t *)method.decoded)->reply_text;
    fail_test("%s: %s: %.*s", action, amqp_method_name(method.id), (int)text.len,
              (char *)text.bytes);
}

void check_reply(amqp_rpc_reply_t reply, const char *action) {
    if (reply.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION)
        fail_on_method(reply.reply, action);
    if (reply.reply_type != AMQP_RESPONSE_NORMAL)
        fail_test("%s: %s", action, amqp_error_string2(reply.library_error));
}

static void finish_rpc(test_client *client, const char *action) {
    check_reply(amqp_get_rpc_reply(client->connection), action);
    amqp_maybe_release_buffers(client->connection);
}

amqp_connection_state_t plain_connect(const char *url) {
    test_name copy = format_name("%s", url ? url : broker_url());
    struct amqp_connection_info info;
    struct timeval limit = patience();
    amqp_default_connection_info(&info);
    check_status(amqp_parse_url(copy.text, &info), "parse URL");

    amqp_connection_state_t connection = amqp_new_connection();
    amqp_socket_t *socket = connection ? amqp_tcp_socket_new(connection) : NULL;
    if (!socket)
        fail_test("out of memory");
    check_status(amqp_socket_open_noblock(socket, info.host, info.port, &limit), "connect");
    check_status(amqp_set_rpc_timeout(connection, &limit), "set timeout");
    check_reply(amqp_login(connection, info.vhost, 0, CLIENT_FRAME_MAX, 0, AMQP_SASL_METHOD_PLAIN,
                           info.user, info.password),
                "log in");
    amqp_channel_open(connection, CLIENT_CHANNEL);
    check_reply(amqp_get_rpc_reply(connection), "open channel");
    return connection;
}

void plain_close(amqp_connection_state_t connection) {
    amqp_connection_close(connection, AMQP_REPLY_SUCCESS);
    amqp_destroy_connection(connection);
}

static void select_confirms(test_client *client) {
    amqp_confirm_select(client->connection, CLIENT_CHANNEL);
    finish_rpc(client, "select confirms");
    client->confirmed = client->published = 0;
}

test_client *client_connect(const char *url) {
    amqp_connection_state_t connection = plain_connect(url);
    /* The broker sends header frames beyond the agreed size, so accept larger ones. */
    check_status(
        amqp_tune_connection(connection, amqp_get_channel_max(connection), 4 * CLIENT_FRAME_MAX, 0),
        "tune");
    test_client *client = must_alloc(sizeof *client);
    client->connection = connection;
    select_confirms(client);
    return client;
}

void client_close(test_client *client) {
    if (client)
        plain_close(client->connection);
    free(client);
}

amqp_frame_t client_next_frame(test_client *client) {
    amqp_frame_t frame;
    struct timeval limit = patience();
    check_status(amqp_simple_wait_frame_noblock(client->connection, &frame, &limit), "read frame");
    return frame;
}

void client_declare(test_client *client, const char *queue, queue_type type,
                    amqp_table_t arguments) {
    amqp_table_entry_t entries[32];
    amqp_table_t all = {arguments.num_entries, entries};
    if (all.num_entries >= 32)
        fail_test("too many queue arguments");
    for (int i = 0; i < all.num_entries; i++)
        entries[i] = arguments.entries[i];
    if (type == QUEUE_QUORUM)
        entries[all.num_entries++] = entry_text("x-queue-type", "quorum");
    amqp_queue_declare(client->connection, CLIENT_CHANNEL, amqp_cstring_bytes(queue), 0, 1, 0, 0,
                       all);
    finish_rpc(client, "declare queue");
}

void client_delete(test_client *client, const char *queue) {
    amqp_queue_delete(client->connection, CLIENT_CHANNEL, amqp_cstring_bytes(queue), 0, 0);
    finish_rpc(client, "delete queue");
}

void client_declare_exchange(test_client *client, const char *exchange, const char *type) {
    amqp_exchange_declare(client->connection, CLIENT_CHANNEL, amqp_cstring_bytes(exchange),
                          amqp_cstring_bytes(type), 0, 1, 0, 0, amqp_empty_table);
    finish_rpc(client, "declare exchange");
}

void client_bind(test_client *client, const char *queue, const char *exchange, const char *key) {
    amqp_queue_bind(client->connection, CLIENT_CHANNEL, amqp_cstring_bytes(queue),
                    amqp_cstring_bytes(exchange), amqp_cstring_bytes(key), amqp_empty_table);
    finish_rpc(client, "bind");
}

static void reopen_channel(test_client *client) {
    amqp_channel_close_ok_t ok = {0};
    check_status(
        amqp_send_method(client->connection, CLIENT_CHANNEL, AMQP_CHANNEL_CLOSE_OK_METHOD, &ok),
        "close channel");
    amqp_channel_open(client->connection, CLIENT_CHANNEL);
    finish_rpc(client, "reopen channel");
    select_confirms(client);
}

/* The answer is valid until the next call; NULL if there is no such queue. */
static const amqp_queue_declare_ok_t *ask_about(test_client *client, const char *queue) {
    amqp_maybe_release_buffers(client->connection);
    const amqp_queue_declare_ok_t *ok =
        amqp_queue_declare(client->connection, CLIENT_CHANNEL, amqp_cstring_bytes(queue), 1, 0, 0,
                           0, amqp_empty_table);
    amqp_rpc_reply_t reply = amqp_get_rpc_reply(client->connection);
    if (reply.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION &&
        reply.reply.id == AMQP_CHANNEL_CLOSE_METHOD &&
        ((amqp_channel_close_t *)reply.reply.decoded)->reply_code == AMQP_NOT_FOUND) {
        reopen_channel(client);
        return NULL;
    }
    check_reply(reply, "inspect queue");
    return ok;
}

/* Of a quorum queue that does not answer within 250 ms, the broker says that it has nothing. */
static const amqp_queue_declare_ok_t *inspect(test_client *client, const char *queue) {
    for (const int64_t end_ms = now_ms() + PATIENCE_MS;;) {
        const int64_t asked_ms = now_ms();
        const amqp_queue_declare_ok_t *ok = ask_about(client, queue);
        if (!ok || ok->message_count > 0 || ok->consumer_count > 0 || now_ms() - asked_ms < 240)
            return ok;
        if (now_ms() > end_ms)
            fail_test("queue '%s' is too busy to count", queue);
    }
}

int64_t client_depth(test_client *client, const char *queue) {
    const amqp_queue_declare_ok_t *ok = inspect(client, queue);
    return ok ? (int64_t)ok->message_count : -1;
}

int64_t client_consumers(test_client *client, const char *queue) {
    const amqp_queue_declare_ok_t *ok = inspect(client, queue);
    return ok ? (int64_t)ok->consumer_count : -1;
}

/* Not amqp_basic_publish: it would cut the body to the enlarged frame size. */
static void send_message(test_client *client, const char *exchange, const char *key,
                         const amqp_basic_properties_t *properties, amqp_bytes_t body) {
    amqp_basic_properties_t sent = {._flags = AMQP_BASIC_DELIVERY_MODE_FLAG, .delivery_mode = 2};
    if (properties)
        sent = *properties;
    amqp_basic_publish_t method = {.exchange = amqp_cstring_bytes(exchange),
                                   .routing_key = amqp_cstring_bytes(key),
                                   .mandatory = 1};
    check_status(
        amqp_send_method(client->connection, CLIENT_CHANNEL, AMQP_BASIC_PUBLISH_METHOD, &method),
        "publish");

    amqp_frame_t frame = {.frame_type = AMQP_FRAME_HEADER, .channel = CLIENT_CHANNEL};
    frame.payload.properties.class_id = AMQP_BASIC_CLASS;
    frame.payload.properties.body_size = body.len;
    frame.payload.properties.decoded = &sent;
    check_status(amqp_send_frame(client->connection, &frame), "send properties");

    const size_t most = CLIENT_FRAME_MAX - 8;
    frame.frame_type = AMQP_FRAME_BODY;
    for (size_t at = 0; at < body.len; at += most) {
        frame.payload.body_fragment.bytes = (char *)body.bytes + at;
        frame.payload.body_fragment.len = body.len - at < most ? body.len - at : most;
        check_status(amqp_send_frame(client->connection, &frame), "send body");
    }
    client->published++;
}

/* All that is outstanding went to one queue, so it is confirmed in order. */
static void await_confirms(test_client *client) {
    while (client->confirmed < client->published) {
        amqp_frame_t frame = client_next_frame(client);
        if (frame.frame_type != AMQP_FRAME_METHOD)
            fail_test("publish: unexpected frame of type %d", frame.frame_type);
        if (frame.payload.method.id != AMQP_BASIC_ACK_METHOD)
            fail_on_method(frame.payload.method, "publish");
        const amqp_basic_ack_t *ack = frame.payload.method.decoded;
        client->confirmed = ack->multiple ? ack->delivery_tag : client->confirmed + 1;
        amqp_maybe_release_buffers(client->connection);
    }
}

void client_publish(test_client *client, const char *exchange, const char *key,
                    const amqp_basic_properties_t *properties, amqp_bytes_t body) {
    send_message(client, exchange, key, properties, body);
    await_confirms(client);
}

void client_send(test_client *client, const char *queue, const char *body, amqp_table_t headers) {
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_DELIVERY_MODE_FLAG, .delivery_mode = 2, .headers = headers};
    if (headers.num_entries > 0)
        properties._flags |= AMQP_BASIC_HEADERS_FLAG;
    client_publish(client, "", queue, &properties, amqp_cstring_bytes(body));
}

void client_send_numbered(test_client *client, const char *queue, int count) {
    for (int i = 0; i < count; i++) {
        test_name body = format_name("%d", i);
        send_message(client, "", queue, NULL, amqp_cstring_bytes(body.text));
        if (i % 1000 == 999)
            await_confirms(client);
    }
    await_confirms(client);
}
