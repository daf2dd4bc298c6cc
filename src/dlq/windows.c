/* The row of consumers, and the channels that they are on. */
#include "dlq/reader.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

/* A window starts small, since the letters may be huge, and grows to about this many bytes. */
#define WINDOW_BYTES ((uint64_t)32 << 20)
#define FIRST_WINDOW 16
#define WINDOW_GROWTH 16

/* A quorum queue's channel fetches a whole window before it delivers, or answers a call. */
#define WINDOW_LETTERS 10000

/*
 * On RabbitMQ 3.10 a quorum queue takes a channel's letters back in the order of their consumers'
 * tags, if there are no more than 32. So tags have one length, and windows stretch to keep their
 * number down. They stretch in the same way when channels are short.
 */
#define FIRST_CONSUMER 100000000
#define ORDERED_WINDOWS 30
#define MAX_WINDOW_BYTES (4 * WINDOW_BYTES)

/* Letters that are on their way count as 0 too, so one empty look does not prove the end. */
#define QUIET_MS 500
#define EMPTY_LOOKS 3

/* A channel holds acks back once 32 of its commands to a quorum queue are uncommitted. */
#define SURELY_PASSED_ON 16

static amqp_channel_t number_of(int channel) {
    return (amqp_channel_t)(RMQR_FIRST_QUEUE_CHANNEL + channel);
}

static bool is_open(const rmqr_reader *reader, int channel) {
    return rmqr_link_ok(&reader->link) && !reader->closed[channel];
}

/* A refusal closes the channel, which rmqr_window_hear_method records. */
static bool call(rmqr_reader *reader, int channel, amqp_method_number_t id, void *method) {
    return is_open(reader, channel) &&
           !rmqr_link_call(&reader->link, number_of(channel), id, method, NULL, NULL);
}

void rmqr_window_hear_method(void *context, amqp_channel_t channel, const amqp_method_t *method) {
    rmqr_reader *reader = context;
    rmqr_error *cut = reader->pass.cut.status ? NULL : &reader->pass.cut;
    const amqp_channel_close_t *close = method->decoded;
    if (method->id == AMQP_CHANNEL_CLOSE_METHOD) {
        reader->closed[channel - RMQR_FIRST_QUEUE_CHANNEL] = true;
        rmqr_error_set(cut, rmqr_status_of_reply(close->reply_code),
                       "the broker closed the channel: %.*s", RMQR_BYTES_ARGS(close->reply_text));
    } else if (method->id == AMQP_BASIC_CANCEL_METHOD) {
        rmqr_error_set(cut, RMQR_E_CONNECTION, "the broker cancelled the scan of queue '%s'",
                       reader->subject.name);
    }
}

static void send_ack(rmqr_reader *reader, uint64_t tag, bool multiple) {
    if (is_open(reader, reader->pass.channel))
        rmqr_link_send_method(&reader->link, number_of(reader->pass.channel), AMQP_BASIC_ACK_METHOD,
                              &(amqp_basic_ack_t){tag, multiple});
}

/* One ack can cover a channel's letters from its first on, and no further than one that stays. */
bool rmqr_window_ack(rmqr_reader *reader, uint64_t tag) {
    rmqr_pass *pass = &reader->pass;
    if (!is_open(reader, pass->channel))
        return false;
    if (tag == pass->acked_tag + 1)
        pass->acked_tag = tag;
    else
        send_ack(reader, tag, false);
    pass->acks++;
    pass->unacked--;
    pass->window.unacked--;
    return true;
}

void rmqr_window_flush(rmqr_reader *reader) {
    rmqr_pass *pass = &reader->pass;
    if (pass->sent_tag < pass->acked_tag)
        send_ack(reader, pass->acked_tag, true);
    pass->sent_tag = pass->acked_tag;
    rmqr_link_flush(&reader->link);
}

rmqr_depth rmqr_window_ask_depth(rmqr_reader *reader) {
    int channel = reader->pass.channel;
    rmqr_depth depth;
    rmqr_queue_look_on(&reader->link,
                       is_open(reader, channel) ? number_of(channel) : RMQR_SIDE_CHANNEL,
                       reader->subject.name, &depth, NULL);
    return depth;
}

static int64_t letters_to_come(const rmqr_reader *reader) {
    return (int64_t)(reader->unarrived + reader->ledger.expected + reader->ledger.doubts +
                     reader->pass.wanted);
}

static uint32_t next_prefetch(const rmqr_reader *reader) {
    const rmqr_pass *pass = &reader->pass;
    const rmqr_window *last = &pass->window;
    if (last->arrivals == 0)
        return FIRST_WINDOW;
    uint64_t size = last->bytes / last->arrivals;
    int64_t usual = rmqr_min((int64_t)(WINDOW_BYTES / size), WINDOW_LETTERS);
    int64_t windows_left =
        reader->traits.classic ? INT64_MAX : ORDERED_WINDOWS - (int64_t)pass->windows;
    if (reader->link.queue_channels > 1) {
        usual = rmqr_min(usual, RMQR_CHANNEL_LETTERS);
        windows_left = reader->link.queue_channels - 1 - pass->channel;
    }
    int64_t share = letters_to_come(reader) / rmqr_max(1, windows_left) + 1;
    int64_t fitting = rmqr_max(usual, rmqr_min(share, (int64_t)(MAX_WINDOW_BYTES / size)));
    int64_t most = rmqr_min((int64_t)last->prefetch * WINDOW_GROWTH, UINT16_MAX);
    return (uint32_t)rmqr_max(1, rmqr_min(fitting, most));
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
    rmqr_depth depth = rmqr_window_ask_depth(reader);
    /* A quorum queue that is busy or has no leader answers with zeroes, and does not count us. */
    bool empty = depth.messages == 0 && depth.consumers > 0;
    if (window->look_at_ms == 0)
        return false; /* a letter came meanwhile */
    window->look_at_ms = rmqr_now_ms() + QUIET_MS;
    if (!empty && now_ms - window->quiet_since_ms > 3 * reader->link.options->network_timeout_ms)
        rmqr_error_set(rmqr_link_failure(&reader->link), RMQR_E_BUSY,
                       "it delivers no letters: it is unavailable, or another consumer is its "
                       "single active one");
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

static amqp_bytes_t window_tag(const rmqr_pass *pass, char buffer[32]) {
    return rmqr_consumer_tag(buffer, FIRST_CONSUMER + (uint32_t)pass->windows);
}

/*
 * Starting a consumer waits for the queue, and so does cancelling it. The two calls on the last
 * window's channel make that pass on its acks before the first wait, and any that it has held back
 * before the second. So the cancel confirms them all.
 */
static void open_window(rmqr_reader *reader, int64_t prefetch) {
    rmqr_pass *pass = &reader->pass;
    int last = pass->channel;
    rmqr_window_flush(reader);
    if (pass->window.held > 0 && last + 1 < reader->link.queue_channels) {
        pass->channel++;
        pass->acked_tag = pass->sent_tag = 0;
    }
    if (reader->closed[pass->channel] && rmqr_reader_ok(reader)) {
        reader->closed[pass->channel] = false;
        call(reader, pass->channel, AMQP_CHANNEL_OPEN_METHOD, &(amqp_channel_open_t){0});
    }
    pass->windows++;
    pass->window =
        (rmqr_window){.active = true, .prefetch = (uint32_t)prefetch, .acks_at_open = pass->acks};
    char tag[32];
    amqp_basic_qos_t qos = {.prefetch_count = (uint16_t)prefetch};
    amqp_basic_consume_t consume = {.queue = amqp_cstring_bytes(reader->subject.name),
                                    .consumer_tag = window_tag(pass, tag)};
    bool leaves_acks = pass->channel != last && pass->acks > pass->confirmed_acks;
    if (leaves_acks)
        call(reader, last, AMQP_BASIC_QOS_METHOD, &qos);
    call(reader, pass->channel, AMQP_BASIC_QOS_METHOD, &qos);
    call(reader, pass->channel, AMQP_BASIC_CONSUME_METHOD, &consume);
    if (leaves_acks)
        call(reader, last, AMQP_BASIC_QOS_METHOD, &qos);
}

/*
 * A consumer is how a scrape knows that the depth reads too low, and a classic queue forgets one
 * that is cancelled. So the first window that is full of held letters, and can get no more, stays
 * until its channel closes.
 */
static bool becomes_anchor(const rmqr_reader *reader) {
    const rmqr_pass *pass = &reader->pass;
    return reader->traits.classic && reader->traits.serves_all && !reader->subject.returns_to &&
           !pass->anchored && pass->window.held == pass->window.prefetch;
}

void rmqr_window_close(rmqr_reader *reader) {
    rmqr_pass *pass = &reader->pass;
    if (!pass->window.active)
        return;
    rmqr_window_flush(reader);
    char tag[32];
    amqp_basic_cancel_t cancel = {.consumer_tag = window_tag(pass, tag)};
    pass->window.active = false;
    pass->window.acks_at_cancel = pass->acks;
    if (becomes_anchor(reader)) {
        pass->anchored = true;
        return;
    }
    if (call(reader, pass->channel, AMQP_BASIC_CANCEL_METHOD, &cancel) && rmqr_reader_ok(reader) &&
        pass->confirmed_acks < pass->window.acks_at_open)
        pass->confirmed_acks = pass->window.acks_at_open;
}

/* A channel that closes drops the acks that it has held back. */
void rmqr_window_land_acks(rmqr_reader *reader) {
    const rmqr_pass *pass = &reader->pass;
    if (pass->acks - pass->window.acks_at_cancel <= SURELY_PASSED_ON || !rmqr_reader_ok(reader) ||
        rmqr_queue_look(&reader->link, reader->subject.name, NULL, NULL))
        return;
    open_window(reader, 1);
    rmqr_window_close(reader);
}

void rmqr_reader_fetch(rmqr_reader *reader) {
    rmqr_pass *pass = &reader->pass;
    const rmqr_window *window = &pass->window;
    if (!rmqr_reader_ok(reader) || !rmqr_list_empty(&reader->inbox) || rmqr_reader_at_end(reader) ||
        (window->active && !is_spent(reader)))
        return;
    bool dry = window->active && window->unacked < window->prefetch;
    uint64_t arrivals = window->arrivals;
    rmqr_window_close(reader);
    if (dry && window->arrivals == arrivals)
        pass->exhausted = rmqr_reader_ok(reader);
    else if (window->unacked == window->held && rmqr_reader_ok(reader))
        open_window(reader, rmqr_max(1, rmqr_min(next_prefetch(reader), letters_to_come(reader))));
}

/*
 * Closing a channel keeps its letters' order, and on RabbitMQ 3 a nack does not. But RabbitMQ 4
 * counts a close as a failed delivery, and a retry would take that mark along to its worker.
 */
static void close_channel(rmqr_reader *reader, int channel) {
    amqp_basic_nack_t all = {.multiple = true, .requeue = true};
    if (reader->subject.returns_to && reader->link.major_version >= 4 && is_open(reader, channel))
        rmqr_link_send_method(&reader->link, number_of(channel), AMQP_BASIC_NACK_METHOD, &all);
    call(reader, channel, AMQP_CHANNEL_CLOSE_METHOD,
         &(amqp_channel_close_t){.reply_code = AMQP_REPLY_SUCCESS});
    reader->closed[channel] = true;
}

/* A quorum queue lines letters up as they return, which is a moment after the channel's goodbye. */
static void close_channel_and_wait(rmqr_reader *reader, int channel) {
    rmqr_link *link = &reader->link;
    rmqr_depth before;
    rmqr_depth now;
    rmqr_queue_look(link, reader->subject.name, &before, NULL);
    close_channel(reader, channel);
    int64_t deadline_ms = rmqr_now_ms() + RMQR_RETURN_MS;
    while (!rmqr_queue_look(link, reader->subject.name, &now, NULL) &&
           now.consumers >= before.consumers && now.messages <= before.messages &&
           rmqr_now_ms() < deadline_ms)
        rmqr_link_wait(link, -1, false, rmqr_now_ms() + 1);
}

void rmqr_window_close_channels(rmqr_reader *reader) {
    int last = reader->pass.channel;
    for (int channel = 0; channel <= last; channel++) {
        if (channel < last && !reader->traits.classic && is_open(reader, channel))
            close_channel_and_wait(reader, channel);
        else
            close_channel(reader, channel);
    }
}
