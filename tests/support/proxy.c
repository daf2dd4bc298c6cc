#include "support/proxy.h"

#include "support/loopback.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_LINKS = 128, BUFFER_SIZE = 65536 };
enum { STALL_REQUESTS = 1, STALL_REPLIES = 2, REFUSE = 4, STOP = 8, THROTTLE = 16 };
enum { STALL_AT_CONFIRM = 32 };
enum { THROTTLE_MS = 40 }; /* for each buffer */

/* One direction of a connection. */
typedef struct {
    int from, to;
    size_t sent, filled;
    char buffer[BUFFER_SIZE];
} flow;

typedef struct {
    flow requests, replies;
} proxy_link;

struct test_proxy {
    int listener, wake, port, upstream_port;
    pthread_t thread;
    pthread_mutex_t lock; /* guards the rest; the thread lets go of it only to poll */
    unsigned mode;
    int accepted;
    proxy_link *links[MAX_LINKS];
};

static void close_socket(int fd, bool reset) {
    struct linger linger = {.l_onoff = reset};
    if (fd < 0)
        return;
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
    close(fd);
}

static void close_link(proxy_link **slot, bool reset) {
    if (!*slot)
        return;
    close_socket((*slot)->requests.from, reset);
    close_socket((*slot)->requests.to, reset);
    free(*slot);
    *slot = NULL;
}

static void accept_link(test_proxy *proxy) {
    int client = accept4(proxy->listener, NULL, NULL, SOCK_CLOEXEC);
    if (client < 0)
        return;
    proxy->accepted++;
    int slot = 0;
    while (slot < MAX_LINKS && proxy->links[slot])
        slot++;
    bool welcome = slot < MAX_LINKS && !(proxy->mode & REFUSE);
    int server = welcome ? loopback_connect(proxy->upstream_port) : -1;
    proxy_link *link = server >= 0 ? calloc(1, sizeof *link) : NULL;
    if (!link) {
        close_socket(client, true);
        close_socket(server, true);
        return;
    }
    const int on = 1;
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    link->requests.from = link->replies.to = client;
    link->requests.to = link->replies.from = server;
    proxy->links[slot] = link;
}

/* Looks for the size, class and method of basic.ack. The broker writes so small a frame at once. */
static bool has_confirm(const flow *way) {
    static const char confirm[] = {0, 0, 0, 13, 0, 60, 0, 80};
    return memmem(way->buffer + way->sent, way->filled - way->sent, confirm, sizeof confirm) !=
           NULL;
}

static bool is_stalled(const flow *replies, unsigned mode) {
    return mode & STALL_REPLIES || (mode & STALL_AT_CONFIRM && has_confirm(replies));
}

/* Moves what it can without blocking; false once the connection has ended. */
static bool pump(flow *way, bool keeps_confirms) {
    if (way->sent == way->filled) {
        ssize_t got = recv(way->from, way->buffer, sizeof way->buffer, MSG_DONTWAIT);
        if (got <= 0)
            return got < 0 && errno == EAGAIN;
        way->sent = 0;
        way->filled = (size_t)got;
    }
    if (keeps_confirms && has_confirm(way))
        return true;
    ssize_t put = send(way->to, way->buffer + way->sent, way->filled - way->sent,
                       MSG_DONTWAIT | MSG_NOSIGNAL);
    if (put < 0)
        return errno == EAGAIN;
    way->sent += (size_t)put;
    return true;
}

static struct pollfd interest(const flow *way) {
    if (way->sent < way->filled)
        return (struct pollfd){.fd = way->to, .events = POLLOUT};
    return (struct pollfd){.fd = way->from, .events = POLLIN};
}

static void await_work(test_proxy *proxy) {
    struct pollfd fds[2 + 2 * MAX_LINKS] = {{.fd = proxy->wake, .events = POLLIN},
                                            {.fd = proxy->listener, .events = POLLIN}};
    nfds_t n = 2;
    for (int i = 0; i < MAX_LINKS; i++) {
        if (proxy->links[i] && !(proxy->mode & STALL_REQUESTS))
            fds[n++] = interest(&proxy->links[i]->requests);
        if (proxy->links[i] && !is_stalled(&proxy->links[i]->replies, proxy->mode))
            fds[n++] = interest(&proxy->links[i]->replies);
    }
    const int pause_ms = proxy->mode & THROTTLE ? THROTTLE_MS : 0;
    pthread_mutex_unlock(&proxy->lock);
    poll(NULL, 0, pause_ms);
    eventfd_t ignored;
    if (poll(fds, n, -1) > 0 && fds[0].revents)
        eventfd_read(proxy->wake, &ignored);
    pthread_mutex_lock(&proxy->lock);
}

static void *serve(void *argument) {
    test_proxy *proxy = argument;
    pthread_mutex_lock(&proxy->lock);
    while (!(proxy->mode & STOP)) {
        accept_link(proxy);
        for (int i = 0; i < MAX_LINKS; i++) {
            proxy_link *link = proxy->links[i];
            if (link && ((!(proxy->mode & STALL_REQUESTS) && !pump(&link->requests, false)) ||
                         (!(proxy->mode & STALL_REPLIES) &&
                          !pump(&link->replies, proxy->mode & STALL_AT_CONFIRM))))
                close_link(&proxy->links[i], false);
        }
        await_work(proxy);
    }
    pthread_mutex_unlock(&proxy->lock);
    return NULL;
}

static void release(test_proxy *proxy) {
    close_socket(proxy->listener, false);
    if (proxy->wake >= 0)
        close(proxy->wake);
    pthread_mutex_destroy(&proxy->lock);
    free(proxy);
}

test_proxy *proxy_start(int upstream_port) {
    test_proxy *proxy = calloc(1, sizeof *proxy);
    if (!proxy)
        return NULL;
    proxy->upstream_port = upstream_port;
    proxy->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    pthread_mutex_init(&proxy->lock, NULL);
    proxy->listener = loopback_listen(SOCK_NONBLOCK, MAX_LINKS, &proxy->port);
    if (proxy->listener < 0 || proxy->wake < 0 ||
        pthread_create(&proxy->thread, NULL, serve, proxy) != 0) {
        release(proxy);
        return NULL;
    }
    return proxy;
}

int proxy_port(const test_proxy *proxy) { return proxy->port; }

int proxy_accepted(test_proxy *proxy) {
    pthread_mutex_lock(&proxy->lock);
    int accepted = proxy->accepted;
    pthread_mutex_unlock(&proxy->lock);
    return accepted;
}

void proxy_cut(test_proxy *proxy) {
    pthread_mutex_lock(&proxy->lock);
    for (int i = 0; i < MAX_LINKS; i++)
        close_link(&proxy->links[i], true);
    pthread_mutex_unlock(&proxy->lock);
    /* A socket stays open for as long as a poll is waiting on it. */
    eventfd_write(proxy->wake, 1);
}

static void change_mode(test_proxy *proxy, unsigned set, unsigned clear) {
    pthread_mutex_lock(&proxy->lock);
    proxy->mode = (proxy->mode & ~clear) | set;
    pthread_mutex_unlock(&proxy->lock);
    eventfd_write(proxy->wake, 1);
}

void proxy_stall(test_proxy *proxy) { change_mode(proxy, STALL_REQUESTS | STALL_REPLIES, 0); }

void proxy_stall_replies(test_proxy *proxy) { change_mode(proxy, STALL_REPLIES, 0); }

void proxy_stall_at_confirm(test_proxy *proxy) { change_mode(proxy, STALL_AT_CONFIRM, 0); }

void proxy_throttle(test_proxy *proxy) { change_mode(proxy, THROTTLE, 0); }

void proxy_refuse(test_proxy *proxy) { change_mode(proxy, REFUSE, 0); }

void proxy_resume(test_proxy *proxy) {
    change_mode(proxy, 0, STALL_REQUESTS | STALL_REPLIES | STALL_AT_CONFIRM | REFUSE);
}

void proxy_free(test_proxy *proxy) {
    if (!proxy)
        return;
    change_mode(proxy, STOP, 0);
    pthread_join(proxy->thread, NULL);
    proxy_cut(proxy);
    release(proxy);
}
