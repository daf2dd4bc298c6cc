/*
 * usage: own-loop LEDGER URLS
 *
 * A consumer on trial: rmqr_consume, in a program that reconnects by itself and keeps its consumer.
 * Each success emits a follow-up.
 */
#include "chaos/consumer.h"

#include "support/wait.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif

#include <signal.h>
#include <string.h>
#include <sys/time.h>

enum { CHANNEL = 1, PREFETCH = 100, PAUSE_MS = 200, HEARTBEAT_S = 30, CALL_LIMIT_S = 5 };

static volatile sig_atomic_t stopping;
static void stop(int signal_number) { stopping = signal_number; }

static int handle(rmqr_message *message, void *context) {
    chaos_ledger *ledger = context;
    rmqr_emit(message, "", ledger->follow_up_queue.text, NULL, rmqr_message_body(message));
    return (int)ledger_work_and_emit(ledger, rmqr_message_body(message));
}

static bool subscribe(amqp_connection_state_t connection, char *url, const chaos_ledger *ledger) {
    const char *queue = ledger->queue.text;
    const int heartbeat_s = ledger->pace.heartbeat_s ? ledger->pace.heartbeat_s : HEARTBEAT_S;
    struct amqp_connection_info broker;
    struct timeval limit = {.tv_sec = CALL_LIMIT_S};
    amqp_socket_t *socket = amqp_tcp_socket_new(connection);
    /* Without it, the consumer of a queue whose node has gone would wait for ever. */
    amqp_field_value_t capabilities = {
        AMQP_FIELD_KIND_TABLE, {.table = TABLE(entry_bool("consumer_cancel_notify", true))}};
    return socket && amqp_parse_url(url, &broker) == 0 &&
           amqp_set_handshake_timeout(connection, &limit) == 0 &&
           amqp_set_rpc_timeout(connection, &limit) == 0 &&
           amqp_socket_open_noblock(socket, broker.host, broker.port, &limit) == 0 &&
           amqp_login_with_properties(connection, broker.vhost, 0, AMQP_DEFAULT_FRAME_SIZE,
                                      heartbeat_s,
                                      &TABLE(entry_value("capabilities", capabilities)),
                                      AMQP_SASL_METHOD_PLAIN, broker.user, broker.password)
                   .reply_type == AMQP_RESPONSE_NORMAL &&
           amqp_channel_open(connection, CHANNEL) &&
           amqp_basic_qos(connection, CHANNEL, 0, PREFETCH, false) &&
           amqp_basic_consume(connection, CHANNEL, amqp_cstring_bytes(queue), amqp_empty_bytes,
                              false, false, false, amqp_empty_table);
}

/* `outcome` is set only by a stop. */
static void consume(rmqr_consumer *consumer, amqp_connection_state_t connection,
                    rmqr_error *outcome) {
    while (!stopping) {
        rmqr_error error;
        if (rmqr_consume(consumer, connection, CHANNEL, PAUSE_MS, NULL, &error) ==
            RMQR_CONSUME_FAILED) {
            consumer_log("own loop", error.text);
            return;
        }
    }
    if (rmqr_consumer_finish(consumer, connection, outcome) == RMQR_OK)
        amqp_channel_close(connection, CHANNEL, AMQP_REPLY_SUCCESS);
}

int main(int argc, char **argv) {
    if (argc != 3)
        fail_test("usage: own-loop LEDGER URLS");
    chaos_ledger *ledger = ledger_join(argv[1]);
    rmqr_options *options = consumer_options(argv[2], ledger->queue.text, handle, ledger);
    rmqr_error error = {0};
    rmqr_consumer *consumer = rmqr_consumer_new(options, &error);
    rmqr_options_free(options);
    signal(SIGTERM, stop);
    for (const char *next = argv[2]; consumer && !stopping; sleep_ms(PAUSE_MS)) {
        size_t length = strcspn(next, " ");
        test_name url = format_name("%.*s", (int)length, next);
        next = next[length] ? next + length + 1 : argv[2];
        amqp_connection_state_t connection = amqp_new_connection();
        if (connection && subscribe(connection, url.text, ledger))
            consume(consumer, connection, &error);
        amqp_destroy_connection(connection);
    }
    rmqr_consumer_free(consumer);
    return consumer_exit_status(&error);
}
