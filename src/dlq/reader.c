/* The flow of letters: arrivals, acks and the row of consumers. */
#include "dlq/reader.h"

#include "base/clock.h"
#include "base/error.h"
#include "message/fingerprint.h"
#include "message/wire.h"
#include "topology/topology.h"

#include <stdlib.h>

/* A window starts small, since the letters may be huge, and grows to about this many bytes. */
#define WINDOW_BYTES ((uint64_t)32 << 20)
#define FIRST_WINDOW 16
#define WINDOW_GROWTH 16

/*
 * On RabbitMQ 3.10 a quorum queue takes letters back in the order of their consumers' tags, if
 * there are no more than 32. So tags have one length, and windows stretch to keep their number
 * down.
 */
#define FIRST_CONSUMER 100000000
#define ORDERED_WINDOWS 30
#define MAX_WINDOW_BYTES (4 * WINDOW_BYTES)

/* For a stretched window, or letters that turn out much larger than those before them. */
#define MAX_INBOX_BYTES (2 * WINDOW_BYTES)

/* Letters that are on their way count as 0 too, so one empty look does not prove the end. */
#define QUIET_MS 500
#define EMPTY_LOOKS 3

#define HEARTBEAT_MS 250

void rmqr_item_free(rmqr_item *item) {
    rmqr_content_release(item->content);
    free(item->target);
    free(item);
}

/* Never cumulative: that would take the letters that stay, too. */
static void ack(rmqr_reader *reader, uint64_t tag, uint32_t consumer) {
    rmqr_link_ack(&reader->link, tag);
    reader->pass.acks_since_cancel++;
    reader->pass.unacked--;
    reader->pass.window.unacked -= consumer == reader->pass.window.number;
}

static void hold(rmqr_reader *reader, uint32_t consumer) {
    reader->pass.window.held += consumer == reader->pass.window.number;
}

static void note(rmqr_reader *reader, const rmqr_item *item, rmqr_ledger_state state) {
    if (!rmqr_ledger_add(&reader->ledger, item->fingerprint, state))
        rmqr_error_no_memory(&reader->link.error);
}

void rmqr_reader_hold(rmqr_reader *reader, const rmqr_item *item) {
    hold(reader, item->consumer);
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
    bool open = rmqr_link_ok(&reader->link);
    note(reader, item, open ? RMQR_LEDGER_ACKED : RMQR_LEDGER_OWED);
    if (open)
        ack(reader, item->tag, item->consumer);
}

static void count_arrival(rmqr_pass *pass, const rmqr_arrival *arrival, size_t size) {
    pass->unacked++;
    pass->redelivered = arrival->redelivered;
    pass->window.unacked += arrival->consumer == pass->window.number;
    pass->window.arrivals++;
    pass->window.bytes += size;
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
    if (state == RMQR_LEDGER_KEPT)
        return;
    reader->ledger.surplus -= reader->ledger.surplus > 0;
    reader->pass.wanted -= reader->pass.wanted > 0;
    reader->pass.newcomers += state == RMQR_LEDGER_NEW;
}

/* True if the inbox has taken the arrival's content. */
static bool admit(rmqr_reader *reader, const rmqr_arrival *arrival, size_t size) {
    rmqr_item seen = {.content = arrival->content,
                      .fingerprint = rmqr_fingerprint(arrival->content),
                      .size = size,
                      .tag = arrival->tag,
                      .consumer = arrival->consumer,
                      .returns = returns_of(arrival)};
    reader->most_returns = rmqr_max(reader->most_returns, seen.returns);
    rmqr_ledger_state state =
        rmqr_ledger_meet(&reader->ledger, seen.fingerprint, arrival->redelivered);
    if (state == RMQR_LEDGER_OWED) {
        ack(reader, arrival->tag, arrival->consumer);
        return false;
    }
    if (state != RMQR_LEDGER_NEW || reader->unarrived == 0) {
        count_uncovered(reader, state);
        hold(reader, arrival->consumer);
        return false;
    }
    reader->unarrived--;
    if (reader->closing) {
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

static void hear_message(void *context, const rmqr_arrival *arrival) {
    rmqr_reader *reader = context;
    rmqr_content *content = arrival->content;
    size_t size = sizeof(rmqr_item) + sizeof *content + content->body.len +
                  (size_t)(rmqr_properties_size(&content->properties) % RMQR_UNSENDABLE);
    count_arrival(&reader->pass, arrival, size);
    reader->pass.window.look_at_ms = 0;
    if (reader->on_arrival)
        reader->on_arrival(reader->context, content);
    if (!admit(reader, arrival, size))
        rmqr_content_release(content);
}

static void hear_notice(void *context, const amqp_method_t *method) {
    rmqr_reader *reader = context;
    if (method->id == AMQP_BASIC_CANCEL_METHOD)
        rmqr_error_set(rmqr_link_failure(&reader->link), RMQR_E_CONNECTION,
                       "the broker cancelled the scan of queue '%s'", reader->subject.name);
}

rmqr_listener rmqr_reader_listener(rmqr_reader *reader) {
    return (rmqr_listener){hear_message, hear_notice, reader};
}

rmqr_item *rmqr_reader_peek(rmqr_reader *reader) {
    if (!rmqr_link_ok(&reader->link) || rmqr_list_empty(&reader->inbox))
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
        if (rmqr_link_ok(&reader->link))
            reader->pass.passed_over++;
        else
            reader->unarrived++;
        rmqr_item_free(item);
    }
    reader->inbox_bytes = 0;
}

bool rmqr_reader_at_end(const rmqr_reader *reader) {
    uint64_t awaited =
        reader->unarrived + reader->ledger.owed + reader->ledger.surplus + reader->pass.wanted;
    return rmqr_list_empty(&reader->inbox) && (reader->pass.exhausted || awaited == 0);
}

static int64_t letters_to_come(const rmqr_reader *reader) {
    return (int64_t)(reader->unarrived + reader->ledger.expected + reader->ledger.surplus +
                     reader->pass.wanted);
}

static uint32_t next_prefetch(const rmqr_reader *reader) {
    const rmqr_window *last = &reader->pass.window;
    if (last->arrivals == 0)
        return FIRST_WINDOW;
    uint64_t size = last->bytes / last->arrivals;
    int64_t windows_left = rmqr_max(1, ORDERED_WINDOWS - (int64_t)reader->pass.windows);
    int64_t share = reader->traits.classic ? 0 : letters_to_come(reader) / windows_left + 1;
    int64_t fitting = rmqr_max((int64_t)(WINDOW_BYTES / size),
                               rmqr_min(share, (int64_t)(MAX_WINDOW_BYTES / size)));
    int64_t most = rmqr_min((int64_t)last->prefetch * WINDOW_GROWTH, UINT16_MAX);
    return (uint32_t)rmqr_max(1, rmqr_min(fitting, most));
}

/* On the consumers' channel, so that the answer comes after their deliveries. */
static rmqr_depth ask_depth(rmqr_reader *reader) {
    amqp_queue_declare_t ask = {.queue = amqp_cstring_bytes(reader->subject.name), .passive = true};
    amqp_method_t reply = {0};
    rmqr_link_call(&reader->link, RMQR_MAIN_CHANNEL, AMQP_QUEUE_DECLARE_METHOD, &ask, &reply, NULL);
    const amqp_queue_declare_ok_t *found = reply.decoded;
    return reply.id == AMQP_QUEUE_DECLARE_OK_METHOD
               ? (rmqr_depth){found->message_count, found->consumer_count}
               : (rmqr_depth){0, 0};
}

/* The window has room and stays empty: have the letters expired, or been taken? */
static bool has_run_dry(rmqr_reader *reader) {
    rmqr_window *window = &reader->pass.window;
    int64_t now_ms = rmqr_now_ms();
    if (window->look_at_ms == 0) {
        window->quiet_since_ms = now_ms;
        window->look_at_ms = now_ms + QUIET_MS;
        window->empty_looks = 0;
    }
    if (now_ms < window->look_at_ms)
        return false;
    rmqr_depth depth = ask_depth(reader);
    /* A busy quorum queue answers with zeroes, and gives itself away by not counting us. */
    bool empty = depth.messages == 0 && depth.consumers > 0;
    if (window->look_at_ms == 0)
        return false; /* a letter came meanwhile */
    window->look_at_ms = rmqr_now_ms() + QUIET_MS;
    if (!empty && now_ms - window->quiet_since_ms > 3 * reader->link.options->network_timeout_ms)
        rmqr_error_set(rmqr_link_failure(&reader->link), RMQR_E_BUSY,
                       "queue '%s' delivers no letters: it is unavailable, or another consumer is "
                       "its single active one",
                       reader->subject.name);
    return empty && ++window->empty_looks >= EMPTY_LOOKS;
}

/* Cancelling with letters on their way would send those back first, out of order. */
static bool is_spent(rmqr_reader *reader) {
    rmqr_window *window = &reader->pass.window;
    if (window->unacked < window->prefetch)
        return has_run_dry(reader);
    window->look_at_ms = 0;
    return 2 * window->held >= window->prefetch || next_prefetch(reader) >= 2 * window->prefetch;
}

static void open_window(rmqr_reader *reader, int64_t prefetch) {
    rmqr_pass *pass = &reader->pass;
    pass->window = (rmqr_window){.number = FIRST_CONSUMER + (uint32_t)pass->windows++,
                                 .active = true,
                                 .prefetch = (uint32_t)prefetch};
    rmqr_link_consume(&reader->link, reader->subject.name, pass->window.number,
                      (int)pass->window.prefetch);
}

void rmqr_reader_close_window(rmqr_reader *reader) {
    rmqr_pass *pass = &reader->pass;
    if (!pass->window.active)
        return;
    pass->acks_since_cancel = 0;
    rmqr_link_cancel(&reader->link, pass->window.number);
    pass->window.active = false;
}

/*
 * Once 32 of its commands to a quorum queue are uncommitted, a channel holds further acks back, and
 * drops them if it closes. Starting and cancelling a consumer each wait for a commit.
 */
void rmqr_reader_land_acks(rmqr_reader *reader) {
    if (reader->pass.acks_since_cancel <= 16 ||
        rmqr_queue_look(&reader->link, reader->subject.name, NULL, NULL))
        return;
    open_window(reader, 1);
    rmqr_reader_close_window(reader);
}

void rmqr_reader_fetch(rmqr_reader *reader) {
    rmqr_pass *pass = &reader->pass;
    if (!rmqr_list_empty(&reader->inbox) || rmqr_reader_at_end(reader) ||
        (pass->window.active && !is_spent(reader)))
        return;
    bool dry = pass->window.active && pass->window.unacked < pass->window.prefetch;
    uint64_t arrivals = pass->window.arrivals;
    rmqr_reader_close_window(reader);
    if (dry && pass->window.arrivals == arrivals)
        pass->exhausted = rmqr_link_ok(&reader->link);
    else
        open_window(reader, rmqr_max(1, rmqr_min(next_prefetch(reader), letters_to_come(reader))));
}

uint64_t rmqr_reader_count_newcomers(rmqr_reader *reader) {
    uint64_t found = ask_depth(reader).messages;
    found += reader->pass.newcomers;
    uint64_t known = reader->unarrived + reader->ledger.expected;
    return found > known ? found - known : 0;
}

bool rmqr_reader_skim(rmqr_reader *reader) {
    rmqr_pass *pass = &reader->pass;
    reader->closing = true;
    rmqr_reader_drop_inbox(reader);
    if (!rmqr_link_ok(&reader->link) || !rmqr_reader_at_end(reader))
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
    if (!rmqr_link_ok(&reader->link))
        rmqr_reader_drop_inbox(reader);
    rmqr_renewal_tend(reader);
}
