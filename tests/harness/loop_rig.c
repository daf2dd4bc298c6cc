#include "harness/loop_rig.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/ssl_socket.h>
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_ssl_socket.h>
#include <amqp_tcp_socket.h>
#endif

#include <stdlib.h>
#include <sys/time.h>

int loop_setup(void **state) {
    queue_type type = *(queue_type *)*state;
    loop_rig *rig = *state = must_alloc(sizeof *rig);
    rig->prefetch = 20;
    rig->scene = scene_new_of_type(WAY_WORKER, type); /* it has a worker's queues */
    return 0;
}

int loop_teardown(void **state) {
    loop_rig *rig = *state;
    rmqr_consumer_free(rig->consumer);
    if (rig->connection)
        plain_close(rig->connection);
    scene_free(rig->scene);
    free(rig);
    return 0;
}

amqp_connection_state_t loop_connect(const char *url, int channel_max, int heartbeat_s) {
    test_name parts = format_name("%s", url);
    struct amqp_connection_info info;
    assert_int_equal(amqp_parse_url(parts.text, &info), AMQP_STATUS_OK);
    amqp_connection_state_t connection = amqp_new_connection();
    amqp_socket_t *socket =
        info.ssl ? amqp_ssl_socket_new(connection) : amqp_tcp_socket_new(connection);
    assert_non_null(socket);
    if (info.ssl)
        assert_int_equal(amqp_ssl_socket_set_cacert(socket, broker_tls_file("ca.pem").text), 0);
    assert_int_equal(amqp_socket_open(socket, info.host, info.port), AMQP_STATUS_OK);
    amqp_set_rpc_timeout(connection, &(struct timeval){.tv_sec = PATIENCE_MS / 1000});
    amqp_field_value_t capabilities = {
        AMQP_FIELD_KIND_TABLE, {.table = TABLE(entry_bool("consumer_cancel_notify", true))}};
    check_reply(amqp_login_with_properties(connection, info.vhost, channel_max, CLIENT_FRAME_MAX,
                                           heartbeat_s,
                                           &TABLE(entry_value("capabilities", capabilities)),
                                           AMQP_SASL_METHOD_PLAIN, info.user, info.password),
                "log in");
    assert_non_null(amqp_channel_open(connection, CLIENT_CHANNEL));
    return connection;
}

void loop_subscribe(loop_rig *rig) {
    amqp_basic_qos(rig->connection, CLIENT_CHANNEL, 0, (uint16_t)rig->prefetch, false);
    amqp_basic_consume(rig->connection, CLIENT_CHANNEL, amqp_cstring_bytes(rig->scene->queue.text),
                       amqp_empty_bytes, false, false, false, amqp_empty_table);
    check_reply(amqp_get_rpc_reply(rig->connection), "consume");
}

void loop_start(loop_rig *rig) {
    journal_attach(rig->scene->journal, rig->scene->options);
    rig->consumer = rmqr_consumer_new(rig->scene->options, &rig->error);
    if (!rig->consumer)
        fail_test("rmqr_consumer_new: %s", rig->error.text);
    if (!rig->connection)
        rig->connection = loop_connect(broker_url(), 0, 0);
    loop_subscribe(rig);
}

rmqr_consume_result loop_consume(loop_rig *rig, int timeout_ms) {
    return rmqr_consume(rig->consumer, rig->connection, CLIENT_CHANNEL, timeout_ms, &rig->frame,
                        &rig->error);
}

void loop_turn(loop_rig *rig) {
    rmqr_consume_result result = loop_consume(rig, 10);
    if (result == RMQR_CONSUME_FAILED)
        fail_test("rmqr_consume: %s", rig->error.text);
    if (result == RMQR_CONSUME_FRAME)
        fail_test("rmqr_consume gave %s on channel %d",
                  rig->frame.frame_type == AMQP_FRAME_METHOD
                      ? amqp_method_name(rig->frame.payload.method.id)
                      : "content",
                  rig->frame.channel);
}

void *loop_expect_method(loop_rig *rig, amqp_channel_t channel, amqp_method_number_t id) {
    rmqr_consume_result result = RMQR_CONSUME_HANDLED;
    while (result == RMQR_CONSUME_HANDLED)
        result = loop_consume(rig, PATIENCE_MS);
    assert_int_equal(result, RMQR_CONSUME_FRAME);
    assert_int_equal(rig->frame.frame_type, AMQP_FRAME_METHOD);
    assert_string_equal(amqp_method_name(rig->frame.payload.method.id), amqp_method_name(id));
    assert_int_equal(rig->frame.channel, channel);
    return rig->frame.payload.method.decoded;
}

void loop_expect_failure(loop_rig *rig, rmqr_status status, const char *words) {
    rmqr_consume_result result = RMQR_CONSUME_HANDLED;
    while (result == RMQR_CONSUME_HANDLED)
        result = rmqr_consume(rig->consumer, rig->connection, CLIENT_CHANNEL, PATIENCE_MS, NULL,
                              &rig->error);
    assert_int_equal(result, RMQR_CONSUME_FAILED);
    assert_contains(rig->error.text, words);
    assert_int_equal(rig->error.status, status);
}

int loop_calls(const loop_rig *rig, const char *body) {
    return journal_calls(rig->scene->journal, body);
}

uint64_t loop_count(const loop_rig *rig, rmqr_counter counter) {
    return rmqr_engine_count(rmqr_consumer_engine(rig->consumer), counter);
}

void loop_close(loop_rig *rig, int left) {
    test_scene *scene = rig->scene;
    check_reply(amqp_channel_close(rig->connection, CLIENT_CHANNEL, AMQP_REPLY_SUCCESS), "close");
    check_reply(amqp_connection_close(rig->connection, AMQP_REPLY_SUCCESS), "close");
    amqp_destroy_connection(rig->connection);
    rig->connection = NULL;
    WAIT_UNTIL(client_consumers(scene->client, scene->queue.text) == 0 &&
                   client_depth(scene->client, scene->queue.text) >= left,
               PATIENCE_MS);
    assert_int_equal(client_depth(scene->client, scene->queue.text), left);
}

void loop_finish(loop_rig *rig) {
    if (rmqr_consumer_finish(rig->consumer, rig->connection, &rig->error))
        fail_test("rmqr_consumer_finish: %s", rig->error.text);
    loop_close(rig, 0);
}
