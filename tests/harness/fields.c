#include "harness/fields.h"

#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ENCODED = 512 * 1024 };

/* Valid until the slot is used again. */
static amqp_bytes_t encode(const amqp_basic_properties_t *properties, int slot) {
    static char buffers[2][MOST_ENCODED];
    amqp_basic_properties_t copy = *properties;
    int size = amqp_encode_properties(AMQP_BASIC_CLASS, &copy,
                                      (amqp_bytes_t){MOST_ENCODED, buffers[slot]});
    if (size < 0)
        fail_test("cannot encode properties: %s", amqp_error_string2(size));
    return (amqp_bytes_t){(size_t)size, buffers[slot]};
}

size_t encoded_size(const amqp_basic_properties_t *properties) { return encode(properties, 0).len; }

static amqp_bytes_t encode_entry(amqp_table_entry_t entry, int slot) {
    return encode(
        &(amqp_basic_properties_t){._flags = AMQP_BASIC_HEADERS_FLAG, .headers = {1, &entry}},
        slot);
}

static bool has_entry(amqp_table_t table, amqp_table_entry_t entry) {
    amqp_bytes_t wanted = encode_entry(entry, 0);
    for (int i = 0; i < table.num_entries; i++) {
        amqp_bytes_t found = encode_entry(table.entries[i], 1);
        if (found.len == wanted.len && memcmp(found.bytes, wanted.bytes, wanted.len) == 0)
            return true;
    }
    return false;
}

void assert_has_entries(amqp_table_t actual, amqp_table_t expected) {
    for (int i = 0; i < expected.num_entries; i++) {
        amqp_table_entry_t entry = expected.entries[i];
        if (!has_entry(actual, entry))
            fail_test("header '%.*s' is missing or has changed", (int)entry.key.len,
                      (const char *)entry.key.bytes);
    }
}

char *filler(size_t size) { return memset(must_alloc(size + 1), 'x', size); }
