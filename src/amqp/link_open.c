/* Opening, closing and aborting a link. */
#include "amqp/link.h"

#include "base/clock.h"
#include "base/text.h"
#include "message/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define FIRST_BACKOFF_MS 100
#define MAX_BACKOFF_MS 5000

/* A connection that fails sooner than this counts as a failed try. */
#define STABLE_MS 2000

void rmqr_link_init(rmqr_link *link, const rmqr_options *options, const char *purpose,
                    rmqr_listener listener) {
    *link = (rmqr_link){.options = options, .purpose = purpose, .listener = listener, .socket = -1};
    pthread_mutex_init(&link->abort_lock, NULL);
    rmqr_random_seed(&link->random);
}

void rmqr_link_destroy(rmqr_link *link) {
    rmqr_link_close(link);
    pthread_mutex_destroy(&link->abort_lock);
}

void rmqr_link_abort(rmqr_link *link) {
    pthread_mutex_lock(&link->abort_lock);
    link->aborted = true;
    if (link->socket >= 0)
        shutdown(link->socket, SHUT_RDWR);
    pthread_mutex_unlock(&link->abort_lock);
}

/* Replaces the socket that an abort shuts down. False if the link has been aborted. */
static bool set_socket(rmqr_link *link, int socket) {
    pthread_mutex_lock(&link->abort_lock);
    if (link->socket >= 0)
        close(link->socket);
    link->socket = socket;
    bool aborted = link->aborted;
    pthread_mutex_unlock(&link->abort_lock);
    if (aborted)
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_CONNECTION, "the connection was given up");
    return !aborted;
}

static bool adopt_socket(rmqr_link *link) {
    int socket = fcntl(amqp_get_sockfd(link->connection), F_DUPFD_CLOEXEC, 0);
    if (socket < 0)
        rmqr_error_system(&link->error, "duplicate the connection's socket", errno);
    return socket >= 0 && set_socket(link, socket);
}

static void connect_by_hook(rmqr_link *link, const amqp_table_t *properties) {
    rmqr_error error = {RMQR_OK, "it gave no reason"};
    link->connection =
        link->options->connect_hook(properties, &error, link->options->connect_context);
    if (link->connection)
        adopt_socket(link);
    else
        rmqr_error_set(&link->error, error.status ? error.status : RMQR_E_CONNECTION,
                       "the connect hook failed: %.*s", (int)sizeof error.text, error.text);
}

static void connect_by_url(rmqr_link *link, size_t index, const amqp_table_t *properties) {
    link->address = (rmqr_address){0};
    rmqr_options *own = rmqr_url_read(&link->address.url, link->options, index, &link->error);
    if (!own)
        return;
    link->connection = amqp_new_connection();
    if (!link->connection)
        rmqr_error_no_memory(&link->error);
    else if (!rmqr_dial(link->connection, own, &link->address, &link->error) && adopt_socket(link))
        rmqr_log_in(link->connection, own, &link->address, properties, &link->error);
    rmqr_options_free(own);
}

static void log_in(rmqr_link *link, size_t index) {
    char name[2 * RMQR_NAME_SIZE];
    (void)snprintf(name, sizeof name, "rmqretry %s %s", link->purpose, link->options->queue);
    /* Unless told, the broker keeps silent about an alarm and about a deleted queue. */
    amqp_table_entry_t capabilities[] = {
        rmqr_entry("connection.blocked", rmqr_bool_field(true)),
        rmqr_entry("consumer_cancel_notify", rmqr_bool_field(true)),
    };
    amqp_table_entry_t entries[] = {
        rmqr_entry("connection_name", rmqr_text_field(name)),
        rmqr_entry("capabilities",
                   (amqp_field_value_t){AMQP_FIELD_KIND_TABLE, {.table = {2, capabilities}}}),
        rmqr_entry(RMQR_CLAIM_PROPERTY, rmqr_text_field(link->claim ? link->claim : "")),
    };
    amqp_table_t properties = {link->claim ? 3 : 2, entries};
    if (link->options->connect_hook)
        connect_by_hook(link, &properties);
    else
        connect_by_url(link, index, &properties);
}

static void read_server_property(const rmqr_link *link, const char *key, char text[64]) {
    amqp_bytes_t value = amqp_cstring_bytes("unknown");
    rmqr_field_text(rmqr_table_find(amqp_get_server_properties(link->connection), key), &value);
    rmqr_text_line(text, 64, value);
}

/* Another broker, or an older one, silently ignores the arguments that make a lane safe. */
static void check_version(rmqr_link *link) {
    char product[64], platform[64], version[64];
    read_server_property(link, "product", product);
    read_server_property(link, "platform", platform);
    read_server_property(link, "version", version);
    char *rest = NULL;
    link->major_version = strtol(version, &rest, 10);
    link->minor_version = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
    /* A site may rename RabbitMQ, but not its platform. */
    if (strcmp(product, "RabbitMQ") != 0 && strncmp(platform, "Erlang", 6) != 0)
        rmqr_error_set(&link->error, RMQR_E_UNSUPPORTED,
                       "the broker is %s %s, not RabbitMQ: safe retries need RabbitMQ's quorum "
                       "queues, which dead-letter at least once",
                       product, version);
    else if (!rmqr_broker_is_from(link, 3, 10))
        rmqr_error_set(&link->error, RMQR_E_UNSUPPORTED,
                       "the broker's version is %s, and safe retries need RabbitMQ 3.10 or later",
                       version);
}

static void set_largest_frame(rmqr_link *link, int size) {
    if (rmqr_link_ok(link) &&
        amqp_tune_connection(link->connection, amqp_get_channel_max(link->connection), size,
                             amqp_get_heartbeat(link->connection)))
        rmqr_error_no_memory(&link->error);
}

static void set_up(rmqr_link *link) {
    enum { MANY_CHANNELS = 8, SMALL_BUFFER = 16384 };
    link->frame_max = (size_t)amqp_get_frame_max(link->connection);
    link->round_trip_ms = link->options->network_timeout_ms;
    check_version(link);
    /* Each channel keeps a buffer of one frame's size. A larger frame gets one of its own. */
    if (link->queue_channels > MANY_CHANNELS)
        set_largest_frame(link, SMALL_BUFFER);
    /* The first opens alone, which measures the round trip. */
    rmqr_link_open_channels(link, RMQR_MAIN_CHANNEL, RMQR_MAIN_CHANNEL);
    rmqr_link_open_channels(link, RMQR_SIDE_CHANNEL, RMQR_SIDE_CHANNEL + link->queue_channels);
    /*
     * The broker adds headers after it has checked their size, and so delivers frames larger than
     * was agreed. librabbitmq would fail on that message after every reconnect.
     */
    set_largest_frame(link, RMQR_MAX_INBOUND_FRAME);
}

/* A connect and a login can each take the network timeout. */
static bool has_time_to_connect(const rmqr_link *link) {
    return !link->deadline_ms ||
           rmqr_now_ms() + 2 * link->options->network_timeout_ms <= link->deadline_ms;
}

rmqr_status rmqr_link_open(rmqr_link *link) {
    size_t count = 0;
    if (rmqr_count_addresses(link->options, &count, &link->error))
        return link->error.status;

    rmqr_error best = {RMQR_E_CONNECTION, "there was no time to connect"};
    link->broken_by_message = false;
    link->reconnect_at_ms = 0;
    for (size_t tries = 0; tries < count && has_time_to_connect(link); tries++) {
        link->error.status = RMQR_OK;
        if (set_socket(link, -1))
            log_in(link, link->next_address++ % count);
        if (rmqr_link_ok(link))
            set_up(link);
        if (rmqr_link_ok(link)) {
            link->opened_at_ms = rmqr_now_ms();
            return RMQR_OK;
        }
        /* A refused login tells more than the next node being down. */
        if (best.status == RMQR_E_CONNECTION)
            best = link->error;
        rmqr_link_close(link);
    }
    return rmqr_error_copy(&link->error, &best);
}

static void forget_connection(rmqr_link *link) {
    rmqr_content_release(link->arrival.content);
    link->arrival = (rmqr_arrival){0};
    link->connection = NULL;
    link->opened_at_ms = 0;
    link->room = 0;
    link->blocked = link->corked = link->side_channel_open = link->deaf = false;
}

void rmqr_link_borrow(rmqr_link *link, amqp_connection_state_t connection) {
    forget_connection(link);
    link->connection = connection;
    link->socket = connection ? amqp_get_sockfd(connection) : -1;
    link->error.status = RMQR_OK;
    link->broken_by_message = false;
    if (connection && link->socket < 0)
        rmqr_error_set(&link->error, RMQR_E_CONNECTION, "your connection is closed");
}

void rmqr_link_close(rmqr_link *link) {
    if (!link->connection)
        return;
    if (link->opened_at_ms && rmqr_now_ms() - link->opened_at_ms >= STABLE_MS)
        link->failures = 0;
    /* A blocked connection is not being read, so no answer would come. */
    if (!link->blocked)
        rmqr_link_call(link, 0, AMQP_CONNECTION_CLOSE_METHOD,
                       &(amqp_connection_close_t){.reply_code = AMQP_REPLY_SUCCESS}, NULL, NULL);
    /* A forked child may hold the socket too, and would keep the deliveries from going back. */
    if (link->socket >= 0)
        shutdown(link->socket, SHUT_RDWR);
    amqp_destroy_connection(link->connection);
    set_socket(link, -1);
    forget_connection(link);
}

rmqr_link_change rmqr_link_reconnect(rmqr_link *link) {
    if (rmqr_link_ok(link) || (!link->connection && rmqr_now_ms() < link->reconnect_at_ms))
        return RMQR_LINK_UNCHANGED;
    if (!link->connection && !rmqr_link_open(link))
        return RMQR_LINK_OPENED;
    rmqr_link_close(link);
    int64_t pause_ms = rmqr_doubling_ms(FIRST_BACKOFF_MS, link->failures, MAX_BACKOFF_MS);
    /* A message that breaks the connection pauses its own queue, and must not pause the others. */
    link->failures += pause_ms < MAX_BACKOFF_MS && !link->broken_by_message;
    link->reconnect_at_ms =
        rmqr_now_ms() + (int64_t)((double)pause_ms * (1 + rmqr_random_fraction(&link->random)) / 2);
    return RMQR_LINK_LOST;
}
