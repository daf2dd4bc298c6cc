/* What becomes of each letter: a plan is made, the review callback sees it, and it is done. */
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
               : rmqr_pipeline_explain(&run->sender.pipeline, copy, confirm));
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

static bool aim(rmqr_run *run, rmqr_item *item, const char *queue) {
    if (!item->target)
        item->target = malloc(RMQR_ADDRESS_SIZE(queue));
    if (item->target)
        memcpy(item->target, queue, strlen(queue) + 1);
    else
        rmqr_error_no_memory(&run->error);
    return item->target;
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

static bool goes_to_its_exchange(const rmqr_run *run, const rmqr_letter *letter) {
    return !*run->scan->target && rmqr_is_follow_up(letter);
}

/* A follow-up's target is what the user knows it by: the exchange, or else the queue. */
static const char *find_follow_up_obstacle(rmqr_run *run, rmqr_item *item,
                                           const rmqr_reading *reading) {
    const rmqr_letter *letter = &reading->letter;
    char name[RMQR_NAME_SIZE];
    rmqr_text_valid(name, sizeof name,
                    letter->exchange.len ? letter->exchange : letter->routing_key);
    aim(run, item, name);
    if (rmqr_sender_draft_follow_up(&run->sender, reading, false, NULL) == RMQR_E_NOT_FOUND)
        return "the exchange does not exist";
    return NULL;
}

/* Chooses the letter's target. Returns why it cannot be replayed, or NULL. */
static const char *find_obstacle(rmqr_run *run, rmqr_item *item, const rmqr_reading *reading) {
    const rmqr_scan *scan = run->scan;
    if (needs_other_key(run, item))
        return "sending it now would change its routing key; the broker sends it back when it is "
               "due";
    if (goes_to_its_exchange(run, &reading->letter))
        return find_follow_up_obstacle(run, item, reading);
    const char *chosen = run->place->has_retries ? scan->options.queue : scan->target;
    if (!*chosen && reading->guess)
        chosen = reading->guess;
    if (reading->obstacle && reading->framework && reading->framework->wrapped)
        return reading->obstacle;
    if (!*chosen && !reading->queue_is_exact)
        return reading->obstacle ? reading->obstacle : "the queue where it failed is unknown";
    if (!aim(run, item, *chosen ? chosen : reading->queue))
        return NULL;
    if (strcmp(item->target, scan->dlq) == 0)
        return "the queue where it failed is this DLQ";
    if (rmqr_sender_find(&run->sender, item->target, NULL) == RMQR_E_NOT_FOUND)
        return "the queue does not exist";
    return NULL;
}

/*
 * Counting keeps newcomers out, unless one takes the place of a letter that has expired. A time
 * that is still in the future says only that a clock is wrong.
 */
static bool is_newcomer(const rmqr_run *run, const rmqr_letter *letter) {
    return letter->failed_at_ms > run->began_unix_ms && letter->failed_at_ms <= rmqr_unix_ms();
}

/* Only by our own record. The broker's class of the same name has always been replayed. */
static bool has_missed_its_deadline(const rmqr_letter *letter) {
    amqp_bytes_t recorded = amqp_empty_bytes;
    rmqr_field_text(rmqr_table_find(&letter->properties->headers, "x-failure-class"), &recorded);
    return rmqr_bytes_equal(recorded, amqp_cstring_bytes(rmqr_class_name(RMQR_CLASS_EXPIRED)));
}

/* Returns why the letter is skipped, or NULL. */
static const char *find_excuse(const rmqr_run *run, const rmqr_letter *letter) {
    const rmqr_scan *scan = run->scan;
    if (is_newcomer(run, letter))
        return "it failed after the scan began";
    if (scan->max_replays > 0 && letter->replay_count >= scan->max_replays)
        return "it has been replayed as often as allowed";
    if (run->action == RMQR_REPLAY && has_missed_its_deadline(letter) &&
        !rmqr_filter_has(scan->filters, RMQR_BY_CLASS) &&
        !rmqr_filter_has(scan->filters, RMQR_BY_ID))
        return "it is past its deadline, and no filter names its class or its id";
    return NULL;
}

/* Sets the item's outcome as it should turn out. False if the letter must wait. */
static bool plan(rmqr_run *run, rmqr_item *item, const rmqr_reading *reading) {
    const char *why = find_excuse(run, &reading->letter);
    item->outcome = RMQR_LETTER_SKIPPED;
    if (!why && run->action == RMQR_REPLAY) {
        if (rmqr_sender_is_full(&run->sender))
            return false;
        why = find_obstacle(run, item, reading);
        item->outcome = RMQR_LETTER_STUCK;
        if (run->error.status || !rmqr_link_ok(&run->sender.link))
            return false;
    }
    item->why = why ? why : "";
    if (why)
        return true;
    if (run->scan->dry_run)
        item->outcome = RMQR_LETTER_SEEN;
    else
        item->outcome = run->action == RMQR_REPLAY ? RMQR_LETTER_REPLAYED : RMQR_LETTER_DELETED;
    return is_turn(run);
}

/* The letter stays, and no callback hears of it. */
static bool pass_over(rmqr_run *run) {
    rmqr_reader_keep(&run->reader, run->current);
    rmqr_item_free(run->current);
    run->current = NULL;
    return true;
}

static bool finish(rmqr_run *run, rmqr_letter_outcome outcome, const char *why) {
    if (outcome == RMQR_LETTER_SEEN || outcome == RMQR_LETTER_DELETED)
        run->done++;
    if (outcome == RMQR_LETTER_DELETED)
        spend_turn(run);
    settle(run, run->current, outcome, why);
    run->current = NULL;
    return true;
}

/* A worker's signature can stay only if the login is ours too. */
static rmqr_draft_result draft_retry(rmqr_run *run, const amqp_basic_properties_t *retry,
                                     const rmqr_reading *reading) {
    rmqr_sender *sender = &run->sender;
    rmqr_draft_result result = rmqr_sender_draft_retry(sender, retry);
    if (rmqr_signed_sender(&reading->headers, retry).len == 0)
        return result;
    if (rmqr_bytes_equal(retry->user_id, amqp_cstring_bytes(sender->link.address.user))) {
        sender->draft.properties._flags |= AMQP_BASIC_USER_ID_FLAG;
    } else if (!run->told_of_lost_senders) {
        run->told_of_lost_senders = true;
        rmqr_warn(run,
                  "retries that the login '%.*s' has signed reach the handler with no user_id, "
                  "unless you send them back with that login and its password",
                  RMQR_BYTES_ARGS(retry->user_id));
    }
    return result;
}

static rmqr_draft_result draft(rmqr_run *run, const rmqr_item *item, rmqr_reading *reading) {
    bool edited = item->new_body.bytes != NULL;
    if (run->place->has_retries)
        return draft_retry(run, &item->content->properties, reading);
    if (goes_to_its_exchange(run, &reading->letter)) {
        rmqr_status status = rmqr_sender_draft_follow_up(&run->sender, reading, edited, NULL);
        if (status == RMQR_E_NO_MEMORY)
            return RMQR_DRAFT_NO_MEMORY;
        return status ? RMQR_DRAFT_TOO_BIG : RMQR_DRAFT_WHOLE;
    }
    /* So that a letter which was known by its content is found by the same id if it fails again. */
    if (!reading->headers.values[RMQR_H_ID].kind)
        reading->headers.values[RMQR_H_ID] = rmqr_text_field(reading->id);
    return rmqr_sender_draft(&run->sender, reading, item->target, edited);
}

/* False if the run has failed. */
static bool address(rmqr_run *run, rmqr_item *item, const rmqr_letter *letter) {
    rmqr_sender *sender = &run->sender;
    if (goes_to_its_exchange(run, letter)) {
        item->copy.exchange = letter->exchange;
        item->copy.routing_key = letter->routing_key;
        return true;
    }
    bool must_keep_key = run->place->has_retries ? run->reader.traits.return_key == RMQR_KEY_KEPT
                                                 : run->scan->options.keep_routing_key;
    rmqr_letter route = *letter;
    if (run->place->has_retries && must_keep_key) {
        /* The broker goes by the key that such a retry came with, whatever its headers say. */
        route.exchange = item->content->exchange;
        route.routing_key = item->content->routing_key;
    }
    if (rmqr_sender_address(sender, &route, must_keep_key, item->target, &item->copy, &run->error))
        return false;
    if (*sender->key_warning.text)
        rmqr_warn(run, "%s", sender->key_warning.text);
    if (*sender->binding_warning.text)
        rmqr_warn(run, "%s", sender->binding_warning.text);
    return rmqr_canary_add_target(run, item->target);
}

static bool send_copy(rmqr_run *run, rmqr_reading *reading) {
    rmqr_item *item = run->current;
    rmqr_draft_result result = draft(run, item, reading);
    if (result == RMQR_DRAFT_TOO_BIG)
        return finish(run, RMQR_LETTER_STUCK,
                      "its headers cannot be sent whole: they are too large for one frame");
    if (result == RMQR_DRAFT_NO_MEMORY)
        rmqr_error_no_memory(&run->error);
    item->copy =
        (rmqr_publication){.body = item->new_body.bytes ? item->new_body : item->content->body};
    if (run->error.status || (run->stopped && run->sender.link.blocked) ||
        !address(run, item, &reading->letter))
        return pass_over(run);
    if (run->scan->dry_run)
        return finish(run, RMQR_LETTER_SEEN, "");
    if (!rmqr_sender_send(&run->sender, &item->copy))
        return false;
    spend_turn(run);
    run->current = NULL;
    run->done++;
    return true;
}

/* `reading` is NULL for a scan that only looks. */
static bool carry_out(rmqr_run *run, rmqr_reading *reading) {
    const rmqr_item *item = run->current;
    if (run->reviewing && !rmqr_await_answer(run))
        return false;
    run->reviewing = false;
    if (item->passed_over)
        return pass_over(run);
    if (reading && run->action == RMQR_REPLAY && !*item->why)
        return send_copy(run, reading);
    return finish(run, item->outcome, item->why);
}

bool rmqr_act(rmqr_run *run) {
    const rmqr_scan *scan = run->scan;
    rmqr_item *item = run->current ? run->current : rmqr_reader_peek(&run->reader);
    if (!item)
        return false;
    /* Reading a letter is most of a look's work, and the report does it too. */
    rmqr_reading reading;
    bool only_looks = run->action == RMQR_LOOK;
    if (!only_looks || scan->filters) {
        rmqr_letter_read(&reading, item->content, item->fingerprint);
        rmqr_letter_place(&reading, run->place);
    }
    if (run->current)
        return carry_out(run, only_looks ? NULL : &reading);

    item->place = run->place;
    item->outcome = RMQR_LETTER_SEEN;
    item->why = "";
    item->passed_over = !rmqr_filter_matches(scan->filters, &reading.letter, run->began_unix_ms);
    if (!item->passed_over && !only_looks && !plan(run, item, &reading))
        return false;
    rmqr_reader_take(&run->reader, item);
    run->examined++;
    run->current = item;
    run->reviewing = scan->review && !item->passed_over;
    if (run->reviewing)
        rmqr_ask(run, item);
    return carry_out(run, only_looks ? NULL : &reading);
}
