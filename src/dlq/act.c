/* What becomes of each letter: a plan is made, the review callback sees it, and it is done. */
#include "dlq/scan.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "message/wire.h"

/* How much lateness the rate makes up for, since a wait lasts at least a millisecond. */
#define CATCH_UP_NS 20000000

/* The one place where a letter leaves the DLQ. */
static void settle(rmqr_run *run, rmqr_item *item) {
    if (item->outcome == RMQR_LETTER_REPLAYED || item->outcome == RMQR_LETTER_DELETED)
        rmqr_reader_ack(&run->reader, item);
    else
        rmqr_reader_keep(&run->reader, item);
    if (item->passed_over) {
        rmqr_item_free(item);
        return;
    }
    rmqr_list_append(&run->settled, &item->node);
    run->settled_bytes += item->size;
}

static void mark_stuck(rmqr_item *item, const char *why) {
    item->outcome = RMQR_LETTER_STUCK;
    item->why = why;
}

void rmqr_act_on_confirm(void *context, rmqr_publication *copy, rmqr_confirm confirm) {
    rmqr_run *run = context;
    rmqr_item *item = RMQR_ITEM(copy, rmqr_item, copy);
    if (confirm != RMQR_CONFIRMED) {
        run->done--;
        mark_stuck(item, confirm == RMQR_UNCONFIRMED
                             ? "its copy was not confirmed, and may have arrived too"
                             : rmqr_confirm_explain(copy, confirm));
    }
    settle(run, item);
}

static void spend_turn(rmqr_run *run) {
    if (run->scan->interval_ns == 0)
        return;
    int64_t now_ns = rmqr_now_ns();
    if (run->next_turn_ns < now_ns - CATCH_UP_NS)
        run->next_turn_ns = now_ns;
    run->next_turn_ns += run->scan->interval_ns;
}

/* By the letter's own headers, whatever else its reading has gone by. */
static bool records(const rmqr_letter *letter, rmqr_header header, const char *text) {
    amqp_bytes_t recorded = amqp_empty_bytes;
    rmqr_field_text(rmqr_table_find(&letter->properties->headers, rmqr_header_names[header].bytes),
                    &recorded);
    return rmqr_bytes_are(recorded, text);
}

/* For the status with which the item's target was sought. */
static const char *find_fault_with(const rmqr_item *item, rmqr_status status) {
    if (status == RMQR_E_INVALID)
        return "its exchange or key has over 255 bytes";
    if (status != RMQR_E_NOT_FOUND)
        return NULL;
    return item->target->way == RMQR_TO_FOLLOW_UPS_EXCHANGE
               ? "the exchange does not exist"
               : "the queue does not exist, or its node is down";
}

/* Chooses the letter's target. Returns why it cannot be replayed, or NULL. */
static const char *find_obstacle(rmqr_run *run, rmqr_item *item) {
    const rmqr_scan *scan = run->scan;
    const rmqr_reading *reading = &run->reading;
    /* A worker's retry has its queue and the producer's key in headers, so any key does for it. */
    if (run->reader.traits.return_key == RMQR_KEY_OTHER &&
        !records(&reading->letter, RMQR_H_QUEUE, scan->options.queue))
        return "sending it now would change its routing key; the broker sends it back when it is "
               "due";
    if (reading->is_follow_up && !*scan->target)
        return find_fault_with(
            item, rmqr_sender_find_follow_up(&run->sender, &reading->letter, &item->target, NULL));
    if (reading->obstacle && reading->framework && reading->framework->wrapped)
        return reading->obstacle;
    const char *queue = run->place->has_retries ? scan->options.queue : scan->target;
    if (!*queue)
        queue = reading->queue_is_exact ? reading->queue : reading->guess;
    if (!queue)
        return reading->obstacle ? reading->obstacle : "the queue where it failed is unknown";
    rmqr_status status = rmqr_sender_find(&run->sender, queue, &item->target, NULL);
    return strcmp(queue, scan->dlq) == 0 ? "the queue where it failed is this DLQ"
                                         : find_fault_with(item, status);
}

/* Returns why the letter is skipped, or NULL. */
static const char *find_excuse(const rmqr_run *run, const rmqr_letter *letter) {
    const rmqr_scan *scan = run->scan;
    /*
     * Counting keeps newcomers out, unless one takes the place of a letter that has expired. A time
     * that is still in the future says only that a clock is wrong.
     */
    if (letter->failed_at_ms > run->began_unix_ms && letter->failed_at_ms <= rmqr_unix_ms())
        return "it failed after the scan began";
    if (scan->max_replays > 0 && letter->replay_count >= scan->max_replays)
        return "it has been replayed as often as allowed";
    /* The broker's class of the same name has always been replayed. */
    if (run->action == RMQR_REPLAY &&
        records(letter, RMQR_H_CLASS, rmqr_class_name(RMQR_CLASS_EXPIRED)) &&
        !rmqr_filter_has(scan->filters, RMQR_BY_CLASS) &&
        !rmqr_filter_has(scan->filters, RMQR_BY_ID))
        return "it is past its deadline, and no filter names its class or its id";
    return NULL;
}

/* Sets the item's outcome as it should turn out. False if the letter must wait. */
static bool plan(rmqr_run *run, rmqr_item *item) {
    item->outcome = RMQR_LETTER_SKIPPED;
    item->why = find_excuse(run, &run->reading.letter);
    if (!item->why && run->action == RMQR_REPLAY) {
        if (rmqr_sender_is_full(&run->sender))
            return false;
        mark_stuck(item, find_obstacle(run, item));
        if (!rmqr_link_ok(&run->sender.link))
            return false;
    }
    if (item->why)
        return true;
    if (run->scan->dry_run)
        item->outcome = RMQR_LETTER_SEEN;
    else
        item->outcome = run->action == RMQR_REPLAY ? RMQR_LETTER_REPLAYED : RMQR_LETTER_DELETED;
    return rmqr_now_ns() >= run->next_turn_ns;
}

/* Makes the reader's next letter the current one. False if there is none, or it must wait. */
static bool take_next(rmqr_run *run) {
    const rmqr_scan *scan = run->scan;
    rmqr_item *item = rmqr_reader_peek(&run->reader);
    if (!item)
        return false;
    item->place = run->place;
    /* Reading a letter is most of a look's work, and the report does it too. */
    if (run->action != RMQR_LOOK || scan->filters)
        rmqr_item_read(item, &run->reading);
    item->passed_over =
        !rmqr_filter_matches(scan->filters, &run->reading.letter, run->began_unix_ms);
    if (!item->passed_over && run->action != RMQR_LOOK && !plan(run, item))
        return false;
    rmqr_reader_take(&run->reader, item);
    run->examined++;
    run->current = item;
    if (scan->review && !item->passed_over) {
        run->reviewing = item->under_review = true;
        rmqr_list_append(&run->settled, &item->node);
        rmqr_hand_over(run, false);
    }
    return true;
}

static rmqr_draft_result draft(rmqr_run *run, const rmqr_item *item) {
    rmqr_reading *reading = &run->reading;
    if (run->place->has_retries)
        return rmqr_sender_draft_retry(&run->sender, &item->content->properties);
    /* So that a letter which was known by its content is found by the same id if it fails again. */
    if (!reading->headers.values[RMQR_H_ID].kind)
        reading->headers.values[RMQR_H_ID] = rmqr_text_field(reading->id);
    return rmqr_sender_draft(&run->sender, reading, item->target, item->new_body.bytes != NULL);
}

/* False if the run has failed. */
static bool address(rmqr_run *run, rmqr_item *item) {
    rmqr_letter route = run->reading.letter;
    bool must_keep_key = run->place->has_retries ? run->reader.traits.return_key == RMQR_KEY_KEPT
                                                 : run->options.keep_routing_key;
    if (run->place->has_retries && must_keep_key) {
        /* The broker goes by the key that such a retry came with, whatever its headers say. */
        route.exchange = item->content->exchange;
        route.routing_key = item->content->routing_key;
    }
    item->copy.body = item->new_body.bytes ? item->new_body : item->content->body;
    return !rmqr_sender_address(&run->sender, item->target, &route, must_keep_key, &item->copy,
                                &run->error) &&
           rmqr_canary_add_target(run, item->target);
}

/* Makes the copy ready to send, or else the letter stuck or passed over. */
static void prepare_copy(rmqr_run *run, rmqr_item *item) {
    rmqr_draft_result result = draft(run, item);
    if (result == RMQR_DRAFT_NO_MEMORY)
        rmqr_error_no_memory(&run->error);
    if (result == RMQR_DRAFT_TOO_BIG)
        mark_stuck(item, "its headers cannot be sent whole: they are too large for one frame");
    else if (run->error.status || (run->stopped && run->sender.link.blocked) || !address(run, item))
        item->passed_over = true;
}

bool rmqr_act(rmqr_run *run) {
    if ((!run->current && !take_next(run)) || (run->reviewing && !rmqr_await_review(run)))
        return false;
    rmqr_item *item = run->current;
    if (run->action == RMQR_REPLAY && !item->passed_over && !item->why)
        prepare_copy(run, item);
    if (item->passed_over)
        item->outcome = RMQR_LETTER_SEEN;
    bool is_sent = item->outcome == RMQR_LETTER_REPLAYED;
    if (is_sent && !rmqr_sender_send(&run->sender, &item->copy, &run->sender.draft.properties))
        return false;
    run->current = NULL;
    if (!item->passed_over && !item->why)
        run->done++;
    if (is_sent || item->outcome == RMQR_LETTER_DELETED)
        spend_turn(run);
    if (!is_sent)
        settle(run, item);
    return true;
}
