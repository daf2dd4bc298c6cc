#include "harness/arbitrary.h"
#include "harness/fields.h"
#include "message/content.h"
#include "message/wire.h"
#include "support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TEXT(text) FIELD(UTF8, bytes, amqp_cstring_bytes(text))

static void any_properties_have_the_size_that_librabbitmq_encodes(void **state) {
    (void)state;
    amqp_pool_t pool;
    init_amqp_pool(&pool, 65536);
    for (int round = 0; round < 3000; round++) {
        amqp_basic_properties_t properties = any_properties(&pool);
        assert_int_equal(rmqr_properties_size(&properties), encoded_size(&properties));
        recycle_amqp_pool(&pool);
    }
    empty_amqp_pool(&pool);
}

static void any_clone_is_equal_and_owns_all_its_memory(void **state) {
    (void)state;
    enum { ROOM = 1 << 19 };
    static char before[ROOM], after[ROOM];
    for (int round = 0; round < 1000; round++) {
        amqp_pool_t pool;
        init_amqp_pool(&pool, 4096);
        char body[] = "body", exchange[] = "shop", key[] = "order.eu";
        rmqr_content source = {.properties = any_properties(&pool),
                               .body = amqp_cstring_bytes(body),
                               .exchange = amqp_cstring_bytes(exchange),
                               .routing_key = amqp_cstring_bytes(key)};
        int size = amqp_encode_properties(AMQP_BASIC_CLASS, &source.properties,
                                          (amqp_bytes_t){ROOM, before});
        rmqr_content *clone = rmqr_content_clone(&source);
        empty_amqp_pool(&pool);
        body[0] = exchange[0] = key[0] = '#';

        rmqr_content_release(rmqr_content_retain(clone));
        assert_int_equal(amqp_encode_properties(AMQP_BASIC_CLASS, &clone->properties,
                                                (amqp_bytes_t){ROOM, after}),
                         size);
        assert_memory_equal(before, after, (size_t)size);
        assert_true(bytes_are(clone->body, "body") && bytes_are(clone->exchange, "shop") &&
                    bytes_are(clone->routing_key, "order.eu"));
        rmqr_content_release(clone);
    }
}

static void what_would_close_the_connection_fits_no_frame(void **state) {
    (void)state;
    char *name = filler(256);
    amqp_field_value_t nan = FIELD(F32, f32, NAN);
    const amqp_table_entry_t entries[] = {
        entry_int(name, 1),
        entry_value("a", nan),
        entry_value("a", FIELD(F64, f64, -INFINITY)),
        entry_value("a", (amqp_field_value_t){.kind = 'U'}),
        entry_value("a", FIELD(ARRAY, array, {1, &nan})),
        entry_value("a", FIELD(TABLE, table, TABLE(entry_int(name, 1))))};
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
        assert_true(rmqr_entry_size(&entries[i]) >= RMQR_UNSENDABLE);
    amqp_table_entry_t longest = entry_int(name + 1, 1);
    assert_int_equal(rmqr_entry_size(&longest), 1 + 255 + 1 + 4);
    free(name);
}

static void a_whole_number_is_read_in_any_type(void **state) {
    (void)state;
    const amqp_field_value_t values[] = {FIELD(I8, i8, 12),
                                         FIELD(U16, u16, 12),
                                         FIELD(U64, u64, 12),
                                         FIELD(F32, f32, 12),
                                         FIELD(DECIMAL, decimal, {2, 1200}),
                                         TEXT("012"),
                                         FIELD(BYTES, bytes, {2, "123"})};
    int32_t number = 0;
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        number = 0;
        assert_true(rmqr_field_int(&values[i], &number));
        assert_int_equal(number, 12);
    }
    assert_true(rmqr_field_int(&TEXT("-2147483648"), &number));
    assert_int_equal(number, INT32_MIN);
}

static void anything_else_is_no_number(void **state) {
    (void)state;
    char *digits = memset(filler(400), '9', 400);
    const amqp_field_value_t values[] = {TEXT(""),
                                         TEXT("-"),
                                         TEXT("2x"),
                                         TEXT("2147483648"),
                                         TEXT(digits),
                                         FIELD(F64, f64, 2.5),
                                         FIELD(F64, f64, NAN),
                                         FIELD(U32, u32, UINT32_MAX),
                                         FIELD(I64, i64, INT64_MIN),
                                         FIELD(BOOLEAN, boolean, 1),
                                         FIELD(TIMESTAMP, u64, 2)};
    int32_t number = 7;
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        assert_false(rmqr_field_int(&values[i], &number));
    assert_false(rmqr_field_int(NULL, &number));
    assert_int_equal(number, 7);
    free(digits);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_properties_have_the_size_that_librabbitmq_encodes),
        cmocka_unit_test(any_clone_is_equal_and_owns_all_its_memory),
        cmocka_unit_test(what_would_close_the_connection_fits_no_frame),
        cmocka_unit_test(a_whole_number_is_read_in_any_type),
        cmocka_unit_test(anything_else_is_no_number),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
