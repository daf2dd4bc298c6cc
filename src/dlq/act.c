/* What becomes of each letter. */
#include "dlq/scan.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "dlq/letter.h"
#include "message/wire.h"

#include <stdlib.h>
#include <string.h>

/* How much lateness the rate makes up for, since a wait lasts at least a millisecond. */
#define CATCH_UP_NS 20000000

/* The one place where a letter leaves the DLQ. */
static void settle(rmqr_run *run, rmqr_item *item, rmqr_letter_outcome outcome, const char *why) {
    if (outcome == RMQR_LETTER_REPLAYED || outcome == RMQR_LETTER_DELETED)
        rmqr_reader_ack(&run->reader, item);
    else
        rmqr_reader_keep(&run->reader, item);
    item->outcome = outcome;
    item->why = why;
    item->place = run->place;
    rmqr_list_append(&run->settled, &item->node);
    run->settled_bytes += item->size;
}

void rmqr_act_on_confirm(void *context, rmqr_publication *copy, rmqr_confirm confirm) {
    rmqr_run *run = context;
    rmqr_item *item = RMQR_ITEM(copy, rmqr_item, copy);
    if (confirm == RMQR_CONFIRMED) {
        settle(run, item, RMQR_LETTER_REPLAYED, "");
        return;
    }
    run->done--;
    settle(run, item, RMQR_LETTER_STUCK,
           confirm == RMQR_UNCONFIRMED
               ? "its copy was not confirmed, and may have arrived too"
               : rmqr_publisher_explain(&run->sender.publisher, copy, confirm));
}

static void take(rmqr_run *run, rmqr_item *item) {
    rmqr_reader_take(&run->reader, item);
    run->examined++;
}

static bool finish(rmqr_run *run, rmqr_item *item, rmqr_letter_outcome outcome, const char *why) {
    take(run, item);
    run->done += outcome == RMQR_LETTER_SEEN || outcome == RMQR_LETTER_DELETED;
    settle(run, item, outcome, why);
    return true;
}

static bool is_turn(const rmqr_run *run) { return rmqr_now_ns() >= run->next_turn_ns; }

static void spend_turn(rmqr_run *run) {
    int64_t now_ns = rmqr_now_ns();
    if (run->scan->interval_ns == 0)
        return;
    if (run->next_turn_ns < now_ns - CATCH_UP_NS)
        run->next_turn_ns = now_ns;
    run->next_turn_ns += run->scan->interval_ns;
}

static bool delete_letter(rmqr_run *run, rmqr_item *item) {
    if (run->scan->dry_run)
        return finish(run, item, RMQR_LETTER_SEEN, "");
    if (!is_turn(run))
        return false;
    spend_turn(run);
    return finish(run, item, RMQR_LETTER_DELETED, "");
}

static bool run_out_of_memory(rmqr_run *run) {
    rmqr_error_no_memory(&run->error);
    return false;
}

static bool aim(rmqr_item *item, const char *queue) {
    item->target = malloc(RMQR_ADDRESS_SIZE(queue));
    if (item->target)
        memcpy(item->target, queue, strlen(queue) + 1);
    return item->target;
}

static rmqr_draft_result draft(rmqr_run *run, const rmqr_item *item, rmqr_reading *reading) {
    if (run->place->has_retries)
        return rmqr_sender_draft_retry(&run->sender, &item->content->properties);
    /* So that a letter which was known by its content is found by the same id if it fails again. */
    if (!reading->headers.values[RMQR_H_ID].kind)
        reading->headers.values[RMQR_H_ID] = rmqr_text_field(reading->id);
    return rmqr_sender_draft(&run->sender, reading, item->target);
}

static bool send_drafted(rmqr_run *run, rmqr_item *item) {
    if (!is_turn(run) || !rmqr_sender_send(&run->sender, &item->copy))
        return false;
    spend_turn(run);
    take(run, item);
    run->done++;
    return true;
}

static bool send_copy(rmqr_run *run, rmqr_item *item, rmqr_reading *reading) {
    rmqr_draft_result result = draft(run, item, reading);
    if (result == RMQR_DRAFT_NO_MEMORY)
        return run_out_of_memory(run);
    if (result == RMQR_DRAFT_TOO_BIG)
        return finish(run, item, RMQR_LETTER_STUCK,
                      "its headers cannot be sent whole: they are too large for one frame");
    const rmqr_options *options = &run->scan->options;
    bool keep_key = options->keep_routing_key;
    rmqr_letter route = reading->letter;
    if (run->place->has_retries) {
        /* The broker goes by the key that a retry came with, whatever its headers say. */
        keep_key = run->reader.traits.return_key == RMQR_KEY_KEPT;
        route.exchange = item->content->exchange;
        route.routing_key = item->content->routing_key;
    }
    if (!keep_key && !run->place->has_retries &&
        rmqr_sender_finds_keys_kept(&run->sender, item->target))
        rmqr_warn(run,
                  "the workers of '%s' keep the producer's routing key, and without %s a replay "
                  "replaces it with the queue's name",
                  item->target, RMQR_OPTION(options, "keep_routing_key"));
    if (run->scan->dry_run)
        return finish(run, item, RMQR_LETTER_SEEN, "");
    item->copy = (rmqr_publication){.body = item->content->body};
    if (rmqr_sender_address(&run->sender, &route, keep_key, item->target, &item->copy, &run->error))
        return false;
    if (*run->sender.warning.text)
        rmqr_warn(run, "%s", run->sender.warning.text);
    return is_turn(run) && rmqr_canary_add_target(run, item->target) && send_drafted(run, item);
}

static bool send_follow_up(rmqr_run *run, rmqr_item *item, const rmqr_reading *reading) {
    const rmqr_letter *letter = &reading->letter;
    /* Its target is what the user knows it by: the exchange, or for the default one the queue. */
    char name[RMQR_NAME_SIZE];
    rmqr_text_valid(name, sizeof name,
                    letter->exchange.len ? letter->exchange : letter->routing_key);
    if (!item->target && !aim(item, name))
        return run_out_of_memory(run);
    if (rmqr_sender_is_full(&run->sender))
        return false;
    rmqr_status status = rmqr_sender_draft_follow_up(&run->sender, reading, NULL);
    if (!rmqr_link_ok(&run->sender.link))
        return false;
    if (status == RMQR_E_NO_MEMORY)
        return run_out_of_memory(run);
    if (status)
        return finish(run, item, RMQR_LETTER_STUCK,
                      status == RMQR_E_NOT_FOUND ? "the exchange does not exist"
                                                 : "its headers are too large to be sent");
    if (run->scan->dry_run)
        return finish(run, item, RMQR_LETTER_SEEN, "");
    item->copy = (rmqr_publication){
        .exchange = letter->exchange, .routing_key = letter->routing_key, .body = letter->body};
    return send_drafted(run, item);
}

/* A worker's retry has its queue and the producer's key in headers, so any key does for it. */
static bool needs_other_key(const rmqr_run *run, const rmqr_item *item) {
    if (run->reader.traits.return_key != RMQR_KEY_OTHER)
        return false;
    rmqr_headers ours;
    amqp_bytes_t queue = amqp_empty_bytes;
    rmqr_headers_read(&ours, &item->content->properties);
    rmqr_field_text(&ours.values[RMQR_H_QUEUE], &queue);
    return !rmqr_bytes_equal(queue, amqp_cstring_bytes(run->scan->options.queue));
}

static bool replay_letter(rmqr_run *run, rmqr_item *item, rmqr_reading *reading) {
    const rmqr_scan *scan = run->scan;
    if (scan->max_replays > 0 && reading->letter.replay_count >= scan->max_replays)
        return finish(run, item, RMQR_LETTER_SKIPPED, "it has been replayed as often as allowed");
    if (needs_other_key(run, item))
        return finish(run, item, RMQR_LETTER_STUCK,
                      "sending it now would change its routing key; the broker sends it back when "
                      "it is due");
    const char *chosen = run->place->has_retries ? scan->options.queue : scan->target;
    if (!*chosen && rmqr_is_follow_up(&reading->letter))
        return send_follow_up(run, item, reading);
    if (!*chosen && reading->guess)
        chosen = reading->guess;
    if (reading->obstacle && reading->framework && reading->framework->wrapped)
        return finish(run, item, RMQR_LETTER_STUCK, reading->obstacle);
    if (!*chosen && !reading->queue_is_exact)
        return finish(run, item, RMQR_LETTER_STUCK,
                      reading->obstacle ? reading->obstacle
                                        : "the queue where it failed is unknown");
    if (!item->target && !aim(item, *chosen ? chosen : reading->queue))
        return run_out_of_memory(run);
    if (strcmp(item->target, scan->dlq) == 0)
        return finish(run, item, RMQR_LETTER_STUCK, "the queue where it failed is this DLQ");
    if (rmqr_sender_is_full(&run->sender))
        return false;
    rmqr_status status = rmqr_sender_find(&run->sender, item->target, NULL);
    if (!rmqr_link_ok(&run->sender.link))
        return false;
    if (status)
        return finish(run, item, RMQR_LETTER_STUCK, "the queue does not exist");
    return send_copy(run, item, reading);
}

/*
 * Counting keeps newcomers out, unless one takes the place of a letter that has expired. A time
 * that is still in the future says only that a clock is wrong.
 */
static bool is_newcomer(const rmqr_run *run, const rmqr_letter *letter) {
    return letter->failed_at_ms > run->began_unix_ms && letter->failed_at_ms <= rmqr_unix_ms();
}

bool rmqr_act(rmqr_run *run) {
    rmqr_item *item = rmqr_reader_peek(&run->reader);
    if (!item)
        return false;
    /* Reading a letter is most of a look's work, and the report does it too. */
    if (run->action == RMQR_LOOK && !run->scan->filters)
        return finish(run, item, RMQR_LETTER_SEEN, "");
    rmqr_reading reading;
    rmqr_letter_read(&reading, item->content, item->fingerprint);
    rmqr_letter_place(&reading, run->place);
    if (!rmqr_filter_matches(run->scan->filters, &reading.letter, run->began_unix_ms)) {
        take(run, item);
        rmqr_reader_keep(&run->reader, item);
        rmqr_item_free(item);
        return true;
    }
    if (run->action == RMQR_LOOK)
        return finish(run, item, RMQR_LETTER_SEEN, "");
    if (is_newcomer(run, &reading.letter))
        return finish(run, item, RMQR_LETTER_SKIPPED, "it failed after the scan began");
    return run->action == RMQR_DELETE ? delete_letter(run, item)
                                      : replay_letter(run, item, &reading);
}
