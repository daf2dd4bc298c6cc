/*
 * One librabbitmq consumer, twice: run `diff consumer_before.c consumer_after.c`. It appends each
 * message to a file. Before, a failure is requeued at once, for ever. After, it is retried with
 * backoff and then dead-lettered, and so is a message that keeps crashing the program. If either
 * loses its connection or its queue it exits, and the broker delivers what was unfinished again.
 *
 *     cc consumer_after.c $(pkg-config --cflags --libs rmqretry)
 *     RMQRETRY_URL=amqp://localhost ./a.out EXISTING_QUEUE FILE
 */
#include <errno.h>
#include <rmqretry.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif

enum { CHANNEL = 1, PREFETCH = 20, HEARTBEAT_S = 30 };

static volatile sig_atomic_t stopping;

static void stop(int signal_number) {
    (void)signal_number;
    stopping = true;
}

static void require(bool ok, const char *problem) {
    if (!ok) {
        fprintf(stderr, "%s\n", problem);
        exit(1);
    }
}

/* Returns 0 once the line is on disk, or an errno value. */
static int append(rmqr_message *message, void *path) {
    amqp_bytes_t body = rmqr_message_body(message);
    FILE *file = fopen(path, "a");
    if (!file)
        return errno;
    fwrite(body.len ? body.bytes : "", 1, body.len, file);
    fputc('\n', file);
    int code = 0;
    if (ferror(file) || fflush(file) != 0 || fsync(fileno(file)) != 0)
        code = errno;
    if (fclose(file) != 0)
        return EIO;
    return code;
}

static amqp_connection_state_t subscribe(const char *url, const char *queue) {
    struct amqp_connection_info broker;
    struct timeval timeout = {.tv_sec = 10};
    char *parts = strdup(url);
    require(parts && amqp_parse_url(parts, &broker) == 0 && !broker.ssl, "not an amqp:// URL");
    amqp_connection_state_t conn = amqp_new_connection();
    require(conn != NULL, "out of memory");
    amqp_socket_t *socket = amqp_tcp_socket_new(conn);
    require(socket && amqp_socket_open_noblock(socket, broker.host, broker.port, &timeout) == 0,
            "cannot reach the broker");
    /* Without this capability, the consumer of a deleted queue is not told, and waits for ever. */
    amqp_table_entry_t cancels = {
        .key = amqp_cstring_bytes("consumer_cancel_notify"),
        .value = {.kind = AMQP_FIELD_KIND_BOOLEAN, .value.boolean = true},
    };
    amqp_table_entry_t capabilities = {
        .key = amqp_cstring_bytes("capabilities"),
        .value = {.kind = AMQP_FIELD_KIND_TABLE, .value.table = {1, &cancels}},
    };
    amqp_table_t client = {.num_entries = 1, .entries = &capabilities};
    amqp_rpc_reply_t login =
        amqp_login_with_properties(conn, broker.vhost, 0, AMQP_DEFAULT_FRAME_SIZE, HEARTBEAT_S,
                                   &client, AMQP_SASL_METHOD_PLAIN, broker.user, broker.password);
    free(parts);
    require(login.reply_type == AMQP_RESPONSE_NORMAL, "cannot log in");
    require(amqp_set_rpc_timeout(conn, &timeout) == 0, "cannot set a timeout");
    require(amqp_channel_open(conn, CHANNEL), "cannot open a channel");
    require(amqp_basic_qos(conn, CHANNEL, 0, PREFETCH, false), "cannot set the prefetch");
    require(amqp_basic_consume(conn, CHANNEL, amqp_cstring_bytes(queue), amqp_empty_bytes, false,
                               /* no_ack */ false, false, amqp_empty_table),
            "cannot consume: does the queue exist?");
    return conn;
}

int main(int argc, char **argv) {
    const char *url = getenv("RMQRETRY_URL");
    require(url && argc == 3, "usage: RMQRETRY_URL=amqp://HOST consumer QUEUE FILE");
    const char *queue = argv[1];
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    rmqr_error error;
    rmqr_options *options = rmqr_options_new(url, queue);
    rmqr_options_set_handler(options, append, argv[2]);
    rmqr_options_set_event_callback(options, rmqr_log_text, stderr);
    rmqr_consumer *consumer = rmqr_consumer_new(options, &error);
    rmqr_options_free(options);
    require(consumer != NULL, error.text);
    amqp_connection_state_t conn = subscribe(url, queue);

    while (!stopping) {
        rmqr_consume_result result = rmqr_consume(consumer, conn, CHANNEL, 1000, NULL, &error);
        require(result != RMQR_CONSUME_FAILED, error.text);
    }

    require(rmqr_consumer_finish(consumer, conn, &error) == RMQR_OK, error.text);
    rmqr_consumer_free(consumer);
    amqp_channel_close(conn, CHANNEL, AMQP_REPLY_SUCCESS);
    amqp_connection_close(conn, AMQP_REPLY_SUCCESS);
    amqp_destroy_connection(conn);
    return 0;
}
