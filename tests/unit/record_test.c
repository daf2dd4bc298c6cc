/* The properties of a copy: what is kept, moved, dropped and shed. */
#include "harness/arbitrary.h"
#include "harness/fields.h"
#include "message/record.h"
#include "support/test.h"

#include <stdlib.h>
#include <string.h>

enum { FRAME_MAX = 131072, FRAME_OVERHEAD = 20 };

static const rmqr_record retry = {.queue = "orders",
                                  .retry_count = 1,
                                  .delay_ms = 1500,
                                  .reason = "timeout",
                                  .code = 110,
                                  .new_id = "id-1",
                                  .failed_at_ms = 1709209800007,
                                  .failed_by = "host:1"};

static rmqr_record dead(rmqr_record record) {
    record.failure_class = RMQR_CLASS_EXHAUSTED;
    record.delay_ms = 0;
    return record;
}

static rmqr_content with_headers(amqp_table_t headers) {
    return (rmqr_content){.properties = {._flags = AMQP_BASIC_HEADERS_FLAG, .headers = headers},
                          .exchange = amqp_cstring_bytes("shop"),
                          .routing_key = amqp_cstring_bytes("order.eu")};
}

static amqp_table_t draft_whole(rmqr_draft *draft, const rmqr_content *content,
                                rmqr_record record) {
    assert_int_equal(rmqr_record_draft(draft, content, &record, FRAME_MAX), RMQR_DRAFT_WHOLE);
    return draft->properties.headers;
}

static void a_first_retry_has_exactly_the_documented_headers(void **state) {
    (void)state;
    rmqr_draft draft = {0};
    rmqr_content content = with_headers(amqp_empty_table);
    const amqp_table_t expected =
        TABLE(entry_int("x-retry-count", 1), entry_text("x-failure-reason", "timeout"),
              entry_int("x-failure-code", 110), entry_text("x-failure-id", "id-1"),
              entry_text("x-failed-at", "2024-02-29T12:30:00.007Z"),
              entry_text("x-first-failed-at", "2024-02-29T12:30:00.007Z"),
              entry_text("x-failed-by", "host:1"), entry_text("x-original-queue", "orders"),
              entry_text("x-original-exchange", "shop"),
              entry_text("x-original-routing-key", "order.eu"));
    assert_has_entries(draft_whole(&draft, &content, retry), expected);
    assert_int_equal(draft.properties.headers.num_entries, expected.num_entries);
    assert_true(bytes_are(draft.properties.expiration, "1500"));
    assert_int_equal(draft.properties.delivery_mode, AMQP_DELIVERY_PERSISTENT);
    rmqr_draft_release(&draft);
}

static void a_later_copy_keeps_the_start_of_the_story(void **state) {
    (void)state;
    rmqr_draft first = {0}, second = {0};
    rmqr_content content = with_headers(amqp_empty_table);
    rmqr_content returned = with_headers(draft_whole(&first, &content, retry));
    returned.routing_key = amqp_cstring_bytes("orders");
    rmqr_record later = dead(retry);
    later.reason = "refused";
    later.new_id = "id-2";
    later.failed_at_ms += 1000;
    assert_has_entries(draft_whole(&second, &returned, later),
                       TABLE(entry_text("x-failure-id", "id-1"),
                             entry_text("x-failure-class", "exhausted"),
                             entry_text("x-failure-reason", "refused"),
                             entry_text("x-first-failure-reason", "timeout"),
                             entry_text("x-failed-at", "2024-02-29T12:30:01.007Z"),
                             entry_text("x-first-failed-at", "2024-02-29T12:30:00.007Z"),
                             entry_text("x-original-routing-key", "order.eu")));
    assert_int_equal(second.properties.headers.num_entries,
                     first.properties.headers.num_entries + 2);
    rmqr_draft_release(&first);
    rmqr_draft_release(&second);
}

static void what_would_misfire_is_moved_or_dropped(void **state) {
    (void)state;
    rmqr_draft draft = {0};
    rmqr_content content = with_headers(
        TABLE(entry_int("x-death", 1), entry_int("x-first-death-queue", 1),
              entry_int("x-last-death-reason", 1), entry_int("x-delivery-count", 1),
              entry_int("x-acquired-count", 1), entry_int("BCC", 1), entry_int("CC", 1)));
    content.properties._flags |= AMQP_BASIC_EXPIRATION_FLAG | AMQP_BASIC_USER_ID_FLAG;
    content.properties.expiration = amqp_cstring_bytes("60");
    content.properties.user_id = amqp_cstring_bytes("ann");
    amqp_table_t headers = draft_whole(&draft, &content, dead(retry));
    for (int i = 0; i < content.properties.headers.num_entries; i++)
        assert_null(table_find(headers, content.properties.headers.entries[i].key.bytes));
    assert_has_entries(headers, TABLE(entry_int("x-original-cc", 1),
                                      entry_text("x-original-expiration", "60"),
                                      entry_text("x-original-user-id", "ann")));
    assert_int_equal(draft.properties._flags,
                     AMQP_BASIC_HEADERS_FLAG | AMQP_BASIC_DELIVERY_MODE_FLAG);
    rmqr_draft_release(&draft);
}

static amqp_table_t headers_of(const amqp_basic_properties_t *properties) {
    return properties->_flags & AMQP_BASIC_HEADERS_FLAG ? properties->headers : amqp_empty_table;
}

/* As the next consumer gets it: encoded, and decoded into the pool. */
static rmqr_content deliver(amqp_basic_properties_t properties, amqp_pool_t *pool) {
    amqp_bytes_t wire;
    void *decoded = NULL;
    amqp_pool_alloc_bytes(pool, encoded_size(&properties) + 1, &wire);
    wire.len = (size_t)amqp_encode_properties(AMQP_BASIC_CLASS, &properties, wire);
    assert_int_equal(amqp_decode_properties(AMQP_BASIC_CLASS, pool, wire, &decoded), 0);
    return (rmqr_content){.properties = *(amqp_basic_properties_t *)decoded};
}

static void any_headers_and_our_counts_survive_round_trips_without_growing(void **state) {
    (void)state;
    rmqr_draft draft = {0};
    amqp_pool_t pool;
    init_amqp_pool(&pool, 65536);
    for (int round = 0; round < 500; round++) {
        const rmqr_content original = {.properties = any_properties(&pool),
                                       .routing_key = amqp_cstring_bytes("order.eu")};
        rmqr_content content = original;
        size_t sizes[3];
        for (int trip = 0; trip < 3; trip++) {
            rmqr_record record = retry;
            record.retry_count = (int)any_between(0, INT32_MAX);
            draft_whole(&draft, &content, record);
            sizes[trip] = encoded_size(&draft.properties);
            content = deliver(draft.properties, &pool);
            content.properties._flags &=
                ~(amqp_flags_t)AMQP_BASIC_EXPIRATION_FLAG; /* as a lane does */
            rmqr_history history = rmqr_history_of(&content, amqp_cstring_bytes("orders"));
            assert_int_equal(history.retry_count, record.retry_count);
            assert_true(bytes_are(history.routing_key, "order.eu"));
            assert_int_equal(sizes[trip], sizes[0]);
        }
        assert_has_entries(content.properties.headers, headers_of(&original.properties));
        recycle_amqp_pool(&pool);
    }
    empty_amqp_pool(&pool);
    rmqr_draft_release(&draft);
}

static void any_copy_fits_its_frame_and_any_loss_is_recorded(void **state) {
    (void)state;
    int whole = 0, too_big = 0, oversize = 0;
    rmqr_draft draft = {0};
    amqp_pool_t pool;
    init_amqp_pool(&pool, 65536);
    char *longest = filler(RMQR_MAX_REASON);
    for (int round = 0; round < 5000; round++) {
        const rmqr_content content = {.properties = any_properties(&pool)};
        const bool is_dead = round % 2;
        rmqr_record record = is_dead ? dead(retry) : retry;
        record.reason = longest + any_between(0, RMQR_MAX_REASON);
        record.queue = longest + RMQR_MAX_REASON - any_between(1, 255);
        /* From the protocol's smallest frame, and mostly near the message's size. */
        int64_t near =
            (int64_t)encoded_size(&content.properties) + any_between(-1000, is_dead ? 600 : 5000);
        const size_t frame_max = near < 4096 ? 4096 : (size_t)near;

        if (rmqr_record_draft(&draft, &content, &record, frame_max) == RMQR_DRAFT_WHOLE) {
            const amqp_table_t headers = draft.properties.headers;
            assert_in_range(encoded_size(&draft.properties), 1,
                            frame_max - FRAME_OVERHEAD -
                                (is_dead ? RMQR_QUEUE_MARGIN : RMQR_LANE_MARGIN));
            assert_has_entries(headers, TABLE(entry_int("x-retry-count", 1),
                                              entry_text("x-original-queue", record.queue)));
            assert_int_equal(table_find(headers, "x-failure-class") != NULL, is_dead);
            if (record.failure_class == RMQR_CLASS_OVERSIZE) {
                assert_true(bytes_contain(table_bytes(headers, "x-omitted-headers"), "left out"));
                oversize++;
            } else {
                assert_has_entries(headers, headers_of(&content.properties));
                whole++;
            }
        } else {
            assert_false(is_dead);
            too_big++;
        }
        recycle_amqp_pool(&pool);
    }
    assert_in_range(whole, 50, 5000);
    assert_in_range(too_big, 50, 5000);
    assert_in_range(oversize, 50, 5000);
    free(longest);
    empty_amqp_pool(&pool);
    rmqr_draft_release(&draft);
}

static void an_oversize_letter_loses_its_largest_header_only(void **state) {
    (void)state;
    rmqr_draft draft = {0};
    char *huge = filler(FRAME_MAX), *large = filler(20000);
    rmqr_content content = with_headers(
        TABLE(entry_text("large", large), entry_text("huge", huge), entry_int("small", 1)));
    assert_has_entries(draft_whole(&draft, &content, dead(retry)),
                       TABLE(entry_text("large", large), entry_int("small", 1),
                             entry_text("x-failure-class", "oversize"),
                             entry_text("x-failure-reason", "timeout"),
                             entry_text("x-omitted-headers", "1 left out: huge (131082 bytes)")));
    free(huge);
    free(large);
    rmqr_draft_release(&draft);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_first_retry_has_exactly_the_documented_headers),
        cmocka_unit_test(a_later_copy_keeps_the_start_of_the_story),
        cmocka_unit_test(what_would_misfire_is_moved_or_dropped),
        cmocka_unit_test(any_headers_and_our_counts_survive_round_trips_without_growing),
        cmocka_unit_test(any_copy_fits_its_frame_and_any_loss_is_recorded),
        cmocka_unit_test(an_oversize_letter_loses_its_largest_header_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
