#include "harness/http.h"

#include "harness/command.h"
#include "support/name.h"
#include "support/test.h"
#include "support/wait.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

int http_connect(int port) {
    int client = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval patience = {.tv_sec = PATIENCE_MS / 1000};
    assert_int_equal(setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience), 0);
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    assert_int_equal(connect(client, (struct sockaddr *)&address, sizeof address), 0);
    return client;
}

void http_send(int client, const char *text) {
    assert_int_equal(send(client, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

const char *http_response(int client) {
    static char response[65536];
    ssize_t length = recv(client, response, sizeof response - 1, MSG_WAITALL);
    close(client);
    assert_true(length > 0);
    response[length] = '\0';
    return response;
}

const char *http_request(int port, const char *method_and_path) {
    int client = http_connect(port);
    http_send(client, format_name("%s HTTP/1.0\r\n\r\n", method_and_path).text);
    return http_response(client);
}

int http_port_after(const char *log, const char *marker) {
    assert_contains(log, marker);
    return (int)strtol(strstr(log, marker) + strlen(marker), NULL, 10);
}
