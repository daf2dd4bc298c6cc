/*
 * A libuv loop that consumes and acks for itself, and never waits for a copy: rmqr_submit starts
 * one, and rmqr_poll says when its delivery may be acked. On any fault it exits, and the broker
 * delivers whatever was not acked again.
 *
 *     cc event_loop.c $(pkg-config --cflags --libs rmqretry libuv)
 *     RMQRETRY_URL=amqp://localhost ./a.out EXISTING_QUEUE
 */
#include <err.h>
#include <errno.h>
#include <rmqretry.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <uv.h>

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif

enum { CHANNEL = 1, PREFETCH = 100, HEARTBEAT_S = 30, STOP_TIMEOUT_MS = 20000 };

static amqp_connection_state_t connection;
static rmqr_engine *engine;
static uv_timer_t stop_deadline;
static int copies_pending;
static bool stopping;

/* Your work goes here. Returns 0 or an error code. */
static int process(amqp_bytes_t body) {
    if (body.len == 0)
        return EINVAL;
    if (printf("got an order of %zu bytes\n", body.len) < 0 || fflush(stdout) != 0)
        return EIO;
    return 0;
}

static rmqr_verdict classify(rmqr_message *message, int code, void *context) {
    (void)message;
    (void)context;
    return code == EINVAL ? RMQR_POISON : RMQR_TRANSIENT;
}

static void log_event(const rmqr_event *event, void *log) {
    fprintf(log, "%s: %s\n", event->name, event->text);
}

static void check_uv(int result) {
    if (result < 0)
        errx(1, "libuv: %s", uv_strerror(result));
}

/* One tag at a time: acking "multiple" would cover deliveries whose copies are not safe yet. */
static void ack(uint64_t tag) {
    int status = amqp_basic_ack(connection, CHANNEL, tag, false);
    if (status != AMQP_STATUS_OK)
        errx(1, "cannot ack: %s", amqp_error_string2(status));
}

static void submit(const amqp_envelope_t *envelope, int code) {
    rmqr_error error;
    uint64_t *tag = malloc(sizeof *tag);
    if (!tag)
        errx(1, "out of memory");
    *tag = envelope->delivery_tag;
    rmqr_message *message =
        rmqr_message_new(engine, &envelope->message.properties, envelope->message.body,
                         envelope->exchange, envelope->routing_key, &error);
    if (!message || rmqr_submit(engine, message, code, strerror(code), tag, &error) != RMQR_OK)
        errx(1, "%s", error.text);
    copies_pending++;
}

static void handle(const amqp_envelope_t *envelope) {
    int code = process(envelope->message.body);
    if (code == 0)
        ack(envelope->delivery_tag);
    else
        submit(envelope, code);
}

static void on_copies_safe(uv_poll_t *watcher, int status, int events) {
    (void)events;
    check_uv(status);
    void *tag;
    rmqr_message *message;
    while ((message = rmqr_poll(engine, &tag)) != NULL) {
        copies_pending--;
        ack(*(uint64_t *)tag);
        free(tag);
        rmqr_message_free(message);
    }
    if (stopping && copies_pending == 0)
        uv_stop(watcher->loop);
}

/*
 * Takes one delivery for each turn of the loop, so that a busy queue starves nothing else. Frames
 * that librabbitmq has already read do not make the socket readable, so the timer fetches those.
 * It also runs when all is quiet, because this call is what sends heartbeats.
 */
static void receive(uv_timer_t *timer) {
    amqp_envelope_t envelope;
    amqp_maybe_release_buffers(connection);
    struct timeval no_wait = {0};
    amqp_rpc_reply_t reply = amqp_consume_message(connection, &envelope, &no_wait, 0);
    if (reply.reply_type == AMQP_RESPONSE_NORMAL) {
        if (!stopping)
            handle(&envelope);
        amqp_destroy_envelope(&envelope);
    } else if (reply.library_error == AMQP_STATUS_UNEXPECTED_STATE) {
        errx(1, "cannot receive: the broker has cancelled the consumer or closed its channel");
    } else if (reply.library_error != AMQP_STATUS_TIMEOUT) {
        errx(1, "cannot receive from the broker: %s", amqp_error_string2(reply.library_error));
    }
    bool more = amqp_frames_enqueued(connection) || amqp_data_in_buffer(connection);
    check_uv(uv_timer_start(timer, receive, more ? 0 : 1000, 0));
}

static void on_readable(uv_poll_t *watcher, int status, int events) {
    (void)events;
    check_uv(status);
    receive(watcher->data);
}

static void on_stop_deadline(uv_timer_t *timer) {
    (void)timer;
    errx(1, "%d copies are not safe yet, so their messages will come again", copies_pending);
}

static void on_signal(uv_signal_t *watcher, int signal_number) {
    (void)signal_number;
    if (!stopping)
        check_uv(uv_timer_start(&stop_deadline, on_stop_deadline, STOP_TIMEOUT_MS, 0));
    stopping = true;
    if (copies_pending == 0)
        uv_stop(watcher->loop);
}

static void close_handle(uv_handle_t *handle, void *context) {
    (void)context;
    uv_close(handle, NULL);
}

static void subscribe(const char *url, const char *queue) {
    struct amqp_connection_info broker;
    struct timeval timeout = {.tv_sec = 10};
    char *parts = strdup(url);
    if (!parts || amqp_parse_url(parts, &broker) != AMQP_STATUS_OK || broker.ssl)
        errx(1, "this example needs one amqp:// URL");
    connection = amqp_new_connection();
    if (!connection)
        errx(1, "out of memory");
    amqp_socket_t *socket = amqp_tcp_socket_new(connection);
    if (!socket || amqp_socket_open_noblock(socket, broker.host, broker.port, &timeout) != 0)
        errx(1, "cannot reach the broker");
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
    amqp_rpc_reply_t login = amqp_login_with_properties(
        connection, broker.vhost, 0, AMQP_DEFAULT_FRAME_SIZE, HEARTBEAT_S, &client,
        AMQP_SASL_METHOD_PLAIN, broker.user, broker.password);
    free(parts);
    if (login.reply_type != AMQP_RESPONSE_NORMAL)
        errx(1, "cannot log in");
    if (amqp_set_rpc_timeout(connection, &timeout) != AMQP_STATUS_OK ||
        !amqp_channel_open(connection, CHANNEL) ||
        !amqp_basic_qos(connection, CHANNEL, 0, PREFETCH, false))
        errx(1, "cannot open a channel");
    if (!amqp_basic_consume(connection, CHANNEL, amqp_cstring_bytes(queue), amqp_empty_bytes, false,
                            /* no_ack */ false, false, amqp_empty_table))
        errx(1, "cannot consume from %s", queue);
}

static void run_loop(void) {
    uv_loop_t loop;
    uv_timer_t receiver;
    uv_poll_t deliveries = {.data = &receiver};
    uv_poll_t copies;
    uv_signal_t interrupt;
    uv_signal_t terminate;
    check_uv(uv_loop_init(&loop));
    check_uv(uv_timer_init(&loop, &stop_deadline));
    check_uv(uv_timer_init(&loop, &receiver));
    check_uv(uv_timer_start(&receiver, receive, 0, 0));
    check_uv(uv_poll_init(&loop, &deliveries, amqp_get_sockfd(connection)));
    check_uv(uv_poll_start(&deliveries, UV_READABLE, on_readable));
    check_uv(uv_poll_init(&loop, &copies, rmqr_engine_fd(engine)));
    check_uv(uv_poll_start(&copies, UV_READABLE, on_copies_safe));
    check_uv(uv_signal_init(&loop, &interrupt));
    check_uv(uv_signal_start(&interrupt, on_signal, SIGINT));
    check_uv(uv_signal_init(&loop, &terminate));
    check_uv(uv_signal_start(&terminate, on_signal, SIGTERM));
    uv_run(&loop, UV_RUN_DEFAULT);

    uv_walk(&loop, close_handle, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    check_uv(uv_loop_close(&loop));
}

int main(int argc, char **argv) {
    const char *url = getenv("RMQRETRY_URL");
    if (argc != 2 || !url)
        errx(2, "usage: RMQRETRY_URL=amqp://HOST event_loop QUEUE");
    rmqr_error error;
    rmqr_options *options = rmqr_options_new(url, argv[1]);
    rmqr_options_set_classifier(options, classify, NULL);
    rmqr_options_set_event_callback(options, log_event, stderr);
    engine = rmqr_engine_new(options, &error);
    rmqr_options_free(options);
    if (!engine)
        errx(1, "%s", error.text);
    subscribe(url, argv[1]);

    run_loop();

    rmqr_engine_free(engine);
    amqp_channel_close(connection, CHANNEL, AMQP_REPLY_SUCCESS);
    amqp_connection_close(connection, AMQP_REPLY_SUCCESS);
    amqp_destroy_connection(connection);
    return 0;
}
