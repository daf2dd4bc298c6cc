/* The flow of letters: what arrives, and what is acked or held. */
#include "dlq/reader.h"

#include "base/clock.h"
#include "base/error.h"
#include "message/fingerprint.h"
#include "message/wire.h"
#include "topology/topology.h"

#include <stdlib.h>

/* For a stretched window, or letters that turn out much larger than those before them. */
#define MAX_INBOX_BYTES ((size_t)64 << 20)

#define HEARTBEAT_MS 250

void rmqr_item_free(rmqr_item *item) {
    rmqr_content_release(item->content);
    free(item->target);
    free(item->objection);
    free(item->new_body.bytes);
    free(item);
}

static void note(rmqr_reader *reader, const rmqr_item *item, rmqr_ledger_state state) {
    if (!rmqr_ledger_add(&reader->ledger, item->fingerprint, state))
        rmqr_error_no_memory(&reader->link.error);
}

void rmqr_reader_hold(rmqr_reader *reader, const rmqr_item *item) {
    reader->pass.window.held++;
    reader->hastened += reader->subject.returns_to && item->returns >= reader->traits.limit;
}

static void leave(rmqr_reader *reader, const rmqr_item *item) {
    reader->has_kept = true;
    if (!rmqr_renewal_offer(reader, item))
        rmqr_reader_hold(reader, item);
}

void rmqr_reader_keep(rmqr_reader *reader, const rmqr_item *item) {
    leave(reader, item);
    note(reader, item, RMQR_LEDGER_KEPT);
}

void rmqr_reader_ack(rmqr_reader *reader, const rmqr_item *item) {
    note(reader, item, rmqr_window_ack(reader, item->tag) ? RMQR_LEDGER_ACKED : RMQR_LEDGER_OWED);
}

static void count_arrival(rmqr_pass *pass, const rmqr_arrival *arrival, size_t size) {
    rmqr_window *window = &pass->window;
    pass->unacked++;
    pass->redelivered = arrival->redelivered;
    window->unacked++;
    window->arrivals++;
    window->bytes += size;
    window->look_at_ms = 0;
    /* The queue sends more than the prefetch only for an ack that it has acted on. */
    if (window->arrivals > window->prefetch)
        pass->confirmed_acks = window->acks_at_open + window->arrivals - window->prefetch;
}

/* On a first delivery the header is the producer's own. */
static int32_t returns_of(const rmqr_arrival *arrival) {
    int32_t returns = 0;
    if (arrival->redelivered)
        rmqr_field_int(rmqr_table_find(&arrival->content->properties.headers, "x-delivery-count"),
                       &returns);
    return returns;
}

static void count_uncovered(rmqr_reader *reader, rmqr_ledger_state state) {
    if (state != RMQR_LEDGER_KEPT && reader->pass.wanted > 0)
        reader->pass.wanted--;
    if (state != RMQR_LEDGER_NEW)
        return;
    reader->pass.newcomers++;
    if (reader->ledger.doubts > 0)
        reader->ledger.doubts--;
}

/* True if the inbox has taken the arrival's content. */
static bool admit(rmqr_reader *reader, const rmqr_arrival *arrival, size_t size) {
    rmqr_item seen = {.content = arrival->content,
                      .fingerprint = rmqr_fingerprint(arrival->content),
                      .size = size,
                      .tag = arrival->tag,
                      .returns = returns_of(arrival)};
    reader->most_returns = rmqr_max(reader->most_returns, seen.returns);
    rmqr_ledger_state state =
        rmqr_ledger_meet(&reader->ledger, seen.fingerprint, arrival->redelivered);
    if (state == RMQR_LEDGER_OWED) {
        rmqr_window_ack(reader, arrival->tag);
        return false;
    }
    if (state != RMQR_LEDGER_NEW || reader->unarrived == 0) {
        count_uncovered(reader, state);
        reader->pass.window.held++;
        return false;
    }
    reader->unarrived--;
    if (reader->pass.closing) {
        reader->pass.passed_over++;
        leave(reader, &seen);
        return false;
    }
    rmqr_item *item = malloc(sizeof *item);
    if (!item) {
        rmqr_error_no_memory(&reader->link.error);
        return false;
    }
    *item = seen;
    rmqr_list_append(&reader->inbox, &item->node);
    reader->inbox_bytes += size;
    return true;
}

void rmqr_reader_hear_message(void *context, const rmqr_arrival *arrival) {
    rmqr_reader *reader = context;
    rmqr_content *content = arrival->content;
    /* Somebody has published to the lock's queue. */
    if (arrival->channel < RMQR_FIRST_QUEUE_CHANNEL) {
        rmqr_content_release(content);
        return;
    }
    size_t size = sizeof(rmqr_item) + sizeof *content + content->body.len +
                  (size_t)(rmqr_properties_size(&content->properties) % RMQR_UNSENDABLE);
    count_arrival(&reader->pass, arrival, size);
    if (reader->on_arrival)
        reader->on_arrival(reader->context, content);
    if (!admit(reader, arrival, size))
        rmqr_content_release(content);
}

rmqr_item *rmqr_reader_peek(rmqr_reader *reader) {
    if (!rmqr_reader_ok(reader) || rmqr_list_empty(&reader->inbox))
        return NULL;
    return RMQR_ITEM(reader->inbox.next, rmqr_item, node);
}

void rmqr_reader_take(rmqr_reader *reader, rmqr_item *item) {
    rmqr_list_remove(&item->node);
    reader->inbox_bytes -= item->size;
    reader->pass.progressed = true;
}

void rmqr_reader_drop_inbox(rmqr_reader *reader) {
    for (rmqr_list *node; (node = rmqr_list_pop(&reader->inbox));) {
        rmqr_item *item = RMQR_ITEM(node, rmqr_item, node);
        leave(reader, item);
        if (rmqr_reader_ok(reader))
            reader->pass.passed_over++;
        else
            reader->unarrived++;
        rmqr_item_free(item);
    }
    reader->inbox_bytes = 0;
}

bool rmqr_reader_at_end(const rmqr_reader *reader) {
    uint64_t awaited =
        reader->unarrived + reader->ledger.owed + reader->ledger.doubts + reader->pass.wanted;
    return rmqr_list_empty(&reader->inbox) && (reader->pass.exhausted || awaited == 0);
}

uint64_t rmqr_reader_count_newcomers(rmqr_reader *reader) {
    uint64_t found = rmqr_window_ask_depth(reader).messages;
    found += reader->pass.newcomers;
    uint64_t known = reader->unarrived + reader->ledger.expected;
    return found > known ? found - known : 0;
}

bool rmqr_reader_skim(rmqr_reader *reader) {
    rmqr_pass *pass = &reader->pass;
    pass->closing = true;
    rmqr_reader_drop_inbox(reader);
    if (!rmqr_reader_ok(reader) || !rmqr_reader_at_end(reader))
        return false;
    rmqr_depth depth;
    if (pass->skimmed)
        return true;
    rmqr_error cause;
    if (rmqr_queue_count(&reader->link, reader->subject.name, &depth, &cause)) {
        rmqr_error_set(rmqr_link_failure(&reader->link), cause.status,
                       "cannot watch queue '%s': %s", reader->subject.name, cause.text);
        return false;
    }
    pass->skimmed = true;
    pass->exhausted = false;
    reader->unarrived = 0;
    pass->wanted =
        depth.messages - (uint64_t)rmqr_min(depth.messages, (int64_t)reader->ledger.expected);
    return false;
}

bool rmqr_reader_is_listening(const rmqr_reader *reader) {
    return rmqr_link_ok(&reader->link) && reader->inbox_bytes < MAX_INBOX_BYTES;
}

void rmqr_reader_tend(rmqr_reader *reader) {
    if (rmqr_reader_is_listening(reader)) {
        rmqr_link_wait(&reader->link, -1, false, 0);
    } else if (rmqr_now_ms() >= reader->heartbeat_at_ms) {
        reader->heartbeat_at_ms = rmqr_now_ms() + HEARTBEAT_MS;
        rmqr_link_send(&reader->link, &(amqp_frame_t){.frame_type = AMQP_FRAME_HEARTBEAT});
    }
    if (!rmqr_reader_ok(reader)) {
        /* Or the letters that the broker has taken back would come to this window. */
        rmqr_window_close(reader);
        rmqr_reader_drop_inbox(reader);
    }
    rmqr_renewal_tend(reader);
}
