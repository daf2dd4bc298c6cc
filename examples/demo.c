/*
 * `make demo`: an order worker meets good, flaky, malformed and always-failing orders, and then the
 * dead letters are inspected and replayed. It needs an empty broker at RMQRETRY_URL and the command
 * at RMQRETRY_CLI, and fails unless everything goes as it tells.
 */
#include <err.h>
#include <errno.h>
#include <rmqretry.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define QUEUE "orders"
#define DLQ "orders.dlq"

enum { RETRIES = 3, FLAKY_FAILURES = 2, PATIENCE_S = 60 };

typedef struct {
    const char *id;
    const char *body;
    int expected_attempts;
    const char *expected_fate; /* "charged", or the dead letter's class */
    int attempts;
    char fate[16];
} order;

static order orders[] = {
    {"order-1", "customer=ada bank=steady", 1, "charged", 0, ""},
    {"order-2", "customer=bob bank=flaky", FLAKY_FAILURES + 1, "charged", 0, ""},
    {"order-3", "bank=steady", 1, "poison", 0, ""},
    {"order-4", "customer=cyd bank=down", RETRIES + 1, "exhausted", 0, ""},
    {"order-5", "customer=dee bank=steady", 1, "charged", 0, ""},
    {"order-6", "customer=eve bank=down", RETRIES + 1, "exhausted", 0, ""},
};
enum { ORDERS = sizeof orders / sizeof *orders };

static rmqr_worker *worker;
static atomic_int unfinished;
static bool bank_is_back;
static double started_s;

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static bool contains(amqp_bytes_t bytes, const char *text) {
    return bytes.len > 0 && memmem(bytes.bytes, bytes.len, text, strlen(text));
}

static order *order_of(const rmqr_message *message) {
    const amqp_basic_properties_t *properties = rmqr_message_properties(message);
    if (properties->_flags & AMQP_BASIC_MESSAGE_ID_FLAG)
        for (order *each = orders; each < orders + ORDERS; each++)
            if (contains(properties->message_id, each->id))
                return each;
    errx(1, "the queue " QUEUE " holds a message that is not the demo's");
}

static void tell(const rmqr_message *message, const char *what) {
    const char *reason = rmqr_message_reason(message);
    printf("  %5.2f s  %s  attempt %d  ", now_s() - started_s, order_of(message)->id,
           rmqr_message_attempt(message));
    if (reason[0] == '\0')
        printf("%s\n", what);
    else
        printf("%-25s%s\n", what, reason);
}

static void finish(const rmqr_message *message, const char *fate) {
    order *finished = order_of(message);
    snprintf(finished->fate, sizeof finished->fate, "%s", fate);
    unfinished--;
    if (unfinished == 0)
        rmqr_worker_stop(worker);
}

static int charge(rmqr_message *message, void *context) {
    (void)context;
    amqp_bytes_t body = rmqr_message_body(message);
    order_of(message)->attempts++;
    if (!contains(body, "customer="))
        return rmqr_fail(message, EINVAL, "the order has no customer");
    if (contains(body, "bank=flaky") && rmqr_message_attempt(message) <= FLAKY_FAILURES)
        return rmqr_fail(message, ETIMEDOUT, "the bank timed out");
    if (contains(body, "bank=down") && !bank_is_back)
        return rmqr_fail(message, ECONNREFUSED, "the bank is down");
    tell(message, rmqr_message_is_replayed(message) ? "charged after a replay" : "charged");
    finish(message, "charged");
    return 0;
}

static rmqr_verdict classify(rmqr_message *message, int code, void *context) {
    (void)message;
    (void)context;
    return code == EINVAL ? RMQR_POISON : RMQR_TRANSIENT;
}

static void on_event(const rmqr_event *event, void *context) {
    (void)context;
    char what[64];
    if (event->type == RMQR_EVENT_RETRIED) {
        snprintf(what, sizeof what, "retry in %.2f s", (double)event->delay_ms / 1000);
        tell(event->message, what);
    } else if (event->type == RMQR_EVENT_DEAD_LETTERED) {
        snprintf(what, sizeof what, "to the DLQ as %s", event->failure_class);
        tell(event->message, what);
        finish(event->message, event->failure_class);
    } else if (event->type != RMQR_EVENT_CONSUMING) {
        warnx("%s", event->text);
    }
}

static void give_up(int signal_number) {
    (void)signal_number;
    rmqr_worker_stop(worker);
}

/* Runs a worker until `count` orders are charged or dead. */
static void work(const rmqr_options *options, int count) {
    rmqr_error error;
    worker = rmqr_worker_new(options, &error);
    if (!worker)
        errx(1, "%s", error.text);
    unfinished = count;
    started_s = now_s();
    signal(SIGALRM, give_up);
    alarm(PATIENCE_S);
    if (rmqr_worker_run(worker, &error) != RMQR_OK)
        errx(1, "%s", error.text);
    alarm(0);
    rmqr_worker_free(worker);
    for (order *each = orders; each < orders + ORDERS; each++)
        if (each->attempts != each->expected_attempts ||
            strcmp(each->fate, each->expected_fate) != 0)
            errx(1, "%s ended as \"%s\" after %d attempts, not as \"%s\" after %d", each->id,
                 each->fate, each->attempts, each->expected_fate, each->expected_attempts);
}

static void publish_orders(const rmqr_options *options) {
    rmqr_error error;
    rmqr_publisher *publisher = rmqr_publisher_new(options, &error);
    if (!publisher)
        errx(1, "%s", error.text);
    for (order *each = orders; each < orders + ORDERS; each++) {
        amqp_basic_properties_t properties = {._flags = AMQP_BASIC_MESSAGE_ID_FLAG,
                                              .message_id = amqp_cstring_bytes(each->id)};
        amqp_bytes_t body = amqp_cstring_bytes(each->body);
        if (rmqr_publish(publisher, "", QUEUE, &properties, body, 0, &error) != RMQR_OK)
            errx(1, "%s", error.text);
        printf("  %s  %s\n", each->id, each->body);
    }
    rmqr_publisher_close(publisher, -1);
}

/* Shows a command line, and runs it. */
static void run(const char *command, char *const *words) {
    printf("$");
    for (char *const *word = words; *word; word++)
        printf(" %s", *word);
    printf("\n");
    pid_t child;
    int status;
    if (posix_spawn(&child, command, NULL, NULL, words, environ) != 0)
        errx(1, "cannot start %s", command);
    if (waitpid(child, &status, 0) != child || status != 0)
        errx(1, "%s %s failed", command, words[1]);
}

static void expect_dead_letters(const rmqr_options *options, const char *failure_class,
                                uint64_t count) {
    rmqr_error error;
    rmqr_scan *scan = rmqr_scan_new(options);
    rmqr_scan_match_class(scan, failure_class);
    if (rmqr_scan_look(scan, &error) != RMQR_OK)
        errx(1, "%s", error.text);
    if (rmqr_scan_get_totals(scan)->done != count)
        errx(1, "the DLQ should hold %d %s letters", (int)count, failure_class);
    rmqr_scan_free(scan);
}

/* Returns how many orders were waiting for this. */
static int fix_the_bank(void) {
    int waiting = 0;
    bank_is_back = true;
    for (order *each = orders; each < orders + ORDERS; each++)
        if (strcmp(each->fate, "exhausted") == 0) {
            each->expected_attempts++;
            each->expected_fate = "charged";
            waiting++;
        }
    return waiting;
}

int main(void) {
    const char *url = getenv("RMQRETRY_URL");
    const char *command = getenv("RMQRETRY_CLI");
    if (!url || !command)
        errx(2, "RMQRETRY_URL and RMQRETRY_CLI must be set: run `make demo`");
    setvbuf(stdout, NULL, _IOLBF, 0);

    rmqr_error error;
    rmqr_options *options = rmqr_options_new(url, QUEUE);
    rmqr_options_set_handler(options, charge, NULL);
    rmqr_options_set_classifier(options, classify, NULL);
    rmqr_options_set_event_callback(options, on_event, NULL);
    rmqr_options_set_retries(options, RETRIES);
    rmqr_options_set_delay_ms(options, 500);
    if (rmqr_queues_declare(options, &error) != RMQR_OK)
        errx(1, "%s", error.text);

    printf("\n1. A producer sends %d orders to the queue \"" QUEUE "\".\n\n", ORDERS);
    publish_orders(options);

    printf("\n2. The worker allows %d retries, after 0.5, 1 and 2 s plus jitter.\n\n", RETRIES);
    work(options, ORDERS);

    printf("\n3. Three orders are in the dead-letter queue, each with its reason.\n\n");
    expect_dead_letters(options, "poison", 1);
    expect_dead_letters(options, "exhausted", 2);
    run(command, (char *[]){"rmqretry", "list", DLQ, NULL});
    printf("\n");
    run(command, (char *[]){"rmqretry", "summary", DLQ, NULL});

    printf("\n4. The bank is fixed, so we replay the orders that ran out of retries.\n\n");
    int waiting = fix_the_bank();
    run(command, (char *[]){"rmqretry", "replay", DLQ, "--class", "exhausted", NULL});
    printf("\n");
    work(options, waiting);

    printf("\n5. Five orders were charged, once each. The malformed one waits for a person.\n\n");
    expect_dead_letters(options, "poison", 1);
    expect_dead_letters(options, "exhausted", 0);
    run(command, (char *[]){"rmqretry", "list", DLQ, NULL});

    rmqr_options_free(options);
    return 0;
}
