/* A TCP proxy between two loopback ports, on a thread of its own, for network faults. It does not
 * use cmocka, and any thread may call it. Each call has taken effect when it returns. */
#ifndef SUPPORT_PROXY_H
#define SUPPORT_PROXY_H

typedef struct test_proxy test_proxy;

/* Listens on a free port of 127.0.0.1. NULL on failure. */
test_proxy *proxy_start(int upstream_port);
int proxy_port(const test_proxy *proxy);

/* How many connections it has accepted since it started. */
int proxy_accepted(test_proxy *proxy);

/* Resets every open connection. New ones still pass. */
void proxy_cut(test_proxy *proxy);

/* A silent network: until resumed nothing passes, not even a close, on old or new connections. */
void proxy_stall(test_proxy *proxy);

/* The same towards the client only. */
void proxy_stall_replies(test_proxy *proxy);

/* The same for each plain AMQP connection from its next publisher confirm on: a publish arrives,
 * and its confirm does not. Requests that come before the publish still get their replies. */
void proxy_stall_at_confirm(test_proxy *proxy);

/* From now on, each connection passes at most 1.6 MB a second. */
void proxy_throttle(test_proxy *proxy);

/* Resets each new connection at once, until resumed. Open ones are left alone. */
void proxy_refuse(test_proxy *proxy);

/* Ends a stall or a refusal. What a stall held back is delivered. */
void proxy_resume(test_proxy *proxy);

/* Takes NULL. */
void proxy_free(test_proxy *proxy);

#endif
