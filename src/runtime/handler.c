/* Calling the program's handler, timing it, and keeping the program's own connection alive. */
#include "runtime/engine.h"

#include "base/clock.h"

#include <poll.h>
#include <sys/stat.h>

#define MS ((int64_t)1000000)

const int64_t rmqr_time_bounds_ns[RMQR_TIME_BOUND_COUNT] = {
    1 * MS,   5 * MS,    10 * MS,   25 * MS,   50 * MS,    100 * MS,   250 * MS,
    500 * MS, 1000 * MS, 2500 * MS, 5000 * MS, 10000 * MS, 60000 * MS, 300000 * MS,
};

static void note_time(rmqr_histogram *times, int64_t elapsed_ns) {
    size_t bucket = 0;
    while (bucket < RMQR_TIME_BOUND_COUNT && elapsed_ns > rmqr_time_bounds_ns[bucket])
        bucket++;
    atomic_fetch_add_explicit(&times->runs[bucket], 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&times->total_ns, (uint64_t)elapsed_ns, memory_order_relaxed);
}

int64_t rmqr_run_handler(rmqr_message *message) {
    const rmqr_options *options = &message->context->config.options;
    if (rmqr_judge_expired(message))
        return rmqr_now_ms();
    rmqr_login_name_await(message);
    for (;;) {
        int64_t started_ns = rmqr_now_ns();
        int code = options->handler(message, options->handler_context);
        int64_t ended_ns = rmqr_now_ns();
        note_time(&rmqr_engine_of(message->context)->handler_times, ended_ns - started_ns);
        if (message->kept || ended_ns / MS >= message->deadline_ms)
            return ended_ns / MS;
        rmqr_judge(message, code);
        if (!rmqr_take_immediate_retry(message))
            return ended_ns / MS;
    }
}

bool rmqr_keep_alive(rmqr_message *message) {
    /* A kept message may be on another thread, and the connection is not. */
    return !message->runtime.heartbeat || message->kept ||
           rmqr_heartbeat_send(message->runtime.heartbeat);
}

bool rmqr_heartbeat_send(rmqr_heartbeat *heartbeat) {
    int64_t now_ms = rmqr_now_ms();
    if (heartbeat->status != AMQP_STATUS_OK || now_ms < heartbeat->due_ms)
        return heartbeat->status == AMQP_STATUS_OK;
    int interval_s = amqp_get_heartbeat(heartbeat->connection);
    heartbeat->due_ms = now_ms + rmqr_max(interval_s, 1) * 250;
    /* An alarm can fill the socket of a program that publishes, and a send would then block. */
    struct pollfd socket = {.fd = amqp_get_sockfd(heartbeat->connection), .events = POLLOUT};
    if (socket.fd < 0)
        heartbeat->status = AMQP_STATUS_SOCKET_CLOSED;
    else if (interval_s > 0 && poll(&socket, 1, 0) > 0)
        heartbeat->status = amqp_send_frame(heartbeat->connection,
                                            &(amqp_frame_t){.frame_type = AMQP_FRAME_HEARTBEAT});
    return heartbeat->status == AMQP_STATUS_OK;
}

uint64_t rmqr_socket_id(amqp_connection_state_t connection) {
    struct stat socket = {0};
    return fstat(amqp_get_sockfd(connection), &socket) == 0 ? socket.st_ino : 0;
}
