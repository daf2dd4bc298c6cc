/*
 * Stores JSON orders, {"id": "A-1", "customer": "ada", "cents": 1250}, in SQLite, many to a commit,
 * and serves Prometheus metrics on loopback. order_service.service runs it under systemd.
 *
 *     cc order_service.c $(pkg-config --cflags --libs rmqretry jansson sqlite3 libmicrohttpd)
 *     RMQRETRY_URL=amqp://localhost ./a.out QUEUE DATABASE METRICS_PORT
 */
#include <arpa/inet.h>
#include <err.h>
#include <jansson.h>
#include <microhttpd.h>
#include <pthread.h>
#include <rmqretry.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A bad order stays bad, so it is poison. A locked database or a full disk may pass. */
enum { BAD_ORDER = 1, DATABASE_TROUBLE = 2 };

enum { MOST_IN_A_GROUP = 1024 };

typedef struct {
    rmqr_message *message;
    json_t *json; /* owns the two texts */
    const char *id, *customer;
    json_int_t cents;
    bool clashes; /* with a stored order */
} order;

static const char schema[] = "PRAGMA journal_mode = WAL;"
                             "CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY NOT NULL,"
                             " customer TEXT NOT NULL, cents INTEGER NOT NULL)";

/*
 * A message can come twice, after a fault or a replay, so the order's own id is the key. A true
 * repeat matches its row and alters nothing; another order with the same id matches no row.
 */
static const char insert[] = "INSERT INTO orders VALUES (?1, ?2, ?3) ON CONFLICT (id)"
                             " DO UPDATE SET cents = ?3 WHERE customer = ?2 AND cents = ?3";

static rmqr_worker *worker;

/* A pipe of orders, from the handler to the writer. A write this small is never split. */
static int waiting[2];

static void stop(int signal_number) {
    (void)signal_number;
    rmqr_worker_stop(worker);
}

/* The ack follows the commit, so a commit must survive a power cut: hence FULL. */
static bool open_database(const char *path, int flags, sqlite3 **db) {
    return sqlite3_open_v2(path, db, SQLITE_OPEN_READWRITE | flags, NULL) == SQLITE_OK &&
           sqlite3_busy_timeout(*db, 1000) == SQLITE_OK &&
           sqlite3_exec(*db, "PRAGMA synchronous = FULL", NULL, NULL, NULL) == SQLITE_OK;
}

static bool insert_order(sqlite3 *db, sqlite3_stmt *statement, order *one) {
    bool done = sqlite3_bind_text(statement, 1, one->id, -1, SQLITE_STATIC) == SQLITE_OK &&
                sqlite3_bind_text(statement, 2, one->customer, -1, SQLITE_STATIC) == SQLITE_OK &&
                sqlite3_bind_int64(statement, 3, one->cents) == SQLITE_OK &&
                sqlite3_step(statement) == SQLITE_DONE;
    one->clashes = sqlite3_changes(db) == 0;
    return done && sqlite3_reset(statement) == SQLITE_OK;
}

/*
 * No order is finished, and so none is acked, before the commit. Opening the file for each group
 * shows if it has been deleted, and closing it rolls back a group that failed.
 */
static void store_group(const char *path, order *group, size_t count) {
    sqlite3 *db = NULL;
    sqlite3_stmt *statement = NULL;
    bool stored = open_database(path, 0, &db) &&
                  sqlite3_exec(db, "BEGIN IMMEDIATE", NULL, NULL, NULL) == SQLITE_OK &&
                  sqlite3_prepare_v2(db, insert, -1, &statement, NULL) == SQLITE_OK;
    for (size_t i = 0; stored && i < count; i++)
        stored = insert_order(db, statement, &group[i]);
    stored = stored && sqlite3_exec(db, "COMMIT", NULL, NULL, NULL) == SQLITE_OK;

    for (order *one = group; one < group + count; one++) {
        int code = 0;
        if (!stored)
            code = rmqr_fail(one->message, DATABASE_TROUBLE, "order %s: %s", one->id,
                             sqlite3_errmsg(db));
        else if (one->clashes)
            code = rmqr_fail(one->message, BAD_ORDER,
                             "order %s is already stored with other details", one->id);
        rmqr_message_finish(one->message, code);
        json_decref(one->json);
    }
    sqlite3_finalize(statement);
    sqlite3_close(db);
}

/* A group is whatever arrived during the last commit, so a lone order waits for nothing. */
static void *write_groups(void *database_path) {
    static order group[MOST_IN_A_GROUP];
    for (ssize_t size; (size = read(waiting[0], group, sizeof group)) != 0;)
        if (size > 0)
            store_group(database_path, group, (size_t)size / sizeof *group);
    return NULL;
}

static int handle(rmqr_message *message, void *context) {
    (void)context;
    amqp_bytes_t body = rmqr_message_body(message);
    json_error_t problem;
    order one = {.message = message};
    int code = 0;
    one.json = json_loadb(body.len ? body.bytes : "", body.len, JSON_REJECT_DUPLICATES, &problem);
    if (!one.json || json_unpack_ex(one.json, &problem, 0, "{s:s, s:s, s:I}", "id", &one.id,
                                    "customer", &one.customer, "cents", &one.cents) != 0)
        code = rmqr_fail(message, BAD_ORDER, "malformed order: %s", problem.text);
    else if (!*one.id || !*one.customer || one.cents <= 0)
        code = rmqr_fail(message, BAD_ORDER, "an order needs an id, a customer and cents above 0");
    if (code != 0) {
        json_decref(one.json);
        return code;
    }
    rmqr_message_keep(message);
    if (write(waiting[1], &one, sizeof one) < 0)
        err(1, "cannot pass an order to the writer");
    return 0;
}

static enum MHD_Result serve_metrics(void *context, struct MHD_Connection *client, const char *path,
                                     const char *method, const char *version, const char *upload,
                                     size_t *upload_size, void **request) {
    (void)context, (void)path, (void)method, (void)version, (void)upload, (void)upload_size;
    (void)request;
    char *text = rmqr_worker_metrics(worker, NULL);
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_COPY) : NULL;
    free(text);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    enum MHD_Result result = MHD_queue_response(client, MHD_HTTP_OK, response);
    MHD_destroy_response(response);
    return result;
}

static struct MHD_Daemon *start_metrics(const char *port_text) {
    char *end;
    long port = strtol(port_text, &end, 10);
    if (*end || port < 1 || port > UINT16_MAX)
        errx(2, "the metrics port must be a number from 1 to 65535");
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct MHD_Daemon *server = MHD_start_daemon(
        MHD_USE_AUTO_INTERNAL_THREAD, (uint16_t)port, NULL, NULL, serve_metrics, NULL,
        MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_CONNECTION_TIMEOUT, 10U, MHD_OPTION_END);
    if (!server)
        err(1, "cannot serve metrics on 127.0.0.1:%ld", port);
    return server;
}

int main(int argc, char **argv) {
    if (argc != 4)
        errx(2, "usage: RMQRETRY_URL=amqp://HOST order_service QUEUE DATABASE METRICS_PORT");
    /* It stays open, or SQLite would checkpoint each time that the writer closes its own. */
    sqlite3 *db = NULL;
    if (!open_database(argv[2], SQLITE_OPEN_CREATE, &db) ||
        sqlite3_exec(db, schema, NULL, NULL, NULL) != SQLITE_OK)
        errx(1, "%s: %s", argv[2], sqlite3_errmsg(db));

    pthread_t writer;
    if (pipe(waiting) != 0 || pthread_create(&writer, NULL, write_groups, argv[2]) != 0)
        errx(1, "cannot start the writer");

    rmqr_error error;
    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), argv[1]);
    rmqr_options_set_handler(options, handle, NULL);
    rmqr_options_add_poison_code(options, BAD_ORDER);
    rmqr_options_set_max_kept(options, MOST_IN_A_GROUP);
    /* Whole groups fail at once, so without this an outage would soon dead-letter the backlog. */
    rmqr_options_set_breaker_failures(options, 10);
    rmqr_options_set_event_callback(options, rmqr_log_text, stderr);
    worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    if (!worker)
        errx(1, "%s", error.text);
    struct MHD_Daemon *metrics = start_metrics(argv[3]);

    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    /* After a failure the writer may still be busy, so exit without waiting for it. */
    if (rmqr_worker_run(worker, &error) != RMQR_OK)
        errx(1, "%s", error.text);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);

    close(waiting[1]);
    pthread_join(writer, NULL);
    MHD_stop_daemon(metrics);
    rmqr_worker_free(worker);
    sqlite3_close(db);
    return 0;
}
