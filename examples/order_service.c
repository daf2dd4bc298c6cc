/*
 * Stores JSON orders, {"id": "A-1", "customer": "ada", "cents": 1250}, in SQLite on four threads,
 * and serves Prometheus metrics on loopback. order_service.service runs it under systemd.
 *
 *     cc order_service.c $(pkg-config --cflags --libs rmqretry jansson sqlite3 libmicrohttpd)
 *     RMQRETRY_URL=amqp://localhost ./a.out QUEUE DATABASE METRICS_PORT
 */
#include <arpa/inet.h>
#include <err.h>
#include <jansson.h>
#include <microhttpd.h>
#include <rmqretry.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BAD_ORDER = 1, DATABASE_TROUBLE = 2 };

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

/* Each call has its own database connection, so the threads share nothing. */
static int store(rmqr_message *message, const char *path, const char *id, const char *customer,
                 json_int_t cents) {
    sqlite3 *db = NULL;
    sqlite3_stmt *statement = NULL;
    int code = 0;
    if (!open_database(path, 0, &db) ||
        sqlite3_prepare_v2(db, insert, -1, &statement, NULL) != SQLITE_OK ||
        sqlite3_bind_text(statement, 1, id, -1, SQLITE_STATIC) != SQLITE_OK ||
        sqlite3_bind_text(statement, 2, customer, -1, SQLITE_STATIC) != SQLITE_OK ||
        sqlite3_bind_int64(statement, 3, cents) != SQLITE_OK ||
        sqlite3_step(statement) != SQLITE_DONE)
        code = rmqr_fail(message, DATABASE_TROUBLE, "order %s: %s", id, sqlite3_errmsg(db));
    else if (sqlite3_changes(db) == 0)
        code = rmqr_fail(message, BAD_ORDER, "order %s is already stored with other details", id);
    sqlite3_finalize(statement);
    sqlite3_close(db);
    return code;
}

static int handle(rmqr_message *message, void *database_path) {
    amqp_bytes_t body = rmqr_message_body(message);
    const char *id, *customer;
    json_int_t cents;
    json_error_t problem;
    int code;
    json_t *order =
        json_loadb(body.len ? body.bytes : "", body.len, JSON_REJECT_DUPLICATES, &problem);
    if (!order || json_unpack_ex(order, &problem, 0, "{s:s, s:s, s:I}", "id", &id, "customer",
                                 &customer, "cents", &cents) != 0)
        code = rmqr_fail(message, BAD_ORDER, "malformed order: %s", problem.text);
    else if (!*id || !*customer || cents <= 0)
        code = rmqr_fail(message, BAD_ORDER, "an order needs an id, a customer and cents above 0");
    else
        code = store(message, database_path, id, customer, cents);
    json_decref(order);
    return code;
}

/* A locked database or a full disk may pass. A bad order stays bad. */
static rmqr_verdict classify(rmqr_message *message, int code, void *context) {
    (void)message, (void)context;
    return code == BAD_ORDER ? RMQR_POISON : RMQR_TRANSIENT;
}

static void log_event(const rmqr_event *event, void *log) {
    fprintf(log, "%s: %s\n", event->name, event->text);
}

static enum MHD_Result serve_metrics(void *context, struct MHD_Connection *client, const char *path,
                                     const char *method, const char *version, const char *upload,
                                     size_t *upload_size, void **request) {
    (void)context, (void)path, (void)method, (void)version, (void)upload, (void)upload_size;
    (void)request;
    const rmqr_engine *engine = rmqr_worker_engine(worker);
    char *text = rmqr_metrics(&engine, 1, NULL);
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
    /* It stays open, or SQLite would checkpoint each time that a handler closes its own. */
    sqlite3 *db = NULL;
    if (!open_database(argv[2], SQLITE_OPEN_CREATE, &db) ||
        sqlite3_exec(db, schema, NULL, NULL, NULL) != SQLITE_OK)
        errx(1, "%s: %s", argv[2], sqlite3_errmsg(db));

    rmqr_error error;
    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), argv[1]);
    rmqr_options_set_handler(options, handle, argv[2]);
    rmqr_options_set_classifier(options, classify, NULL);
    rmqr_options_set_event_callback(options, log_event, stderr);
    rmqr_options_set_threads(options, 4);
    worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    if (!worker)
        errx(1, "%s", error.text);
    struct MHD_Daemon *metrics = start_metrics(argv[3]);

    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    /* After a failure a handler may still be running, so exit without waiting for it. */
    if (rmqr_worker_run(worker, &error) != RMQR_OK)
        errx(1, "%s", error.text);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);

    MHD_stop_daemon(metrics);
    rmqr_worker_free(worker);
    sqlite3_close(db);
    return 0;
}
