#include "harness/dlq_rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

static test_name text_of(amqp_bytes_t bytes) {
    return format_name("%.*s", (int)(bytes.len > 255 ? 255 : bytes.len),
                       bytes.len ? (const char *)bytes.bytes : "");
}

static test_name copy_of(const char *text) { return text_of(amqp_cstring_bytes(text)); }

static int number_in(amqp_bytes_t body) { return (int)strtol(text_of(body).text, NULL, 10); }

static void tick(const rmqr_scan_totals *totals, void *context) {
    dlq_rig *rig = context;
    assert_true(totals->done <= totals->depth);
    rig->ticks++;
}

static void record(const rmqr_letter *letter, void *context) {
    dlq_rig *rig = context;
    int number = number_in(letter->body);
    if (rig->count < DLQ_MOST_REPORTS)
        rig->numbers[rig->count] = number;
    if (rig->count < DLQ_DETAILED)
        rig->reports[rig->count] = (dlq_report){.number = number,
                                                .outcome = letter->outcome,
                                                .id = copy_of(letter->id),
                                                .queue = copy_of(letter->queue),
                                                .failure_class = copy_of(letter->failure_class),
                                                .reason = copy_of(letter->reason),
                                                .exchange = text_of(letter->exchange),
                                                .routing_key = text_of(letter->routing_key),
                                                .target = copy_of(letter->target),
                                                .why = copy_of(letter->why),
                                                .code = letter->code,
                                                .retry_count = letter->retry_count,
                                                .replay_count = letter->replay_count,
                                                .failed_at_ms = letter->failed_at_ms};
    rig->count++;
    if (rig->on_letter)
        rig->on_letter(rig, letter);
}

void dlq_remake(dlq_rig *rig, queue_type type, amqp_table_t arguments) {
    client_delete(rig->client, rig->dlq);
    client_declare(rig->client, rig->dlq, type, arguments);
}

rmqr_scan *dlq_scan(dlq_rig *rig) {
    rmqr_scan_free(rig->scan);
    rig->scan = rmqr_scan_new(rig->scene->options);
    rmqr_scan_set_callback(rig->scan, record, rig);
    rmqr_scan_set_progress_callback(rig->scan, tick, rig);
    rig->count = rig->ticks = 0;
    rig->on_letter = NULL;
    return rig->scan;
}

void dlq_fill(dlq_rig *rig, const char *queue, int first, int count, size_t size) {
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_HEADERS_FLAG,
                                          .headers = TABLE(entry_text("x-original-queue", queue))};
    int64_t depth = client_depth(rig->client, rig->dlq);
    amqp_connection_state_t connection = plain_connect(NULL);
    char *body = must_alloc(size + 16);
    for (int number = first; number < first + count; number++) {
        int length = snprintf(body, size + 16, "%-*d", (int)size, number);
        assert_int_equal(amqp_basic_publish(connection, CLIENT_CHANNEL, amqp_empty_bytes,
                                            amqp_cstring_bytes(rig->dlq), false, false, &properties,
                                            (amqp_bytes_t){(size_t)length, body}),
                         AMQP_STATUS_OK);
    }
    free(body);
    WAIT_UNTIL(client_depth(rig->client, rig->dlq) == depth + count, 4 * PATIENCE_MS);
    plain_close(connection);
}

void dlq_check(dlq_rig *rig, rmqr_status status, uint64_t done, uint64_t skipped, uint64_t stuck) {
    if (status)
        fail_test("the run failed with status %d: %s", status, rig->error.text);
    const rmqr_scan_totals *totals = rmqr_scan_get_totals(rig->scan);
    assert_int_equal(totals->done, done);
    assert_int_equal(totals->skipped, skipped);
    assert_int_equal(totals->stuck, stuck);
    assert_int_equal(totals->vanished, 0);
    assert_int_equal(rig->count, done + skipped + stuck);
}

void dlq_check_refused(dlq_rig *rig, rmqr_status status, rmqr_status expected, const char *word) {
    if (status != expected || !strstr(rig->error.text, word))
        fail_test("expected status %d and '%s', not %d and: %s", expected, word, status,
                  status ? rig->error.text : "");
}

void dlq_check_order(dlq_rig *rig, int first, int step, int count) {
    rmqr_scan_set_force(dlq_scan(rig), true);
    dlq_check(rig, rmqr_scan_look(rig->scan, &rig->error), (uint64_t)count, 0, 0);
    for (int i = 0; i < count; i++)
        if (rig->numbers[i] != first + i * step)
            fail_test("letter %d is %d, not %d", i, rig->numbers[i], first + i * step);
    assert_int_equal(client_depth(rig->client, rig->dlq), count);
}

int dlq_drain(dlq_rig *rig, const char *queue, int *times, int size) {
    int count = (int)client_depth(rig->client, queue);
    amqp_connection_state_t connection = plain_connect(NULL);
    amqp_basic_qos(connection, CLIENT_CHANNEL, 0, UINT16_MAX, false);
    amqp_basic_consume(connection, CLIENT_CHANNEL, amqp_cstring_bytes(queue), amqp_empty_bytes,
                       false, true, false, amqp_empty_table);
    for (int i = 0; i < count; i++) {
        amqp_envelope_t envelope;
        struct timeval patience = {PATIENCE_MS / 1000, 0};
        check_reply(amqp_consume_message(connection, &envelope, &patience, 0), "take a message");
        int number = number_in(envelope.message.body);
        amqp_destroy_envelope(&envelope);
        assert_in_range(number, 0, size - 1);
        times[number]++;
    }
    plain_close(connection);
    return count;
}

int dlq_setup(void **state) {
    dlq_rig *rig = must_alloc(sizeof *rig);
    rig->type = *(queue_type *)*state;
    rig->scene = scene_new(WAY_WORKER);
    rig->client = rig->scene->client;
    rig->queue = rig->scene->queue.text;
    rig->dlq = rig->scene->dlq.text;
    scene_fixed_delay(rig->scene, 2, 10);
    rmqr_options_set_crash_quarantine(rig->scene->options, false);
    amqp_table_t ours =
        TABLE(entry_text("x-overflow", "reject-publish"), entry_int("x-delivery-limit", INT32_MAX));
    client_declare(rig->client, rig->dlq, rig->type,
                   rig->type == QUEUE_QUORUM ? ours : amqp_empty_table);
    dlq_scan(rig);
    *state = rig;
    return 0;
}

int dlq_teardown(void **state) {
    dlq_rig *rig = *state;
    rmqr_scan_free(rig->scan);
    scene_free(rig->scene);
    free(rig);
    return 0;
}
