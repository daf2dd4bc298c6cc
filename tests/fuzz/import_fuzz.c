/* Any file is read or refused with a line, and a record that is read survives a round trip. */
#include "cli/export/reader.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition) {
    if (!condition)
        abort();
}

static bool read_bytes(const void *data, size_t size, dlq_record_callback callback, void *context,
                       rmqr_error *error) {
    FILE *input = fmemopen((void *)data, size, "r");
    require(input != NULL);
    bool valid = dlq_read_records(input, DLQ_MAX_RECORD_MIB, callback, context, error);
    fclose(input);
    return valid;
}

static amqp_bytes_t on_the_wire(const dlq_record *record) {
    enum { ROOM = 1 << 18 };
    amqp_bytes_t wire = amqp_bytes_malloc(ROOM);
    int length = amqp_encode_properties(AMQP_BASIC_CLASS, (void *)&record->properties, wire);
    wire.len = length < 0 ? 0 : (size_t)length;
    return wire;
}

static bool same(amqp_bytes_t a, amqp_bytes_t b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.bytes, b.bytes, a.len) == 0);
}

static bool compare(const dlq_record *again, void *context, rmqr_error *error) {
    (void)error;
    const dlq_record *first = context;
    amqp_bytes_t a = on_the_wire(first);
    amqp_bytes_t b = on_the_wire(again);
    require(same(a, b) && same(first->body, again->body) && !strcmp(first->queue, again->queue));
    amqp_bytes_free(a);
    amqp_bytes_free(b);
    return true;
}

static bool round_trip(const dlq_record *record, void *context, rmqr_error *error) {
    (void)context;
    json_t *object = json_object();
    require(dlq_record_to_json(record, object));
    char *text = json_dumps(object, JSON_COMPACT);
    require(text && read_bytes(text, strlen(text), compare, (void *)record, error));
    free(text);
    json_decref(object);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    rmqr_error error;
    if (size > 0 && !read_bytes(data, size, round_trip, NULL, &error))
        require(strncmp(error.text, "line ", 5) == 0);
    return 0;
}
