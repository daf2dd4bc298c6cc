/* What the releases stored, as tests/fixtures/capture recorded it, is taken over whole. */
#include "harness/desk.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ARGS = 24, MOST_BYTES = 2048 };

static const char order[] = "order \xff\x00 \xe2\x82\xac";
static const char fail_last[] =
    "echo \"run $RMQRETRY_ATTEMPT $RMQRETRY_ROUTING_KEY\"; echo last >&2; exit 1";

typedef struct {
    const char *path;
    test_desk *desk;
    json_t *lines;
    test_name failure_id; /* of its message, if that has one */
} fixture;

/* ---- Putting a fixture on the broker ---- */

static const char *text_at(const json_t *line, const char *key) {
    return json_string_value(json_object_get(line, key));
}

static amqp_bytes_t from_hex(const char *hex, unsigned char bytes[MOST_BYTES]) {
    const size_t size = strlen(hex) / 2;
    assert_in_range(size, 0, MOST_BYTES);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)strtoul((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
    return (amqp_bytes_t){size, bytes};
}

static void store_message(fixture *self, const json_t *line) {
    unsigned char encoded[MOST_BYTES];
    unsigned char body[MOST_BYTES];
    amqp_pool_t pool;
    init_amqp_pool(&pool, MOST_BYTES);
    void *decoded = NULL;
    assert_int_equal(amqp_decode_properties(AMQP_BASIC_CLASS, &pool,
                                            from_hex(text_at(line, "properties"), encoded),
                                            &decoded),
                     AMQP_STATUS_OK);
    const amqp_basic_properties_t *properties = decoded;
    if (table_find(properties->headers, "x-failure-id")) {
        const amqp_bytes_t id = table_bytes(properties->headers, "x-failure-id");
        self->failure_id = format_name("%.*s", (int)id.len, (const char *)id.bytes);
    }
    client_publish(self->desk->client, text_at(line, "exchange"), text_at(line, "routing_key"),
                   properties, from_hex(text_at(line, "body"), body));
    empty_amqp_pool(&pool);
}

/* Where the management API has the line's queue, exchange or binding. */
static test_name path_of(const fixture *self, const json_t *line) {
    const char *vhost = self->desk->vhost.text;
    if (text_at(line, "queue"))
        return format_name("queues/%s/%s", vhost, text_at(line, "queue"));
    if (text_at(line, "exchange"))
        return format_name("exchanges/%s/%s", vhost, text_at(line, "exchange"));
    return format_name("bindings/%s/e/%s/%s", vhost, text_at(line, "binding"), text_at(line, "to"));
}

static void declare(const fixture *self, const json_t *line) {
    char *definition = json_dumps(json_object_get(line, "is"), 0);
    const char *method = text_at(line, "binding") ? "POST" : "PUT";
    json_decref(api_call(method, path_of(self, line).text, definition));
    free(definition);
}

/* *state is the fixture's path. */
static int set_up(void **state) {
    fixture *self = must_alloc(sizeof *self);
    self->path = *state;
    self->desk = desk_new_in_vhost(NULL);
    *state = self;
    test_child *cat = child_spawn(ARGS("cat", self->path), NULL, NULL);
    command_finish(cat, 0);
    self->lines = parse_json_lines(child_stdout(cat));
    child_free(cat);
    for (size_t i = 1; i < json_array_size(self->lines); i++) {
        const json_t *line = json_array_get(self->lines, i);
        if (text_at(line, "message"))
            store_message(self, line);
        else
            declare(self, line);
    }
    return 0;
}

static int tear_down(void **state) {
    fixture *self = *state;
    desk_free(self->desk);
    json_decref(self->lines);
    free(self);
    return 0;
}

/* ---- Today's command, with the flags that the release had ---- */

typedef struct {
    const char *all[MOST_ARGS];
} arguments;

static arguments around_flags(const fixture *self, const char *const before[],
                              const char *const after[]) {
    const json_t *flags = json_object_get(json_array_get(self->lines, 0), "flags");
    arguments args = {{NULL}};
    size_t count = 0;
    while (*before)
        args.all[count++] = *before++;
    for (size_t i = 0; i < json_array_size(flags); i++)
        args.all[count++] = json_string_value(json_array_get(flags, i));
    while (*after)
        args.all[count++] = *after++;
    return args;
}

static const char *run(fixture *self, const char *const args[]) {
    return desk_run(self->desk, around_flags(self, args, ARGS(NULL)).all, 0);
}

static void start_worker(fixture *self, const char *script) {
    const arguments args =
        around_flags(self, ARGS("--url", self->desk->url.text), ARGS("--", "sh", "-c", script));
    desk_start_worker(self->desk, args.all);
}

/* Takes the next message, and checks that all that its producer sent is there. */
static received *take_order(fixture *self, const char *queue) {
    received *message = client_get(self->desk->client, queue, PATIENCE_MS);
    assert_int_equal(message->body.len, sizeof order - 1);
    assert_memory_equal(message->body.bytes, order, sizeof order - 1);
    assert_true(bytes_are(message->properties.message_id, "m-1"));
    assert_true(bytes_are(message->properties.correlation_id, "c-1"));
    assert_true(bytes_are(message->properties.content_type, "x/y"));
    assert_int_equal(message->properties.timestamp, 7);
    assert_string_equal(received_text(message, "tenant"), "acme");
    assert_int_equal(table_int(message->headers, "big"), INT64_C(1) << 40);
    assert_true(bytes_are(table_bytes(message->headers, "raw"), "\xfe"));
    const amqp_array_t path = table_find(message->headers, "path")->value.array;
    assert_int_equal(path.num_entries, 2);
    assert_true(table_bool(path.entries[1].value.table, "deep"));
    assert_string_equal(received_text(message, "x-original-exchange"), "amq.topic");
    assert_string_equal(received_text(message, "x-original-routing-key"), "orders.paid");
    if (*self->failure_id.text)
        assert_string_equal(received_text(message, "x-failure-id"), self->failure_id.text);
    return message;
}

/* Fails the stored retry until it is dead. `runs` is what the handler must have printed. */
static received *exhaust(fixture *self, const char *runs, int retry_count) {
    start_worker(self, fail_last);
    received *letter = take_order(self, "orders.dlq");
    desk_stop_worker(self->desk);
    assert_string_equal(child_stdout(self->desk->worker), runs);
    assert_int_equal(table_int(letter->headers, "x-retry-count"), retry_count);
    assert_string_equal(received_text(letter, "x-failure-class"), "exhausted");
    assert_string_equal(received_text(letter, "x-first-failure-reason"), "first");
    assert_string_equal(received_text(letter, "x-failure-reason"), "last");
    return letter;
}

/* ---- The tests ---- */

/* Apart from the sentinel, which release 1 lacks and a worker makes when it sees fit. */
static json_t *queues_now(const fixture *self) {
    const test_name path = format_name("queues/%s?columns=name,arguments", self->desk->vhost.text);
    json_t *list = api_call("GET", path.text, NULL);
    json_t *queues = json_object();
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *queue = json_array_get(list, i);
        json_object_set(queues, text_at(queue, "name"), json_object_get(queue, "arguments"));
    }
    json_object_del(queues, "orders.dlq.sentinel");
    json_decref(list);
    return queues;
}

static void its_queues_are_used_as_they_are(void **state) {
    fixture *self = *state;
    json_t *before = queues_now(self);
    run(self, ARGS("declare", "orders"));
    run(self, ARGS("status", "orders"));
    start_worker(self, "exit 65");
    client_send(self->desk->client, "orders", "bad", amqp_empty_table);
    received_free(client_get(self->desk->client, "orders.dlq", PATIENCE_MS));
    desk_stop_worker(self->desk);
    assert_lacks(child_stderr(self->desk->worker), "warning");
    json_t *after = queues_now(self);
    assert_true(json_equal(before, after));
    json_decref(before);
    json_decref(after);
}

static void a_retry_keeps_its_count_and_its_first_reason(void **state) {
    received_free(exhaust(*state, "run 2 orders.paid\nrun 3 orders.paid\n", 2));
}

static void a_waiting_retry_is_listed_and_sent_back(void **state) {
    fixture *self = *state;
    assert_contains(run(self, ARGS("waiting", "orders")), self->failure_id.text);
    run(self, ARGS("retry-now", "orders"));
    received_free(exhaust(self, "run 2 orders.paid\n", 1));
}

static void a_dead_letter_is_listed_and_replayed(void **state) {
    fixture *self = *state;
    const char *id = self->failure_id.text;
    const char *list = desk_run(self->desk, ARGS("list", "orders.dlq"), 0);
    assert_contains(list, id);
    assert_contains(list, "no customer");
    desk_run(self->desk, ARGS("replay", "orders.dlq", "--id", id, "--class", "poison"), 0);
    received *message = take_order(self, "orders");
    assert_int_equal(table_int(message->headers, "x-replay-count"), 1);
    received_free(message);
    desk_expect_depth(self->desk, "orders.dlq", 0);
}

static void its_export_is_imported(void **state) {
    fixture *self = *state;
    const int folder = (int)(strrchr(self->path, '/') - self->path);
    desk_run(self->desk, ARGS("import", format_name("%.*s/export.jsonl", folder, self->path).text),
             0);
    self->failure_id = (test_name){""}; /* an import gives a new one */
    received *message = take_order(self, "orders");
    assert_string_equal(received_text(message, "x-failure-reason"), "no customer");
    received_free(message);
}

static void a_crash_suspect_is_handled(void **state) {
    fixture *self = *state;
    start_worker(self, "echo \"run $RMQRETRY_ATTEMPT $RMQRETRY_ROUTING_KEY\"; exit 65");
    received_free(take_order(self, "orders.dlq"));
    desk_stop_worker(self->desk);
    assert_string_equal(child_stdout(self->desk->worker), "run 1 orders.paid\n");
    assert_int_equal(client_depth(self->desk->client, "orders.suspect"), 0);
    assert_int_equal(client_depth(self->desk->client, "orders"), 0);
}

static void the_counts_by_code_go_on(void **state) {
    received *letter = exhaust(*state, "run 2 orders.paid\nrun 3 orders.paid\n", 2);
    assert_string_equal(received_text(letter, "x-retry-counts-by-code"), "1=2");
    received_free(letter);
}

static void a_keyed_retry_returns_with_its_key(void **state) {
    fixture *self = *state;
    run(self, ARGS("retry-now", "orders"));
    received *message = take_order(self, "orders");
    assert_string_equal(message->routing_key, "orders.paid");
    assert_int_equal(table_int(message->headers, "x-retry-count"), 1);
    received_free(message);
}

static void a_retry_keeps_its_high_priority(void **state) {
    run(*state, ARGS("retry-now", "orders"));
    received *letter = exhaust(*state, "run 2 orders.paid\n", 1);
    assert_int_equal(letter->properties.priority, 9);
    received_free(letter);
}

/* clang-format off */
#define FROM(release, name, test)                                                                  \
    {release " " name ": " #test, test, set_up, tear_down,                                         \
     "tests/fixtures/" release "/" name ".jsonl"}
/* clang-format on */
#define FROM_EACH(name, test) FROM("release1", name, test), FROM("release2", name, test)

int main(void) {
    const struct CMUnitTest tests[] = {
        FROM_EACH("defaults", its_queues_are_used_as_they_are),
        FROM_EACH("quorum", its_queues_are_used_as_they_are),
        FROM_EACH("exchange", its_queues_are_used_as_they_are),
        FROM_EACH("retry-queue", its_queues_are_used_as_they_are),
        FROM_EACH("retry", a_retry_keeps_its_count_and_its_first_reason),
        FROM_EACH("long-retry", a_waiting_retry_is_listed_and_sent_back),
        FROM_EACH("dead-letter", a_dead_letter_is_listed_and_replayed),
        FROM_EACH("dead-letter", its_export_is_imported),
        FROM_EACH("suspect", a_crash_suspect_is_handled),
        FROM("release2", "counts", the_counts_by_code_go_on),
        FROM("release2", "keyed", a_keyed_retry_returns_with_its_key),
        FROM("release2", "keyed", a_waiting_retry_is_listed_and_sent_back),
        FROM("release2", "high", a_retry_keeps_its_high_priority),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
