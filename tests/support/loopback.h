/* TCP sockets on 127.0.0.1. Each function returns a descriptor, or -1. */
#ifndef SUPPORT_LOOPBACK_H
#define SUPPORT_LOOPBACK_H

/* On a free port, which `port` receives. `flags` is 0 or SOCK_NONBLOCK. */
int loopback_listen(int flags, int backlog, int *port);
int loopback_connect(int port);

#endif
