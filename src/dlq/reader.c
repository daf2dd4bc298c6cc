/* The flow of letters: what arrives, and what is acked or held. */
#include "dlq/reader.h"

#include "base/error.h"
#include "base/numbers.h"
#include "message/fingerprint.h"
#include "message/wire.h"

#include <stdlib.h>

/* For a stretched window, or letters that turn out much larger than those before them. */
#define MAX_INBOX_BYTES ((size_t)64 << 20)

void rmqr_item_free(rmqr_item *item) {
    rmqr_content_release(item->content);
    free(item->text);
    free(item->new_body.bytes);
    free(item);
}

static void note(rmqr_reader *reader, const rmqr_item *item, rmqr_ledger_state state) {
    if (!rmqr_ledger_add(&reader->ledger, item->fingerprint, state))
        rmqr_error_no_memory(&reader->link.error);
}

/* The letter stays in the queue, as itself or as a fresh copy. */
static void leave(rmqr_reader *reader, const rmqr_item *item) {
    rmqr_traits *traits = &reader->traits;
    if (!rmqr_renewal_offer(reader, item))
        reader->pass.window.held++;
    if (reader->subject.returns_to && item->returns >= traits->limit)
        reader->hastened++;
    if (*traits->warning.text)
        rmqr_warn(reader->link.options, "%s", traits->warning.text);
    *traits->warning.text = '\0';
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

/* For a letter that was dealt with in an earlier pass, or that came after the start. */
static void hold_unseen(rmqr_reader *reader, rmqr_ledger_state state) {
    reader->pass.window.held++;
    if (state != RMQR_LEDGER_KEPT && reader->pass.wanted > 0)
        reader->pass.wanted--;
    if (state != RMQR_LEDGER_NEW)
        return;
    reader->pass.newcomers++;
    if (reader->ledger.doubts > 0)
        reader->ledger.doubts--;
}

static void admit(rmqr_reader *reader, const rmqr_item *seen) {
    rmqr_item *item = malloc(sizeof *item);
    if (!item) {
        rmqr_error_no_memory(&reader->link.error);
        return;
    }
    *item = *seen;
    rmqr_content_retain(item->content);
    rmqr_list_append(&reader->inbox, &item->node);
    reader->inbox_bytes += item->size;
    reader->unarrived--;
}

static void hear_letter(rmqr_reader *reader, const rmqr_arrival *arrival) {
    rmqr_content *content = arrival->content;
    rmqr_item seen = {.content = content,
                      .fingerprint = rmqr_fingerprint(content),
                      .size =
                          sizeof seen + sizeof *content + content->body.len +
                          (size_t)(rmqr_properties_size(&content->properties) % RMQR_UNSENDABLE),
                      .tag = arrival->tag};
    /* On a first delivery the header is the producer's own. */
    if (arrival->redelivered)
        rmqr_field_int(rmqr_table_find(&content->properties.headers, "x-delivery-count"),
                       &seen.returns);
    reader->most_returns = rmqr_max(reader->most_returns, seen.returns);
    count_arrival(&reader->pass, arrival, seen.size);
    if (reader->on_arrival)
        reader->on_arrival(reader->context, content);
    rmqr_ledger_state state =
        rmqr_ledger_meet(&reader->ledger, seen.fingerprint, arrival->redelivered);
    if (state == RMQR_LEDGER_OWED)
        rmqr_window_ack(reader, arrival->tag);
    else if (state == RMQR_LEDGER_NEW && reader->unarrived > 0)
        admit(reader, &seen);
    else
        hold_unseen(reader, state);
}

void rmqr_reader_hear_message(void *context, const rmqr_arrival *arrival) {
    /* On another channel, somebody has published to the lock's queue. */
    if (arrival->channel >= RMQR_FIRST_QUEUE_CHANNEL)
        hear_letter(context, arrival);
    rmqr_content_release(arrival->content);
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
        reader->inbox_bytes -= item->size;
        leave(reader, item);
        if (rmqr_reader_ok(reader))
            reader->pass.passed_over++;
        else
            reader->unarrived++;
        rmqr_item_free(item);
    }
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
    rmqr_reader_drop_inbox(reader);
    if (!rmqr_reader_ok(reader) || !rmqr_reader_at_end(reader))
        return false;
    if (pass->skimmed)
        return true;
    rmqr_depth depth;
    rmqr_error cause;
    if (rmqr_queue_count(&reader->link, reader->subject.name, &depth, &cause)) {
        rmqr_error_set(rmqr_link_failure(&reader->link), cause.status,
                       "cannot watch queue '%s': %s", reader->subject.name, cause.text);
        return false;
    }
    pass->skimmed = true;
    pass->exhausted = false;
    reader->unarrived = 0;
    pass->wanted = (uint64_t)rmqr_max(0, depth.messages - (int64_t)reader->ledger.expected);
    return false;
}

bool rmqr_reader_is_listening(const rmqr_reader *reader) {
    return reader->inbox_bytes < MAX_INBOX_BYTES;
}

void rmqr_reader_listen(rmqr_reader *reader) {
    rmqr_window_flush(reader);
    reader->link.deaf = !rmqr_reader_is_listening(reader);
    rmqr_link_wait(&reader->link, -1, false, 0);
    reader->link.deaf = false;
}
