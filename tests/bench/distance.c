/* A distant broker: a relay on loopback that holds every byte back, and limits nothing else. */
#include "bench/trial.h"

#include "base/clock.h"
#include "support/broker.h"
#include "support/fail.h"
#include "support/loopback.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { PIECES = 512, PIECE_SIZE = 65536, NS_PER_MS = 1000000, NS_PER_S = 1000000000 };

typedef struct {
    int from, to;
    int64_t delay_ns;
} direction;

typedef struct {
    int64_t due_ns;
    ssize_t size; /* not above 0 for the end */
    char bytes[PIECE_SIZE];
} piece;

static void *carry(void *argument) {
    direction *way = argument;
    piece *ring = must_alloc(PIECES * sizeof *ring);
    bool ended = false;
    for (size_t taken = 0, passed = 0; !ended || passed < taken;) {
        const piece *oldest = &ring[passed % PIECES];
        const int64_t wait_ns = passed < taken ? oldest->due_ns - rmqr_now_ns() : NS_PER_S - 1;
        struct pollfd input = {ended || taken - passed == PIECES ? -1 : way->from, POLLIN, 0};
        if (wait_ns <= 0) {
            if (oldest->size > 0)
                send(way->to, oldest->bytes, (size_t)oldest->size, MSG_NOSIGNAL);
            passed++;
        } else if (ppoll(&input, 1, &(struct timespec){0, wait_ns}, NULL) > 0) {
            piece *next = &ring[taken++ % PIECES];
            next->size = read(way->from, next->bytes, PIECE_SIZE);
            next->due_ns = rmqr_now_ns() + way->delay_ns;
            ended = next->size <= 0;
        }
    }
    shutdown(way->to, SHUT_WR);
    close(way->from);
    close(way->to);
    free(ring);
    free(way);
    return NULL;
}

static void start_thread(void *(*run)(void *), direction way) {
    direction *copy = must_alloc(sizeof *copy);
    *copy = way;
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, copy) != 0 || pthread_detach(thread) != 0)
        fail_test("cannot start a thread");
}

static void *accept_for_ever(void *argument) {
    const direction *listening = argument;
    for (const int on = 1;;) {
        int client = accept(listening->from, NULL, NULL);
        int server = loopback_connect(broker_node_port(1));
        if (client < 0 || server < 0)
            fail_test("the relay cannot reach the broker");
        setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        start_thread(carry, (direction){dup(client), dup(server), listening->delay_ns});
        start_thread(carry, (direction){server, client, listening->delay_ns});
    }
}

int relay_start(int round_trip_ms) {
    int port = 0;
    int listener = loopback_listen(0, SOMAXCONN, &port);
    if (listener < 0)
        fail_test("cannot start a relay");
    start_thread(accept_for_ever,
                 (direction){listener, -1, (int64_t)round_trip_ms * NS_PER_MS / 2});
    return port;
}
