/* Around a trial: fresh queues before it, and afterwards the proof that it did all of its work. */
#include "bench/trial.h"

#include "support/broker.h"
#include "support/wait.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define TRIAL_LIMIT_MS 600000

static void fill(test_client *client, const char *queue, const char *origin, const trial_plan *plan,
                 int count) {
    size_t size = plan->body_size ? plan->body_size : BODY_SIZE;
    amqp_bytes_t body = {size, memset(must_alloc(size), 'x', size)};
    amqp_connection_state_t connection = plain_connect(NULL);
    unsigned seed = 1;
    for (int i = 0; i < count; i++) {
        const bool passed_over = plan->fail_every > 1 && i % plan->fail_every != 0;
        failure_storage storage;
        amqp_basic_properties_t properties = failure_properties(&storage, origin, (uint64_t)i);
        storage.entries[properties.headers.num_entries++] =
            entry_text("x-failure-class", passed_over ? "exhausted" : "poison");
        properties._flags = AMQP_BASIC_DELIVERY_MODE_FLAG;
        if (plan->dead_letters)
            properties._flags |= AMQP_BASIC_HEADERS_FLAG;
        test_name key;
        if (plan->keys) {
            key = format_name("account-%d", rand_r(&seed) % plan->keys);
            properties._flags |= AMQP_BASIC_CORRELATION_ID_FLAG;
            properties.correlation_id = amqp_cstring_bytes(key.text);
        }
        if (amqp_basic_publish(connection, CLIENT_CHANNEL, amqp_empty_bytes,
                               amqp_cstring_bytes(queue), false, false, &properties, body))
            fail_test("cannot fill %s", queue);
    }
    WAIT_UNTIL(client_depth(client, queue) == count, TRIAL_LIMIT_MS);
    plain_close(connection);
    free(body.bytes);
}

static void take_all_and_give_them_back(test_client *client, const char *queue, int count) {
    amqp_connection_state_t connection = plain_connect(NULL);
    if (!amqp_basic_consume(connection, CLIENT_CHANNEL, amqp_cstring_bytes(queue), amqp_empty_bytes,
                            false, false, false, amqp_empty_table))
        fail_test("cannot consume from %s", queue);
    for (int i = 0; i < count; i++) {
        amqp_envelope_t envelope;
        consumer_take(connection, &envelope);
        amqp_destroy_envelope(&envelope);
    }
    plain_close(connection);
    WAIT_UNTIL(client_depth(client, queue) == count, TRIAL_LIMIT_MS);
}

static double children_cpu_seconds(void) {
    struct rusage used;
    getrusage(RUSAGE_CHILDREN, &used);
    return (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
           (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
}

/* A trial reports its own figures. A command is timed from outside, start-up and all. */
static trial_result run(const char *const argv[], const trial_plan *plan, bool command) {
    const int count = plan->count;
    const int port = plan->round_trip_ms ? relay_start(plan->round_trip_ms) : broker_node_port(1);
    test_name url = format_name("RMQRETRY_URL=%s", broker_url_via(port).text);
    double seconds = -(double)now_ms() / 1e3;
    double cpu_seconds = -children_cpu_seconds();
    double resident_kib = 0;
    test_child *child = child_spawn(argv, ARGS(url.text), NULL);
    if (child_wait(child, TRIAL_LIMIT_MS) != 0)
        fail_test("%s %s failed: %s", argv[1], argv[2], child_stderr(child));
    seconds += (double)now_ms() / 1e3;
    cpu_seconds += children_cpu_seconds();
    if (!command) {
        char *rest = NULL;
        seconds = strtod(child_stdout(child), &rest);
        cpu_seconds = strtod(rest, &rest);
        resident_kib = strtod(rest, NULL);
    }
    child_free(child);
    return (trial_result){count / seconds, cpu_seconds * 1e6 / count, resident_kib * 1024 / 1e6,
                          count};
}

/* Every consumer copies to a queue like the library's own. Replays and follow-ups go there too. */
static void prepare(test_client *client, const char *queue, queue_type type, const trial_plan *plan,
                    int count) {
    test_name lane = format_name("%s" LANE_SUFFIX, queue);
    amqp_table_entry_t entries[2];
    amqp_table_t arguments = {0, entries};
    if (type == QUEUE_QUORUM)
        entries[arguments.num_entries++] = entry_int("x-delivery-limit", INT32_MAX);
    if (strncmp(plan->consumer, "ordered", strlen("ordered")) == 0)
        entries[arguments.num_entries++] = entry_bool("x-single-active-consumer", true);
    client_declare(client, queue, type, arguments);
    client_declare(client, lane.text, QUEUE_QUORUM,
                   TABLE(entry_int("x-message-ttl", LANE_TTL_MS),
                         entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", queue),
                         entry_text("x-dead-letter-strategy", "at-least-once"),
                         entry_text("x-overflow", "reject-publish")));
    fill(client, queue, lane.text, plan, count);
    if (plan->redelivered)
        take_all_and_give_them_back(client, queue, count);
}

static void check_and_delete(test_client *client, const char *queue, int left, int copies) {
    WAIT_UNTIL(client_depth(client, format_name("%s" LANE_SUFFIX, queue).text) == copies,
               PATIENCE_MS);
    WAIT_UNTIL(client_depth(client, queue) == left, PATIENCE_MS);
    static const char *const suffixes[] = {LANE_SUFFIX,     ".retry.1000", ".dlq",
                                           ".dlq.sentinel", ".suspect",    ""};
    for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; i++)
        client_delete(client, format_name("%s%s", queue, suffixes[i]).text);
}

trial_result stage_trial(test_client *client, const trial_plan *plan, queue_type type) {
    const int queues = plan->queues ? plan->queues : 1;
    const int each = plan->count / queues;
    test_name queue = unique_name("bench");
    test_name numbers[] = {format_name("%d", plan->count), format_name("%d", plan->fail_every),
                           format_name("%d", plan->prefetch), format_name("%d", queues)};
    const char *const *argv =
        ARGS("/proc/self/exe", "trial", plan->consumer, queue.text, numbers[0].text,
             numbers[1].text, numbers[2].text, numbers[3].text);
    if (strcmp(plan->consumer, "bare-sleepers") == 0)
        return run(argv, plan, false);

    bool produces = strncmp(plan->consumer, "produce", strlen("produce")) == 0;
    for (int i = 0; i < queues; i++)
        prepare(client, trial_queue(queue.text, i).text, type, plan, produces ? 0 : each);
    bool looks = strcmp(plan->consumer, "summary") == 0;
    bool replays = strcmp(plan->consumer, "replay") == 0;
    /* A filter, if only some are to be replayed. A NULL ends the arguments. */
    const char *filter = replays && plan->fail_every > 1 ? "--class=poison" : NULL;
    const char *const *command =
        ARGS(must_getenv("RMQRETRY_CLI"), plan->consumer, queue.text, filter);
    trial_result result = run(looks || replays ? command : argv, plan, looks || replays);
    const int copies = plan->fail_every ? each / plan->fail_every : 0;
    const int left = looks || replays || produces ? each - copies : 0;
    for (int i = 0; i < queues; i++)
        check_and_delete(client, trial_queue(queue.text, i).text, left, copies);
    return result;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void sort_numbers(double *numbers, size_t count) {
    qsort(numbers, count, sizeof *numbers, ascending);
}
