/*
 * In a flood the broker sends a few messages at a time, and waking two threads for each few costs
 * more than the messages do. So after a large read, the worker's loop lets the socket fill until it
 * has enough for the next ack, which the broker would not have had any sooner.
 */
#include "runtime/consuming.h"

#include "base/thread.h"
#include "core/acks.h"
#include "message/wire.h"

#include <poll.h>
#include <sys/socket.h>

/* A read of so many messages is a flood. The next may wait this long for each, up to a limit. */
#define FLOOD_MESSAGES 8
#define NS_PER_MESSAGE 50000
#define LONGEST_WAIT_NS 2000000

/* Large messages are worth a read each. */
#define MOST_BYTES 65536

/* The least that three frames and a consumer tag add to a delivery. */
#define FRAMING_BYTES 62

void rmqr_flood_note(rmqr_flood *flood, rmqr_inbox *inbox, const rmqr_content *last, size_t count) {
    if (count < FLOOD_MESSAGES)
        return;
    flood->inbox = inbox;
    int64_t wait_ns = rmqr_min((int64_t)count * NS_PER_MESSAGE, LONGEST_WAIT_NS);
    flood->until_ns = rmqr_max(flood->until_ns, rmqr_now_ns() + wait_ns);
    flood->message_size = (int64_t)(FRAMING_BYTES + last->exchange.len + last->routing_key.len +
                                    rmqr_properties_size(&last->properties) + last->body.len);
}

void rmqr_flood_aim(rmqr_flood *flood) {
    int64_t batch = flood->inbox ? rmqr_acks_batch(flood->inbox) : 0;
    int64_t missing = batch;
    /* A whole batch in hand has an ack of its own coming. */
    if (batch > 0 && flood->inbox->subscription.held < batch)
        missing -= flood->inbox->subscription.held;
    flood->wanted_bytes = (int)rmqr_min(missing * flood->message_size, MOST_BYTES);
}

bool rmqr_flood_gather(const rmqr_flood *flood, const rmqr_link *link, int wakeup_fd,
                       int64_t deadline_ms) {
    bool hurried = deadline_ms <= flood->until_ns / 1000000;
    int64_t left_ns = (hurried ? deadline_ms * 1000000 : flood->until_ns) - rmqr_now_ns();
    if (left_ns <= 0 || flood->wanted_bytes == 0 || !rmqr_link_ok(link) || link->deaf ||
        amqp_data_in_buffer(link->connection))
        return true;
    struct pollfd watched[] = {{.fd = link->socket, .events = POLLIN},
                               {.fd = wakeup_fd, .events = POLLIN}};
    /* A read of TLS takes one record, and each of the others that have gathered would wait anew. */
    if (link->address.url.parts.ssl && poll(watched, 1, 0) > 0)
        return true;
    (void)setsockopt(link->socket, SOL_SOCKET, SO_RCVLOWAT, &flood->wanted_bytes, sizeof(int));
    (void)ppoll(watched, 2, &(struct timespec){left_ns / 1000000000, left_ns % 1000000000}, NULL);
    (void)setsockopt(link->socket, SOL_SOCKET, SO_RCVLOWAT, &(int){1}, sizeof(int));
    if (watched[0].revents || !watched[1].revents)
        return true;
    rmqr_wakeup_clear(wakeup_fd);
    return false;
}
