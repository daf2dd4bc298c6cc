/* Whatever a delivery's properties are, its copy fits a frame and carries the count. */
#include "fuzz/delivery.h"
#include "message/record.h"

static void copy(const rmqr_content *content, rmqr_class failure_class) {
    amqp_bytes_t queue = amqp_cstring_bytes("orders");
    rmqr_history before = rmqr_history_of(content, queue);
    REQUIRE(before.retry_count >= 0 && before.crash_count >= 0);
    bool dead = failure_class != RMQR_ALIVE;
    rmqr_record record = {.queue = "orders",
                          .retry_count = 3,
                          .failure_class = failure_class,
                          .delay_ms = dead ? 0 : 1000,
                          .reason = "no customer",
                          .code = 22,
                          .attempt = 4,
                          .new_id = "id",
                          .failed_at_ms = 1700000000000,
                          .failed_by = "host:1"};
    rmqr_draft draft = {0};
    rmqr_draft_result result = rmqr_record_draft(&draft, content, &record, SMALL_FRAME);
    REQUIRE(result == RMQR_DRAFT_WHOLE || (!dead && result == RMQR_DRAFT_TOO_BIG));
    if (result == RMQR_DRAFT_WHOLE) {
        size_t room = SMALL_FRAME - RMQR_HEADER_FRAME_OVERHEAD;
        rmqr_content *sent = after_sending(&draft.properties, dead ? room + RMQR_FRAME_TOLERANCE
                                                                   : room - RMQR_LANE_MARGIN);
        rmqr_history after = rmqr_history_of(sent, queue);
        REQUIRE(after.retry_count == (dead ? 0 : 3));
        rmqr_attempt last;
        REQUIRE(rmqr_history_read(&sent->properties, &last, 1) == 0 || last.number == 4);
        REQUIRE(!rmqr_table_find(&sent->properties.headers, "x-death"));
        REQUIRE(!rmqr_table_find(&sent->properties.headers, "CC"));
        REQUIRE(!(sent->properties._flags & AMQP_BASIC_USER_ID_FLAG));
        rmqr_content_release(sent);
    }
    rmqr_draft_release(&draft);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    rmqr_content *contents[] = {delivery_of((amqp_bytes_t){size, (void *)data}),
                                delivery_with_headers(data, size)};
    for (size_t i = 0; i < 2; i++) {
        if (contents[i]) {
            copy(contents[i], RMQR_ALIVE);
            copy(contents[i], RMQR_CLASS_POISON);
        }
        rmqr_content_release(contents[i]);
    }
    return 0;
}
