#include "cli/run/metrics.h"

#include "cli/flags/values.h"
#include "cli/output/output.h"
#include "cli/run/log.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The server's own limit leaves room for clients that have been cut off and are not yet gone. */
enum { MAX_CONNECTIONS = 3 * RUN_MAX_CLIENTS, IDLE_TIMEOUT_S = 10 };

/* For the threads that call the library, since musl's default is only 128 KiB. */
#define STACK_SIZE ((size_t)8 << 20)

/* Splits HOST:PORT or [HOST]:PORT, and returns the port or NULL. */
static const char *split_address(const char *address, char host[NI_MAXHOST]) {
    const char *colon = strrchr(address, ':');
    if (!colon || colon == address || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")] ||
        strtol(colon + 1, NULL, 10) > UINT16_MAX)
        return NULL;
    int bracket = *address == '[' && colon[-1] == ']';
    snprintf(host, NI_MAXHOST, "%.*s", (int)(colon - address) - 2 * bracket, address + bracket);
    return strchr(host, '/') ? NULL : colon + 1;
}

/* Returns 0 or an errno. */
static int listen_on(const struct addrinfo *address, int *listener) {
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return errno;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, address->ai_addr, address->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0) {
        int failure = errno;
        close(fd);
        return failure;
    }
    *listener = fd;
    return 0;
}

int run_metrics_listen(run_metrics *metrics, const cli_args *args) {
    *metrics = (run_metrics){.listener = -1,
                             .args = args,
                             .admitting = PTHREAD_MUTEX_INITIALIZER,
                             .scraping = PTHREAD_MUTEX_INITIALIZER};
    const char *address = cli_text(args, "metrics");
    if (!address)
        return CLI_OK;
    char host[NI_MAXHOST];
    const char *port = split_address(address, host);
    if (!port)
        return cli_usage_error(args,
                               "--metrics '%s': write HOST:PORT, such as 127.0.0.1:9464, or "
                               "0.0.0.0:9464 for every interface",
                               address);
    struct addrinfo *found = NULL;
    int unknown = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (unknown)
        return cli_fail("cannot serve metrics on %s: %s", address, gai_strerror(unknown));
    int failure = EADDRNOTAVAIL;
    for (const struct addrinfo *next = found; next && failure && failure != EADDRINUSE;
         next = next->ai_next)
        failure = listen_on(next, &metrics->listener);
    freeaddrinfo(found);
    return failure ? cli_fail("cannot serve metrics on %s: %s", address, strerror(failure))
                   : CLI_OK;
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status,
                               const char *text) {
    struct MHD_Response *response = cli_must(
        MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY));
    MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, "Allow", "GET, HEAD");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* Requests that overlap share one scrape, so that the broker sees one more connection at most. */
static enum MHD_Result answer_scrape(run_metrics *metrics, struct MHD_Connection *connection) {
    unsigned before = metrics->scrapes;
    pthread_mutex_lock(&metrics->scraping);
    if (metrics->scrapes == before) {
        free(metrics->text);
        metrics->text = rmqr_worker_metrics(metrics->worker, &metrics->error);
        metrics->scrapes++;
    }
    enum MHD_Result result =
        metrics->text ? respond(connection, MHD_HTTP_OK, metrics->text)
                      : respond(connection, MHD_HTTP_INTERNAL_SERVER_ERROR, metrics->error.text);
    pthread_mutex_unlock(&metrics->scraping);
    return result;
}

/* A restart helps only a stalled worker, so nothing else fails /healthz. */
static enum MHD_Result answer_probe(const run_metrics *metrics, struct MHD_Connection *connection,
                                    bool readiness) {
    char *text = NULL;
    size_t length = 0;
    FILE *lines = cli_must(open_memstream(&text, &length));
    bool passes = true;
    for (size_t i = 0; metrics->args->operands[i]; i++) {
        rmqr_state state = run_queue_state(&metrics->queues[i], metrics->worker);
        if (readiness ? state != RMQR_STATE_CONSUMING : state == RMQR_STATE_STALLED)
            passes = false;
        cli_print_safe(lines, amqp_cstring_bytes(metrics->queues[i].name));
        fprintf(lines, ": %s\n", rmqr_state_name(state));
    }
    fclose(lines);
    enum MHD_Result result =
        respond(connection, passes ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE, cli_must(text));
    free(text);
    return result;
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **request) {
    (void)version;
    (void)upload;
    (void)upload_size;
    (void)request;
    bool scrape = strcmp(path, "/metrics") == 0;
    bool readiness = strcmp(path, "/readyz") == 0;
    if (!scrape && !readiness && strcmp(path, "/healthz") != 0)
        return respond(connection, MHD_HTTP_NOT_FOUND, "Ask for /metrics, /healthz or /readyz\n");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET\n");
    return scrape ? answer_scrape(context, connection)
                  : answer_probe(context, connection, readiness);
}

static void forget_client(run_metrics *metrics, int client) {
    size_t kept = 0;
    for (size_t i = 0; i < metrics->client_count; i++)
        if (metrics->clients[i] != client)
            metrics->clients[kept++] = metrics->clients[i];
    metrics->client_count = kept;
}

/* The oldest client makes way for a new one, so that slow ones cannot shut out a probe. */
static void admit_client(run_metrics *metrics, int client) {
    if (metrics->client_count == RUN_MAX_CLIENTS) {
        shutdown(metrics->clients[0], SHUT_RDWR);
        forget_client(metrics, metrics->clients[0]);
    }
    metrics->clients[metrics->client_count++] = client;
}

/* The server tells of a client's end before it closes the socket. */
static void track_client(void *context, struct MHD_Connection *connection, void **client_context,
                         enum MHD_ConnectionNotificationCode change) {
    (void)client_context;
    run_metrics *metrics = context;
    int client = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    pthread_mutex_lock(&metrics->admitting);
    if (change == MHD_CONNECTION_NOTIFY_STARTED)
        admit_client(metrics, client);
    else
        forget_client(metrics, client);
    pthread_mutex_unlock(&metrics->admitting);
}

int run_metrics_serve(run_metrics *metrics, const rmqr_worker *worker, const run_queue *queues) {
    if (metrics->listener < 0)
        return CLI_OK;
    metrics->worker = worker;
    metrics->queues = queues;
    /* A thread for each client, so that a slow scrape keeps no probe waiting. */
    metrics->server = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL, NULL,
        answer, metrics, MHD_OPTION_LISTEN_SOCKET, metrics->listener, MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)MAX_CONNECTIONS, MHD_OPTION_NOTIFY_CONNECTION, track_client, metrics,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_TIMEOUT_S, MHD_OPTION_THREAD_STACK_SIZE,
        STACK_SIZE, MHD_OPTION_END);
    /* The address as bound tells a user who asked for port 0 what they got. */
    if (metrics->server)
        run_log(metrics->args, "metrics", "serving http://%s/metrics",
                cli_format_address(metrics->listener, false).text);
    metrics->listener = -1;
    return metrics->server ? CLI_OK : cli_fail("cannot start the metrics server");
}

void run_metrics_close(run_metrics *metrics) {
    if (metrics->server)
        MHD_stop_daemon(metrics->server);
    if (metrics->listener >= 0)
        close(metrics->listener);
    free(metrics->text);
}
