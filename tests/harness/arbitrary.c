#include "harness/arbitrary.h"

#include "base/random.h"
#include "support/fail.h"

static rmqr_random generator = {20240229};

int64_t any_between(int64_t least, int64_t most) {
    return least + (int64_t)(rmqr_random_next(&generator) % (uint64_t)(most - least + 1));
}

double any_fraction(void) { return rmqr_random_fraction(&generator); }

/* As often milliseconds as months. */
static int64_t any_delay_ms(void) { return any_between(1, (int64_t)1 << any_between(0, 34)); }

rmqr_policy any_policy(void) {
    rmqr_policy policy = {0};
    policy.retries = (int)any_between(1, 12);
    policy.delay_ms = any_delay_ms();
    policy.factor = 1 + any_fraction() * (any_between(0, 3) ? 3 : 999);
    policy.max_delay_ms = policy.delay_ms + any_delay_ms() - 1;
    policy.jitter = any_between(0, 3) ? any_fraction() : 0;
    policy.lanes_per_delay = (int)any_between(1, 5);
    policy.max_retry_after_ms = any_between(0, 1) ? any_delay_ms() : 0;
    policy.list_length = any_between(0, 3) ? 0 : (size_t)any_between(1, 8);
    for (size_t i = 0; i < policy.list_length; i++)
        policy.list_ms[i] = any_delay_ms();
    return policy;
}

static void *take(amqp_pool_t *pool, size_t size) {
    void *memory = amqp_pool_alloc(pool, size + 1);
    if (!memory)
        fail_test("out of memory");
    return memory;
}

amqp_bytes_t any_bytes(amqp_pool_t *pool, size_t longest) {
    size_t length = (size_t)any_between(0, (int64_t)longest);
    unsigned char *bytes = take(pool, length);
    for (size_t i = 0; i < length; i++)
        bytes[i] = (unsigned char)any_between(0, 255);
    return (amqp_bytes_t){length, bytes};
}

static amqp_table_t any_table(amqp_pool_t *pool, int depth);

static amqp_field_value_t any_value(amqp_pool_t *pool, int depth) {
    static const char kinds[] = "tbBsuIilLfdDSxTVAF"; /* the last two nest */
    amqp_field_value_t field = {(uint8_t)kinds[any_between(0, depth > 0 ? 17 : 15)], {.u64 = 0}};
    field.value.u64 = rmqr_random_next(&generator);
    if (field.kind == AMQP_FIELD_KIND_F32) {
        field.value.f32 = (float)any_fraction();
    } else if (field.kind == AMQP_FIELD_KIND_F64) {
        field.value.f64 = any_fraction();
    } else if (field.kind == AMQP_FIELD_KIND_UTF8 || field.kind == AMQP_FIELD_KIND_BYTES) {
        field.value.bytes = any_bytes(pool, any_between(0, 2) ? 300 : 6000);
    } else if (field.kind == AMQP_FIELD_KIND_TABLE) {
        field.value.table = any_table(pool, depth - 1);
    } else if (field.kind == AMQP_FIELD_KIND_ARRAY) {
        int count = (int)any_between(0, 4);
        amqp_field_value_t *items = take(pool, (size_t)count * sizeof *items);
        for (int i = 0; i < count; i++)
            items[i] = any_value(pool, depth - 1);
        field.value.array = (amqp_array_t){count, items};
    }
    return field;
}

static amqp_table_t any_table(amqp_pool_t *pool, int depth) {
    int count = (int)any_between(0, 10);
    amqp_table_entry_t *entries = take(pool, (size_t)count * sizeof *entries);
    for (int i = 0; i < count; i++) {
        entries[i].key = any_bytes(pool, any_between(0, 7) ? 20 : 255);
        entries[i].value = any_value(pool, depth);
    }
    return (amqp_table_t){count, entries};
}

amqp_basic_properties_t any_properties(amqp_pool_t *pool) {
    amqp_basic_properties_t made = {.delivery_mode = 1, .priority = 9, .timestamp = 1700000000};
    made._flags = (amqp_flags_t)any_between(0, 0xffff) & 0xfffcU;
    made.headers = any_table(pool, 3);
    amqp_bytes_t *texts[] = {&made.content_type, &made.content_encoding, &made.correlation_id,
                             &made.reply_to,     &made.expiration,       &made.message_id,
                             &made.type,         &made.user_id,          &made.app_id,
                             &made.cluster_id};
    for (size_t i = 0; i < 10; i++)
        *texts[i] = any_bytes(pool, 255);
    return made;
}
