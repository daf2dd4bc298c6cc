/*
 * A run's own thread. It never waits for the callback, so heartbeats and acks go on while that
 * blocks, and it has the stack for headers nested as deep as a frame allows.
 */
#include "dlq/scan.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#include <inttypes.h>
#include <poll.h>

/* The longest wait, and so how soon a stop is noticed. */
#define TICK_MS 50

/* Between two looks at the sockets. */
#define MAX_LETTERS_AT_ONCE 256

/* Between two tries to get the letters back from another scan. */
#define RESUME_MS 1000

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

/* Each resumption reads the letters again, so it waits until there is work to do. */
static void resume_if_due(rmqr_run *run) {
    rmqr_reader *reader = &run->reader;
    bool has_turn = may_act(run) && rmqr_now_ns() >= run->next_turn_ns;
    bool due = run->canary.checking || (has_turn && !rmqr_reader_at_end(reader)) ||
               (!wants_letters(run) && reader->ledger.owed > 0);
    if (!due || !rmqr_run_is_settled(run) || rmqr_now_ms() < run->resume_at_ms)
        return;
    rmqr_error cause;
    if (rmqr_reader_resume(reader, &cause)) {
        run->error = cause;
    } else if (reader->released) {
        if (run->resume_at_ms == 0)
            rmqr_warn(&run->options, "the replay waits while another scan reads '%s'",
                      reader->subject.name);
        run->resume_at_ms = rmqr_now_ms() + RESUME_MS;
    }
}

static void feed(rmqr_run *run) {
    if (!rmqr_reader_ok(&run->reader)) {
        resume_if_due(run);
        return;
    }
    if (!wants_letters(run) && rmqr_run_is_settled(run))
        rmqr_reader_drop_inbox(&run->reader);
    rmqr_reader_fetch(&run->reader);
}

static struct pollfd watch(rmqr_link *link, bool for_room, int64_t *deadline_ms) {
    rmqr_link_flush(link);
    return rmqr_link_pollfd(link, for_room, deadline_ms);
}

static void wait_for_work(rmqr_run *run, bool at_once) {
    rmqr_reader *reader = &run->reader;
    rmqr_window_flush(reader);
    int64_t now_ms = rmqr_now_ms();
    int64_t deadline_ms = at_once ? 0 : now_ms + TICK_MS;
    int64_t turn_ms = run->next_turn_ns / 1000000 + 1;
    if (turn_ms >= now_ms)
        deadline_ms = rmqr_min(deadline_ms, turn_ms);
    struct pollfd watched[] = {
        {.fd = run->outbox.wakeup_fd, .events = POLLIN},
        watch(&run->sender.link, rmqr_sender_awaits_room(&run->sender), &deadline_ms),
        watch(&reader->renewer.link, rmqr_sender_awaits_room(&reader->renewer), &deadline_ms),
        rmqr_reader_is_listening(reader) ? watch(&reader->link, false, &deadline_ms)
                                         : (struct pollfd){.fd = -1},
    };
    if (poll(watched, 4, rmqr_ms_until(deadline_ms)) > 0 && watched[0].revents)
        rmqr_wakeup_clear(run->outbox.wakeup_fd);
}

static void tend_reader(rmqr_reader *reader) {
    rmqr_reader_listen(reader);
    if (!rmqr_reader_ok(reader)) {
        /* Or the letters that the broker has taken back would come to this window. */
        rmqr_window_close(reader);
        rmqr_reader_drop_inbox(reader);
    }
    rmqr_sender_wait(&reader->renewer, 0);
}

static void tend_sender(rmqr_run *run) {
    rmqr_link *link = &run->sender.link;
    if (run->stopped && link->blocked && !rmqr_pipeline_idle(&run->sender.pipeline))
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_TIMEOUT,
                       "stopped while an alarm on the broker held up the confirms");
    rmqr_sender_wait(&run->sender, 0);
    if (link->error.status && !run->error.status)
        rmqr_error_set(&run->error, link->error.status, "cannot replay: %s", link->error.text);
}

static void work(rmqr_run *run) {
    for (;;) {
        if (atomic_load(&run->scan->stopping) && needs_reader(run))
            run->stopped = true;
        /* The reader comes first, so that no ack goes to a channel that has just closed. */
        tend_reader(&run->reader);
        tend_sender(run);
        rmqr_hand_over(run, false);
        int acted = 0;
        int64_t pause_at_ms = rmqr_now_ms() + TICK_MS;
        while (acted < MAX_LETTERS_AT_ONCE && rmqr_now_ms() < pause_at_ms &&
               (run->current || may_act(run)) && rmqr_act(run))
            acted++;
        rmqr_canary_tend(run);
        if (needs_reader(run))
            feed(run);
        if (!needs_reader(run) && rmqr_run_is_settled(run))
            return;
        wait_for_work(run, acted > 0 || run->reviewing);
    }
}

static void open_sender(rmqr_run *run) {
    const rmqr_scan *scan = run->scan;
    const char *queue = run->places->has_retries ? scan->options.queue : scan->target;
    rmqr_target *target = NULL;
    run->sender.dropped = scan->dropped_headers;
    run->sender.dry_run = scan->dry_run;
    run->sender.note = scan->note;
    if (!rmqr_sender_open(&run->sender, &run->error) && *queue)
        rmqr_sender_find(&run->sender, queue, &target, &run->error);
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
    rmqr_subject subject = {.name = place->name,
                            .returns_to = place->has_retries ? scan->options.queue : NULL,
                            .force = scan->force,
                            .removes = run->action != RMQR_LOOK && !scan->dry_run,
                            .stopping = &scan->stopping,
                            .limit = scan->delivery_limit};
    rmqr_error cause;
    rmqr_status status = rmqr_reader_open(reader, &run->options, subject, &cause);
    run->depth += reader->depth;
    if (place == run->places)
        run->began_unix_ms = rmqr_unix_ms();
    if (!status) {
        settle_place(reader, place);
        run->place = place;
        rmqr_canary_start(run);
        work(run);
        rmqr_hand_over(run, false);
        status = rmqr_reader_close(reader, &cause);
    }
    if (status && !run->error.status)
        run->error = cause;
    run->vanished += reader->missing;
    if (subject.removes)
        run->unknown += rmqr_reader_unconfirmed(reader);
    if (reader->hastened > 0)
        rmqr_warn(&run->options,
                  "%" PRIu64 " retries in '%s' have been read more than %" PRId64
                  " times, so the broker sends them back early",
                  reader->hastened, place->name, reader->traits.limit);
    rmqr_reader_destroy(reader);
}

void *rmqr_pump(void *context) {
    rmqr_run *run = context;
    if (run->action == RMQR_REPLAY && !atomic_load(&run->scan->stopping))
        open_sender(run);
    for (size_t i = 0; i < run->place_count && wants_letters(run); i++) {
        run->stopped = atomic_load(&run->scan->stopping);
        if (!run->stopped)
            read_queue(run, &run->places[i]);
    }
    rmqr_link_close(&run->sender.link);
    rmqr_hand_over(run, true);
    return NULL;
}
