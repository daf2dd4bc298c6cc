/*
 * A run's own thread. It never waits for the callback, so heartbeats and acks go on while that
 * blocks, and it has the stack for headers nested as deep as a frame allows.
 */
#include "dlq/scan.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"

#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The longest wait, and so how soon a stop is noticed. */
#define TICK_MS 50

/* The longest wait for a review, during which no confirm is read. */
#define REVIEW_MS 10

/* Between two looks at the sockets. */
#define MAX_LETTERS_AT_ONCE 256

/* Between two tries to get the letters back from another scan. */
#define RESUME_MS 1000

void rmqr_warn(rmqr_run *run, const char *format, ...) {
    char text[sizeof run->error.text];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    rmqr_item *item = calloc(1, sizeof *item);
    char *line = item ? malloc(sizeof text) : NULL;
    if (!line) {
        free(item);
        rmqr_error_no_memory(run->error.status ? NULL : &run->error);
        return;
    }
    rmqr_text_line(line, sizeof text, amqp_cstring_bytes(text));
    item->target = line;
    rmqr_list_append(&run->settled, &item->node);
}

static void hand_over(rmqr_run *run, bool last) {
    rmqr_reports *outbox = &run->outbox;
    char *warning = run->reader.traits.warning.text;
    if (*warning && run->reader.has_kept) {
        rmqr_warn(run, "%s", warning);
        *warning = '\0';
    }
    pthread_mutex_lock(&outbox->lock);
    if (last || !rmqr_list_empty(&run->settled))
        pthread_cond_signal(&outbox->changed);
    rmqr_list_splice(&outbox->items, &run->settled);
    outbox->bytes += run->settled_bytes;
    outbox->depth = run->depth;
    outbox->watching = !last && run->canary.wait_until_ms > 0;
    outbox->examined = run->examined;
    outbox->closed = last;
    run->settled_bytes = 0;
    run->outbox_bytes = outbox->bytes;
    pthread_mutex_unlock(&outbox->lock);
}

void rmqr_ask(rmqr_run *run, rmqr_item *item) {
    pthread_mutex_lock(&run->outbox.lock);
    run->outbox.question = item;
    pthread_cond_signal(&run->outbox.changed);
    pthread_mutex_unlock(&run->outbox.lock);
}

bool rmqr_await_answer(rmqr_run *run) {
    rmqr_reports *outbox = &run->outbox;
    pthread_mutex_lock(&outbox->lock);
    if (outbox->question)
        rmqr_cond_wait(&outbox->changed, &outbox->lock, rmqr_now_ms() + REVIEW_MS);
    bool answered = !outbox->question;
    pthread_mutex_unlock(&outbox->lock);
    return answered;
}

static bool wants_letters(const rmqr_run *run) {
    return !run->stopped && !run->error.status && run->done < run->scan->limit;
}

static bool may_act(const rmqr_run *run) {
    return wants_letters(run) && rmqr_canary_allows_more(run) &&
           run->outbox_bytes + run->settled_bytes < RMQR_MAX_UNREPORTED_BYTES;
}

/* A letter whose copy is safe is worth one more connection, even after a stop. */
static bool needs_reader(const rmqr_run *run) {
    return !run->error.status &&
           (rmqr_canary_is_busy(run) || (!rmqr_reader_at_end(&run->reader) &&
                                         (wants_letters(run) || run->reader.ledger.owed > 0)));
}

static void resume(rmqr_run *run) {
    rmqr_reader *reader = &run->reader;
    if (rmqr_now_ms() < run->resume_at_ms || rmqr_reader_resume(reader, &run->error) ||
        !reader->released)
        return;
    run->resume_at_ms = rmqr_now_ms() + RESUME_MS;
    if (!run->told_of_colleague)
        rmqr_warn(run, "the replay waits while another scan reads '%s'", reader->subject.name);
    run->told_of_colleague = true;
}

static void feed(rmqr_run *run) {
    rmqr_reader *reader = &run->reader;
    if (!needs_reader(run))
        return;
    if (rmqr_reader_ok(reader)) {
        if (!wants_letters(run) && rmqr_run_is_settled(run))
            rmqr_reader_drop_inbox(reader);
        rmqr_reader_fetch(reader);
        return;
    }
    /* Each resumption looks at the letters again, so it waits until there is work to do. */
    bool has_turn = may_act(run) && rmqr_now_ns() >= run->next_turn_ns;
    bool due = run->canary.checking || (has_turn && !rmqr_reader_at_end(reader)) ||
               (!wants_letters(run) && reader->ledger.owed > 0);
    if (due && rmqr_run_is_settled(run))
        resume(run);
}

/* Gives the link's socket to poll, or shortens the wait if there is no need to. */
static struct pollfd watch(const rmqr_link *link, bool reading, bool writing,
                           int64_t *deadline_ms) {
    if (!reading || !rmqr_link_ok(link))
        return (struct pollfd){.fd = -1};
    if (amqp_data_in_buffer(link->connection) || amqp_frames_enqueued(link->connection))
        *deadline_ms = 0;
    return (struct pollfd){.fd = amqp_get_sockfd(link->connection),
                           .events = (short)(writing ? POLLIN | POLLOUT : POLLIN)};
}

static void wait_for_work(rmqr_run *run, bool at_once) {
    rmqr_link_flush(&run->reader.link);
    rmqr_link_flush(&run->sender.link);
    int64_t now_ms = rmqr_now_ms();
    int64_t deadline_ms = at_once ? 0 : now_ms + TICK_MS;
    int64_t turn_ms = run->next_turn_ns / 1000000 + 1;
    if (turn_ms >= now_ms)
        deadline_ms = rmqr_min(deadline_ms, turn_ms);
    const rmqr_sender *renewer = &run->reader.renewer;
    struct pollfd watched[] = {
        {.fd = run->outbox.wakeup_fd, .events = POLLIN},
        watch(&run->reader.link, rmqr_reader_is_listening(&run->reader), false, &deadline_ms),
        watch(&run->sender.link, true, rmqr_sender_awaits_room(&run->sender), &deadline_ms),
        watch(&renewer->link, true, rmqr_sender_awaits_room(renewer), &deadline_ms),
    };
    if (poll(watched, 4, rmqr_ms_until(deadline_ms)) > 0 && watched[0].revents)
        rmqr_wakeup_clear(run->outbox.wakeup_fd);
}

static void tend_sender(rmqr_run *run) {
    rmqr_link *link = &run->sender.link;
    if (run->stopped && link->blocked && run->sender.unconfirmed > 0)
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_TIMEOUT,
                       "stopped while an alarm on the broker held up the confirms");
    rmqr_sender_wait(&run->sender, 0);
    if (link->error.status && !run->error.status)
        rmqr_error_set(&run->error, link->error.status, "cannot replay: %s", link->error.text);
}

static void work(rmqr_run *run) {
    for (;;) {
        run->stopped |= atomic_load(&run->scan->stopping) && needs_reader(run);
        /* The reader comes first, so that no ack goes to a channel that has just closed. */
        rmqr_reader_tend(&run->reader);
        if (run->action == RMQR_REPLAY)
            tend_sender(run);
        hand_over(run, false);
        int acted = 0;
        int64_t pause_at_ms = rmqr_now_ms() + TICK_MS;
        while (acted < MAX_LETTERS_AT_ONCE && rmqr_now_ms() < pause_at_ms &&
               (run->current || may_act(run)) && rmqr_act(run))
            acted++;
        rmqr_canary_tend(run);
        feed(run);
        if (!needs_reader(run) && rmqr_run_is_settled(run))
            return;
        wait_for_work(run, acted > 0 || run->reviewing);
    }
}

static rmqr_status open_sender(rmqr_run *run) {
    const rmqr_scan *scan = run->scan;
    const char *target = run->places->has_retries ? scan->options.queue : scan->target;
    run->sender.dropped = scan->dropped_headers;
    run->sender.dry_run = scan->dry_run;
    run->sender.note = scan->note;
    rmqr_status status = rmqr_sender_open(&run->sender, &run->error);
    return status || !*target ? status : rmqr_sender_find(&run->sender, target, &run->error);
}

static void settle_place(rmqr_reader *reader, rmqr_place *place) {
    place->ttl_ms = reader->traits.ttl_ms;
    if (!place->has_retries && reader->depth > 0 && rmqr_guess_queue(place->guess, place->name) &&
        rmqr_queue_look(&reader->link, place->guess, NULL, NULL))
        *place->guess = '\0';
}

static void read_queue(rmqr_run *run, rmqr_place *place) {
    const rmqr_scan *scan = run->scan;
    rmqr_reader *reader = &run->reader;
    rmqr_reader_init(reader, &scan->options,
                     (rmqr_subject){.name = place->name,
                                    .returns_to = place->has_retries ? scan->options.queue : NULL,
                                    .force = scan->force,
                                    .removes = run->action != RMQR_LOOK && !scan->dry_run,
                                    .stopping = &scan->stopping,
                                    .limit = scan->delivery_limit});
    bool open = !rmqr_reader_open(reader, &run->error);
    run->depth += reader->depth;
    if (place == run->places)
        run->began_unix_ms = rmqr_unix_ms();
    if (open) {
        settle_place(reader, place);
        run->place = place;
        rmqr_canary_start(run);
        work(run);
        hand_over(run, false);
        rmqr_reader_close(reader, run->error.status ? NULL : &run->error);
    }
    run->vanished += reader->missing;
    if (reader->subject.removes)
        run->unknown += rmqr_reader_unconfirmed(reader);
    if (reader->hastened > 0)
        rmqr_warn(run,
                  "%" PRIu64 " retries in '%s' have been read more than %" PRId64
                  " times, so the broker sends them back early",
                  reader->hastened, place->name, reader->traits.limit);
    rmqr_reader_destroy(reader);
    hand_over(run, false);
}

void *rmqr_pump(void *context) {
    rmqr_run *run = context;
    const rmqr_scan *scan = run->scan;
    rmqr_list_init(&run->settled);
    rmqr_sender_init(&run->sender, &scan->options, "replaying", rmqr_act_on_confirm, run);
    if (run->action == RMQR_REPLAY && !atomic_load(&scan->stopping))
        open_sender(run);
    for (size_t i = 0; i < run->place_count && wants_letters(run); i++) {
        run->stopped = atomic_load(&scan->stopping);
        if (!run->stopped)
            read_queue(run, &run->places[i]);
    }
    rmqr_sender_destroy(&run->sender);
    free(run->canary.targets);
    hand_over(run, true);
    return NULL;
}
