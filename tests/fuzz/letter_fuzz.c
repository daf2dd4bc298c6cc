/* Any headers read as a letter whose texts are valid, and whose replay has a fresh budget. */
#include "base/text.h"
#include "dlq/filter.h"
#include "dlq/letter.h"
#include "dlq/sender.h"
#include "fuzz/delivery.h"
#include "message/fingerprint.h"

static bool is_valid(const char *text) {
    char again[2 * RMQR_MAX_REASON];
    rmqr_text_valid(again, sizeof again, amqp_cstring_bytes(text));
    return strcmp(text, again) == 0;
}

static void filter(const rmqr_letter *letter) {
    rmqr_filter *filters = NULL;
    REQUIRE(rmqr_filter_add(&filters, RMQR_BY_ID, "", amqp_cstring_bytes(letter->id), 0));
    REQUIRE(rmqr_filter_matches(filters, letter, 0));
    /* No value is written with a line break unless it is a string. */
    REQUIRE(
        rmqr_filter_add(&filters, RMQR_BY_HEADER, "x-retry-count", amqp_cstring_bytes("\n"), 0));
    amqp_bytes_t text;
    REQUIRE(!rmqr_filter_matches(filters, letter, 0) ||
            rmqr_field_text(rmqr_table_find(&letter->properties->headers, "x-retry-count"), &text));
    rmqr_filter_free(filters);
}

static void replay(const rmqr_reading *reading) {
    static rmqr_sender sender = {.link.frame_max = SMALL_FRAME};
    if (rmqr_sender_draft(&sender, reading, &(rmqr_target){.name = "orders"}, false))
        return;
    rmqr_content *sent = after_sending(
        &sender.draft.properties, SMALL_FRAME - RMQR_HEADER_FRAME_OVERHEAD - RMQR_QUEUE_MARGIN);
    rmqr_history history = rmqr_history_of(sent, amqp_cstring_bytes("orders"));
    REQUIRE(history.replayed && history.retry_count == 0 && history.crash_count == 0);
    rmqr_reading again;
    rmqr_letter_read(&again, sent, 0);
    REQUIRE(strcmp(again.queue, "orders") == 0);
    REQUIRE(again.letter.replay_count > reading->letter.replay_count ||
            again.letter.replay_count == INT32_MAX);
    rmqr_content_release(sent);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    rmqr_content *content = delivery_with_headers(data, size);
    if (!content)
        return 0;
    rmqr_reading reading;
    rmqr_letter_read(&reading, content, rmqr_fingerprint(content));
    const rmqr_letter *letter = &reading.letter;
    REQUIRE(*letter->id && *letter->failure_class);
    REQUIRE(is_valid(letter->id) && is_valid(letter->queue) && is_valid(letter->failure_class) &&
            is_valid(letter->reason));
    REQUIRE(letter->failed_at_ms >= 0 && letter->retry_count >= 0 && letter->replay_count >= 0);
    filter(letter);
    replay(&reading);
    rmqr_content_release(content);
    return 0;
}
