/*
 * A run's own thread. It never waits for the callback, so heartbeats and acks go on while that
 * blocks, and it has the stack for headers nested as deep as a frame allows.
 */
#include "dlq/scan.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#include <poll.h>

/* The longest wait, and so how soon a stop is noticed. */
#define TICK_MS 50

/* Between two looks at the sockets. */
#define MAX_LETTERS_AT_ONCE 256

static void hand_over(rmqr_run *run, bool last) {
    rmqr_outbox *outbox = &run->outbox;
    pthread_mutex_lock(&outbox->lock);
    if (last || !rmqr_list_empty(&run->settled))
        pthread_cond_signal(&outbox->changed);
    rmqr_list_splice(&outbox->items, &run->settled);
    outbox->bytes += run->settled_bytes;
    outbox->depth = run->reader.depth;
    outbox->examined = run->examined;
    outbox->closed = last;
    run->settled_bytes = 0;
    run->outbox_bytes = outbox->bytes;
    pthread_mutex_unlock(&outbox->lock);
}

static bool wants_letters(const rmqr_run *run) {
    return !run->stopped && !run->error.status && run->done < run->scan->limit;
}

static bool may_act(const rmqr_run *run) {
    return wants_letters(run) && run->outbox_bytes + run->settled_bytes < RMQR_MAX_UNREPORTED_BYTES;
}

/* A letter whose copy is safe is worth one more connection, even after a stop. */
static bool needs_reader(const rmqr_run *run) {
    return !rmqr_reader_at_end(&run->reader) && !run->error.status &&
           (wants_letters(run) || run->reader.ledger.owed > 0);
}

static void feed(rmqr_run *run) {
    rmqr_reader *reader = &run->reader;
    if (!needs_reader(run))
        return;
    if (rmqr_link_ok(&reader->link)) {
        if (!wants_letters(run) && run->sender.unconfirmed == 0)
            rmqr_reader_drop_inbox(reader);
        rmqr_reader_fetch(reader);
        return;
    }
    /* Each resumption looks at the letters again, so it waits until there is work to do. */
    bool due = may_act(run) && rmqr_now_ns() >= run->next_turn_ns;
    if (run->sender.unconfirmed == 0 && (due || !wants_letters(run)))
        rmqr_reader_resume(reader, &run->error);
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
    struct pollfd watched[] = {
        {.fd = run->outbox.wakeup_fd, .events = POLLIN},
        watch(&run->reader.link, rmqr_reader_is_listening(&run->reader), false, &deadline_ms),
        watch(&run->sender.link, true, rmqr_sender_awaits_room(&run->sender), &deadline_ms),
    };
    if (poll(watched, 3, rmqr_ms_until(deadline_ms)) > 0 && watched[0].revents)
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
        while (acted < MAX_LETTERS_AT_ONCE && may_act(run) && rmqr_act(run))
            acted++;
        feed(run);
        if (!needs_reader(run) && run->sender.unconfirmed == 0)
            return;
        wait_for_work(run, acted > 0);
    }
}

static rmqr_status open_links(rmqr_run *run) {
    const rmqr_scan *scan = run->scan;
    rmqr_status status = RMQR_OK;
    if (run->action == RMQR_REPLAY)
        status = rmqr_sender_open(&run->sender, &run->error);
    if (!status && run->action == RMQR_REPLAY && *scan->target)
        status = rmqr_sender_find(&run->sender, scan->target, &run->error);
    return status ? status : rmqr_reader_open(&run->reader, scan->force, &run->error);
}

void *rmqr_pump(void *context) {
    rmqr_run *run = context;
    const rmqr_scan *scan = run->scan;
    rmqr_list_init(&run->settled);
    rmqr_reader_init(&run->reader, &scan->options, scan->dlq);
    rmqr_sender_init(&run->sender, &scan->options, "replaying", rmqr_act_on_confirm, run);
    run->stopped = atomic_load(&scan->stopping);
    bool open = !run->stopped && !open_links(run);
    run->began_unix_ms = rmqr_unix_ms();
    if (open)
        work(run);
    rmqr_sender_destroy(&run->sender);
    hand_over(run, false);
    if (open)
        rmqr_reader_close(&run->reader, &scan->stopping, run->error.status ? NULL : &run->error);
    rmqr_reader_destroy(&run->reader);
    hand_over(run, true);
    return NULL;
}
