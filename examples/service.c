/*
 * A shop on five queues and two connections. An order, {"id": "A-1", "cents": 1250}, is published
 * to the exchange "shop" as order.placed. It is then checked, charged, shipped and announced
 * through an HTTP API, and each step goes to an audit file in batches.
 *
 *     cc service.c $(pkg-config --cflags --libs rmqretry jansson libcurl)
 *     RMQRETRY_URL=amqp://localhost PAYMENTS_THREADS=16 ./a.out API_URL AUDIT_FILE
 */
#include <curl/curl.h>
#include <err.h>
#include <jansson.h>
#include <pthread.h>
#include <rmqretry.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- The business logic ---- */

enum { BAD_ORDER = 400, RATE_LIMITED = 429, UNAVAILABLE = 503 };

static const char *api_url;
static const char *audit_path;

static json_t *parse(const rmqr_message *message) {
    amqp_bytes_t body = rmqr_message_body(message);
    return json_loadb(body.len ? body.bytes : "", body.len, JSON_REJECT_DUPLICATES, NULL);
}

static int code_of(long http_status) {
    if (http_status == 429)
        return RATE_LIMITED;
    if (http_status == 422)
        return BAD_ORDER;
    return UNAVAILABLE;
}

/*
 * Any step can run twice. The API must answer a repeat of an order's id with success, so that the
 * step's follow-up is emitted again: the first may never have been sent.
 */
static int post(rmqr_message *message, const char *path) {
    char url[1024];
    long status = 0;
    amqp_bytes_t body = rmqr_message_body(message);
    snprintf(url, sizeof url, "%s/%s", api_url, path);
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)body.len);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.len ? body.bytes : "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)rmqr_message_time_left_ms(message) + 1000);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    if (result != CURLE_OK)
        return rmqr_fail(message, UNAVAILABLE, "%s: %s", path, curl_easy_strerror(result));
    if (status / 100 == 2)
        return 0;
    return rmqr_fail(message, code_of(status), "%s: HTTP %ld", path, status);
}

/* Each follow-up is sent only if its handler succeeds. */
static int check(rmqr_message *message, void *next_key) {
    const char *id = "";
    json_int_t cents = 0;
    json_t *order = parse(message);
    bool has_both = json_unpack(order, "{s:s, s:I}", "id", &id, "cents", &cents) == 0;
    bool valid = has_both && id[0] != '\0' && cents > 0;
    json_decref(order);
    if (!valid)
        return rmqr_fail(message, BAD_ORDER, "an order needs an id and cents above 0");
    rmqr_emit(message, "shop", next_key, NULL, rmqr_message_body(message));
    return 0;
}

static int charge(rmqr_message *message, void *next_key) {
    rmqr_emit(message, "shop", next_key, NULL, rmqr_message_body(message));
    return post(message, "charges");
}

static int ship(rmqr_message *message, void *next_key) {
    rmqr_emit(message, "shop", next_key, NULL, rmqr_message_body(message));
    return post(message, "shipments");
}

static int announce(rmqr_message *message, void *context) {
    (void)context;
    return post(message, "emails");
}

/* An order that is not JSON is recorded as null. */
static bool write_line(FILE *file, const rmqr_message *message) {
    amqp_bytes_t key = rmqr_message_routing_key(message);
    json_t *step = json_stringn(key.bytes, key.len);
    json_t *line = json_pack("{s:o?, s:o?}", "step", step, "order", parse(message));
    bool written = json_dumpf(line, file, 0) == 0 && fputc('\n', file) != EOF;
    json_decref(line);
    return written;
}

/* One fsync covers the whole batch. */
static bool append_to_audit(rmqr_message **batch, size_t count) {
    FILE *file = fopen(audit_path, "a");
    if (!file)
        return false;
    bool written = true;
    for (size_t i = 0; written && i < count; i++)
        written = write_line(file, batch[i]);
    bool stored = written && fflush(file) == 0 && fsync(fileno(file)) == 0;
    bool closed = fclose(file) == 0;
    return stored && closed;
}

static void audit(rmqr_message **batch, size_t count) {
    bool stored = append_to_audit(batch, count);
    for (size_t i = 0; i < count; i++) {
        int code = stored ? 0 : rmqr_fail(batch[i], UNAVAILABLE, "cannot audit it");
        rmqr_message_finish(batch[i], code);
    }
}

/* ---- Everything else ---- */

static rmqr_worker *worker;
static rmqr_error error;
static int kept[2]; /* a pipe of pointers to kept messages: what one read finds is a batch */

static void stop(int signal_number) {
    (void)signal_number;
    rmqr_worker_stop(worker);
}

static int keep(rmqr_message *message, void *context) {
    (void)context;
    rmqr_message_keep(message);
    if (write(kept[1], &message, sizeof(void *)) < 0)
        rmqr_message_finish(message, UNAVAILABLE);
    return 0;
}

static void *write_batches(void *unused) {
    rmqr_message *batch[256];
    ssize_t size;
    while ((size = read(kept[0], batch, sizeof batch)) != 0)
        if (size > 0)
            audit(batch, (size_t)size / sizeof(void *));
    return unused;
}

static void add(const char *queue, const char *variables, const char *key, rmqr_handler handler,
                char *next_key, int threads) {
    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), queue);
    rmqr_options_set_handler(options, handler, next_key);
    rmqr_options_set_threads(options, threads);
    rmqr_options_add_binding(options, "shop", "topic", key);
    rmqr_options_add_poison_code(options, BAD_ORDER);
    rmqr_options_add_rule(options, RATE_LIMITED, 20, (int64_t[]){1000, 8000, 60000}, 3);
    rmqr_options_set_handler_timeout_ms(options, 10000);
    rmqr_options_set_breaker_failures(options, 10);
    rmqr_options_set_event_callback(options, rmqr_log_json, stderr);
    rmqr_options_read_environment(options, variables);
    if (!worker) {
        worker = rmqr_worker_new(options, &error);
        if (!worker)
            errx(1, "%s", error.text);
    } else if (!rmqr_worker_add_queue(worker, options, &error)) {
        errx(1, "%s", error.text);
    }
    rmqr_options_free(options);
}

int main(int argc, char **argv) {
    if (argc != 3)
        errx(2, "usage: RMQRETRY_URL=amqp://HOST service API_URL AUDIT_FILE");
    api_url = argv[1];
    audit_path = argv[2];
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        errx(1, "cannot start libcurl");
    pthread_t writer;
    if (pipe(kept) != 0 || pthread_create(&writer, NULL, write_batches, NULL) != 0)
        errx(1, "cannot start the audit's thread");
    add("shop.orders", "ORDERS_", "order.placed", check, "order.accepted", 1);
    add("shop.payments", "PAYMENTS_", "order.accepted", charge, "order.paid", 8);
    add("shop.shipping", "SHIPPING_", "order.paid", ship, "order.shipped", 4);
    add("shop.emails", "EMAILS_", "order.shipped", announce, NULL, 2);
    add("shop.audit", "AUDIT_", "order.*", keep, NULL, 1);
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    if (rmqr_worker_run(worker, &error) != RMQR_OK)
        errx(1, "%s", error.text);
}
