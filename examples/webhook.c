/*
 * POSTs each message to one URL. 2xx is success, 429 waits as Retry-After says, any other 4xx is
 * poison, and the rest is retried. When the receiver is down, the breaker saves the retries.
 *
 *     cc webhook.c $(pkg-config --cflags --libs rmqretry libcurl)
 *     RMQRETRY_URL=amqp://localhost WEBHOOK_URL=http://localhost:8080/hook ./a.out QUEUE
 */
#include <curl/curl.h>
#include <err.h>
#include <rmqretry.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

/* The handler's other error codes are HTTP statuses. */
enum { NO_RESPONSE = 1 };
enum { TOO_MANY_REQUESTS = 429, MAX_RETRY_AFTER_S = 600 };

static rmqr_worker *worker;

static void stop(int signal_number) {
    (void)signal_number;
    rmqr_worker_stop(worker);
}

static size_t discard(char *data, size_t size, size_t count, void *context) {
    (void)data;
    (void)context;
    return size * count;
}

/*
 * A request can arrive twice, so the message id goes along for the receiver to drop repeats. It is
 * percent-encoded, since a line break in it would add headers.
 */
static bool append_idempotency_key(CURL *curl, struct curl_slist *headers,
                                   amqp_bytes_t message_id) {
    char *id = curl_easy_escape(curl, message_id.bytes, (int)message_id.len);
    if (!id)
        return false;
    char line[1024]; /* an id has at most 255 bytes */
    snprintf(line, sizeof line, "Idempotency-Key: %s", id);
    curl_free(id);
    return curl_slist_append(headers, line) != NULL;
}

/* NULL if memory runs out. */
static struct curl_slist *request_headers(CURL *curl, const amqp_basic_properties_t *properties) {
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    bool has_id =
        (properties->_flags & AMQP_BASIC_MESSAGE_ID_FLAG) && properties->message_id.len > 0;
    if (!headers || !has_id)
        return headers;
    if (append_idempotency_key(curl, headers, properties->message_id))
        return headers;
    curl_slist_free_all(headers);
    return NULL;
}

static int post(rmqr_message *message, CURL *curl, const char *url, struct curl_slist *headers) {
    amqp_bytes_t body = rmqr_message_body(message);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.len);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.len ? (const char *)body.bytes : "");
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, 10L); /* within the worker's stop timeout */
    CURLcode result = curl_easy_perform(curl);
    if (result != CURLE_OK)
        return rmqr_fail(message, NO_RESPONSE, "%s", curl_easy_strerror(result));

    long status = 0;
    curl_off_t wait_s = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &wait_s);
    if (status / 100 == 2)
        return 0;
    if (wait_s > MAX_RETRY_AFTER_S)
        wait_s = MAX_RETRY_AFTER_S;
    if (status == TOO_MANY_REQUESTS && wait_s > 0)
        rmqr_retry_after_ms(message, 1000 * wait_s);
    return rmqr_fail(message, (int)status, "the receiver answered HTTP %ld", status);
}

static int handle(rmqr_message *message, void *url) {
    CURL *curl = curl_easy_init();
    if (!curl)
        return rmqr_fail(message, NO_RESPONSE, "out of memory");
    int code;
    struct curl_slist *headers = request_headers(curl, rmqr_message_properties(message));
    if (headers)
        code = post(message, curl, url, headers);
    else
        code = rmqr_fail(message, NO_RESPONSE, "out of memory");
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    return code;
}

static rmqr_verdict classify(rmqr_message *message, int code, void *context) {
    (void)message;
    (void)context;
    if (code / 100 == 4 && code != TOO_MANY_REQUESTS)
        return RMQR_POISON;
    return RMQR_TRANSIENT;
}

int main(int argc, char **argv) {
    char *url = getenv("WEBHOOK_URL");
    if (argc != 2 || !url)
        errx(2, "usage: RMQRETRY_URL=amqp://HOST WEBHOOK_URL=https://HOST/PATH webhook QUEUE");
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        errx(1, "cannot start libcurl");

    rmqr_error error;
    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), argv[1]);
    rmqr_options_set_handler(options, handle, url);
    rmqr_options_set_classifier(options, classify, NULL);
    rmqr_options_set_event_callback(options, rmqr_log_text, stderr);
    rmqr_options_set_threads(options, 4);
    rmqr_options_set_max_retry_after_ms(options, 1000 * MAX_RETRY_AFTER_S);
    rmqr_options_set_breaker_failures(options, 10);
    worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    if (!worker)
        errx(1, "%s", error.text);

    signal(SIGPIPE, SIG_IGN); /* libcurl asks for this with CURLOPT_NOSIGNAL */
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    if (rmqr_worker_run(worker, &error) != RMQR_OK)
        errx(1, "%s", error.text);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);

    rmqr_worker_free(worker);
    curl_global_cleanup();
    return 0;
}
