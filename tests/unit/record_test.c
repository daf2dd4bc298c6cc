/* The properties of a copy: what is kept, moved, dropped and shed. */
#include "harness/arbitrary.h"
#include "harness/fields.h"
#include "message/record.h"
#include "message/wire.h"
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
            const size_t room = frame_max - FRAME_OVERHEAD;
            const size_t size = encoded_size(&draft.properties);
            if (record.failure_class == RMQR_CLASS_OVERSIZE) {
                assert_true(encoded_size(&content.properties) > room);
                assert_true(bytes_contain(table_bytes(headers, "x-omitted-headers"), "left out"));
                oversize++;
            } else {
                assert_has_entries(headers, headers_of(&content.properties));
                whole++;
            }
            /* Only the producer's own data may take the room for what the broker adds. */
            if (size > room - (is_dead ? RMQR_QUEUE_MARGIN : RMQR_LANE_MARGIN)) {
                assert_true(is_dead && size <= room + RMQR_FRAME_TOLERANCE);
                assert_null(table_find(headers, "x-failure-class"));
            }
            if (!is_dead || size + 400 < room) {
                assert_has_entries(headers, TABLE(entry_int("x-retry-count", 1),
                                                  entry_text("x-original-queue", record.queue)));
                assert_int_equal(table_find(headers, "x-failure-class") != NULL, is_dead);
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

static void the_history_is_bounded_and_keeps_the_latest_attempts(void **state) {
    (void)state;
    char *longest = filler(RMQR_MAX_REASON);
    longest[1] = '\t';
    longest[3] = '\n';
    const char *texts[] = {longest, ""};
    for (size_t text = 0; text < 2; text++) {
        rmqr_draft drafts[2] = {0};
        rmqr_content content = with_headers(amqp_empty_table);
        rmqr_record record = retry;
        record.reason = texts[text];
        record.failed_by = *record.reason ? longest : "h:1";
        record.code = *record.reason ? INT32_MIN : 1;
        const int first = *record.reason ? 2000000000 : 1;
        for (int i = 0; i < 99; i++) {
            record.attempt = first + i;
            content = with_headers(draft_whole(&drafts[i % 2], &content, record));
            assert_in_range(table_bytes(content.properties.headers, "x-failure-history").len, 1,
                            RMQR_STORY_SIZE);
        }
        rmqr_attempt attempts[100];
        const int count = (int)rmqr_history_read(&content.properties, attempts, 100);
        assert_in_range(count, 9, 64);
        for (int i = 0; i < count; i++)
            assert_int_equal(attempts[i].number, record.attempt - (count - 1 - i));
        assert_int_equal(attempts[0].code, record.code);
        assert_int_equal(strncmp(attempts[0].reason, "x x x", 5) == 0, text == 0);
        rmqr_draft_release(&drafts[0]);
        rmqr_draft_release(&drafts[1]);
    }
    free(longest);
}

static void a_history_that_is_nonsense_does_not_spoil_the_next_attempts(void **state) {
    (void)state;
    char *huge = filler(100000);
    const amqp_field_value_t histories[] = {
        FIELD(I32, i32, 7), rmqr_text_field(huge), rmqr_text_field("\n\n\t\t\t\t\t\t\n\xff\n"),
        rmqr_text_field("1\tunfinished"), rmqr_text_field("99999999999\t\t1\t\t\n")};
    rmqr_draft draft = {0};
    rmqr_record record = retry;
    record.attempt = 2;
    for (size_t i = 0; i < sizeof histories / sizeof *histories; i++) {
        rmqr_content content = with_headers(TABLE(entry_value("x-failure-history", histories[i])));
        rmqr_attempt attempts[2];
        assert_int_equal(rmqr_history_read(&content.properties, attempts, 2), 0);
        draft_whole(&draft, &content, record);
        assert_int_equal(rmqr_history_read(&draft.properties, attempts, 2), 1);
        assert_string_equal(attempts[0].reason, "timeout");
        assert_int_equal(attempts[0].failed_at_ms, retry.failed_at_ms);
    }
    free(huge);
    rmqr_draft_release(&draft);
}

static void the_history_is_the_first_to_be_shed(void **state) {
    (void)state;
    rmqr_draft draft = {0};
    rmqr_content content = with_headers(TABLE(entry_text("tenant", "acme")));
    rmqr_record record = dead(retry);
    record.attempt = 1;
    const int all = draft_whole(&draft, &content, record).num_entries;
    const size_t frame_max = encoded_size(&draft.properties) + FRAME_OVERHEAD + RMQR_QUEUE_MARGIN;
    assert_int_equal(rmqr_record_draft(&draft, &content, &record, frame_max - 1), RMQR_DRAFT_WHOLE);
    assert_int_equal(draft.properties.headers.num_entries, all - 1);
    assert_null(table_find(draft.properties.headers, "x-failure-history"));
    rmqr_draft_release(&draft);
}

/* As when a restarted worker copies a suspect before it has learned its login's name. */
static void a_copy_with_our_signature_is_signed_again_and_a_strangers_is_not(void **state) {
    (void)state;
    rmqr_signer signer = {0};
    rmqr_signer_logged_in(&signer, "blue");
    rmqr_content content =
        with_headers(TABLE(entry_text("x-original-queue", "orders"), entry_int("x-retry-count", 1),
                           entry_text("x-original-user-id", "ann")));
    content.properties._flags |= AMQP_BASIC_USER_ID_FLAG;
    rmqr_record record = retry;
    record.signer = &signer;
    rmqr_draft draft = {0};
    for (int stranger = 0; stranger < 2; stranger++) {
        content.properties.user_id = amqp_cstring_bytes(stranger ? "eve" : "blue");
        assert_has_entries(draft_whole(&draft, &content, record),
                           TABLE(entry_text("x-original-user-id", "ann")));
        assert_int_equal(!(draft.properties._flags & AMQP_BASIC_USER_ID_FLAG), stranger);
    }
    rmqr_draft_release(&draft);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_with_our_signature_is_signed_again_and_a_strangers_is_not),
        cmocka_unit_test(the_history_is_bounded_and_keeps_the_latest_attempts),
        cmocka_unit_test(a_history_that_is_nonsense_does_not_spoil_the_next_attempts),
        cmocka_unit_test(the_history_is_the_first_to_be_shed),
        cmocka_unit_test(a_first_retry_has_exactly_the_documented_headers),
        cmocka_unit_test(a_later_copy_keeps_the_start_of_the_story),
        cmocka_unit_test(what_would_misfire_is_moved_or_dropped),
        cmocka_unit_test(any_headers_and_our_counts_survive_round_trips_without_growing),
        cmocka_unit_test(any_copy_fits_its_frame_and_any_loss_is_recorded),
        cmocka_unit_test(an_oversize_letter_loses_its_largest_header_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
