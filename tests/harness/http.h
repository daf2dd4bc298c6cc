/* A bare HTTP client for a server on 127.0.0.1, which a test can make as slow as it likes. */
#ifndef HARNESS_HTTP_H
#define HARNESS_HTTP_H

/* Returns a socket, on which a wait for an answer fails the test after PATIENCE_MS. */
int http_connect(int port);
void http_send(int client, const char *text);
/* Reads the whole response and closes the socket. The text is valid until the next call. */
const char *http_response(int client);

/* All three, as in http_request(port, "GET /healthz"). */
const char *http_request(int port, const char *method_and_path);

/* The port that a server has written to its log, after the marker. */
int http_port_after(const char *log, const char *marker);

#endif
