/* How a reader begins, resumes and ends. */
#include "dlq/reader.h"

#include "base/clock.h"
#include "base/error.h"
#include "topology/topology.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define POLL_MS 10
#define HURRY_MS 2000

#define RECONNECT_POLL_MS 500

/* A worker's upkeep has the lock for a moment. */
#define LOCK_PATIENCE_MS 2000

/* Letters that are not back after this long, and a second more for each 100,000, have expired. */
#define RETURN_MS 1000

#define UNCOUNTED UINT64_MAX

void rmqr_reader_init(rmqr_reader *reader, const rmqr_options *options, rmqr_subject subject) {
    *reader = (rmqr_reader){.subject = subject, .traits = {.limit = RMQR_NO_LIMIT}};
    rmqr_list_init(&reader->inbox);
    rmqr_link_init(&reader->link, options, "scanning",
                   (rmqr_listener){rmqr_reader_hear_message, NULL, reader});
    reader->link.on_queue_method = rmqr_window_hear_method;
    reader->link.queue_channels = 1;
    rmqr_renewal_init(reader);
}

void rmqr_reader_destroy(rmqr_reader *reader) {
    reader->pass.closing = true;
    rmqr_lock_release(&reader->lock, &reader->link);
    rmqr_link_destroy(&reader->link);
    rmqr_reader_drop_inbox(reader);
    rmqr_renewal_destroy(reader);
    rmqr_ledger_release(&reader->ledger);
}

static rmqr_status fail_to_read(const rmqr_reader *reader, const rmqr_error *cause,
                                rmqr_error *error) {
    return rmqr_error_set(error, cause->status, "could not read queue '%s': %s",
                          reader->subject.name, cause->text);
}

static rmqr_status look(rmqr_reader *reader, rmqr_depth *depth, rmqr_error *error) {
    rmqr_error cause;
    rmqr_status status = depth
                             ? rmqr_queue_count(&reader->link, reader->subject.name, depth, &cause)
                             : rmqr_queue_look(&reader->link, reader->subject.name, NULL, &cause);
    if (status == RMQR_E_NOT_FOUND)
        return rmqr_error_set(error, status,
                              "there is no queue '%s': check its name, and the vhost in the URL",
                              reader->subject.name);
    return status ? fail_to_read(reader, &cause, error) : RMQR_OK;
}

/* A quorum queue with no leader is counted as empty. */
static rmqr_status prove(rmqr_reader *reader, rmqr_depth *depth, rmqr_error *error) {
    rmqr_error cause;
    if (reader->traits.classic ||
        !rmqr_queue_prove_depth(&reader->link, reader->subject.name, depth, &cause))
        return RMQR_OK;
    return fail_to_read(reader, &cause, error);
}

static bool is_busy(const rmqr_reader *reader, rmqr_status of_look) {
    return of_look == RMQR_E_TIMEOUT && rmqr_link_ok(&reader->link);
}

static void pause_ms(rmqr_reader *reader, int64_t length_ms) {
    rmqr_link_wait(&reader->link, -1, false, rmqr_now_ms() + length_ms);
}

/* Takes the lock, and counts the letters once nobody else holds any. */
static rmqr_status claim(rmqr_reader *reader, rmqr_depth *depth, rmqr_error *error) {
    const char *name = reader->subject.name;
    rmqr_status status =
        rmqr_lock_take(&reader->lock, &reader->link, name, LOCK_PATIENCE_MS, error);
    if (!status)
        status = look(reader, depth, error);
    if (!status)
        status = prove(reader, depth, error);
    if (!status && depth->consumers > 0)
        status = rmqr_queue_count_settled(&reader->link, name, depth, error);
    if (status || depth->consumers == 0)
        return status;
    return rmqr_error_set(error, RMQR_E_BUSY,
                          "queue '%s' has consumers (%" PRIu32
                          "), whose letters a scan cannot see: check that it is the DLQ, "
                          "and stop them, unless it is auto-delete: that would delete it",
                          name, depth->consumers);
}

/*
 * The channels open before any letter is taken, because a broker that limits them, for a user or a
 * node, does not say so in advance: it closes the connection. So this gives up the lock.
 */
static rmqr_status reopen_with_channels(rmqr_reader *reader, uint32_t letters, rmqr_error *error) {
    enum { SMALL_WINDOWS = 3, FEWER = 4 };
    rmqr_link *link = &reader->link;
    int agreed = amqp_get_channel_max(link->connection);
    int64_t most = agreed > 0 ? agreed - RMQR_SIDE_CHANNEL : RMQR_MAX_SCAN_CHANNELS;
    int64_t wanted = rmqr_min(letters / RMQR_CHANNEL_LETTERS + SMALL_WINDOWS,
                              rmqr_min(most, RMQR_MAX_SCAN_CHANNELS));
    rmqr_lock_release(&reader->lock, link);
    rmqr_link_close(link);
    for (;; wanted /= FEWER) {
        link->queue_channels = (int)rmqr_max(wanted, 1);
        if (!rmqr_link_open(link))
            return RMQR_OK;
        if (link->queue_channels == 1)
            return rmqr_error_copy(error, &link->error);
    }
}

/* With its workers down, a main queue has no consumers to give it away. */
static rmqr_status refuse_main_queue(rmqr_reader *reader, rmqr_error *error) {
    char own[RMQR_NAME_SIZE];
    if (snprintf(own, sizeof own, "%s" RMQR_DLQ_SUFFIX, reader->subject.name) >= (int)sizeof own ||
        rmqr_queue_look(&reader->link, own, NULL, NULL))
        return RMQR_OK;
    return rmqr_error_set(error, RMQR_E_CONFLICT,
                          "'%s' is a work queue and not a DLQ: its dead letters are in '%s'",
                          reader->subject.name, own);
}

rmqr_status rmqr_reader_open(rmqr_reader *reader, rmqr_error *error) {
    rmqr_depth depth = {0, 0};
    if (rmqr_link_open(&reader->link))
        return rmqr_error_copy(error, &reader->link.error);
    rmqr_status status = look(reader, NULL, error);
    if (!status && !reader->subject.returns_to)
        status = refuse_main_queue(reader, error);
    if (!status)
        status = claim(reader, &depth, error);
    if (!status && reader->subject.removes && depth.messages > RMQR_CHANNEL_LETTERS) {
        status = reopen_with_channels(reader, depth.messages, error);
        if (!status)
            status = claim(reader, &depth, error);
    }
    if (!status)
        status = depth.messages > 0
                     ? rmqr_probe(&reader->link, &reader->subject, &reader->traits, error)
                     : rmqr_probe_empty(&reader->link, &reader->subject, error);
    /* After the probe, which needs the room more where a vhost's queues are limited. */
    if (!status && depth.messages > 0)
        rmqr_lock_sign(&reader->lock, &reader->link);
    reader->depth = reader->unarrived = depth.messages;
    return status;
}

/*
 * The broker takes letters back some time after their channel has closed, and with them goes its
 * consumer. `*found` is UNCOUNTED if that keeps the queue too busy to answer.
 */
static rmqr_status await_return(rmqr_reader *reader, uint64_t due, uint64_t *found,
                                rmqr_error *error) {
    uint32_t most = 0;
    /* Retries leave all the time. */
    due = reader->subject.returns_to ? 0 : due;
    int64_t deadline_ms = 0;
    int64_t held_until_ms = rmqr_now_ms() + reader->link.options->network_timeout_ms;
    for (;; pause_ms(reader, POLL_MS)) {
        rmqr_depth depth = {0, 0};
        rmqr_error cause;
        rmqr_status status = look(reader, &depth, &cause);
        if (!status && reader->depth > 0)
            status = prove(reader, &depth, &cause);
        if (status && !is_busy(reader, status))
            return rmqr_error_copy(error, &cause);
        *found = status ? UNCOUNTED : depth.messages;
        if (!status && depth.messages >= due && depth.consumers == 0)
            return RMQR_OK;
        bool held = *found < due && depth.consumers > 0 && rmqr_now_ms() < held_until_ms;
        if (deadline_ms == 0 || held || (depth.messages > most && most < due)) {
            most = depth.messages;
            deadline_ms = rmqr_now_ms() + RETURN_MS + (int64_t)(due / 100);
        } else if (rmqr_now_ms() >= deadline_ms) {
            return RMQR_OK;
        }
    }
}

/*
 * Lets the letters that are on their way arrive. A quorum queue delivers returned letters first and
 * adds to them at the end, so taking only some of those would turn their order round.
 */
static void take_the_rest(rmqr_reader *reader) {
    const rmqr_pass *pass = &reader->pass;
    int64_t deadline_ms = RMQR_NEVER;
    while (pass->windows > 0 && rmqr_reader_ok(reader) && !rmqr_reader_at_end(reader) &&
           rmqr_now_ms() < deadline_ms) {
        if (pass->window.unacked >= pass->window.prefetch && !rmqr_renewal_is_busy(reader) &&
            !rmqr_link_ok(&reader->renewer.link) && (reader->traits.classic || !pass->redelivered))
            return;
        if (deadline_ms == RMQR_NEVER && atomic_load(reader->subject.stopping) &&
            !reader->subject.returns_to)
            deadline_ms = rmqr_now_ms() + HURRY_MS;
        rmqr_reader_fetch(reader);
        pause_ms(reader, POLL_MS);
        rmqr_renewal_tend(reader);
    }
}

static void finish_renewing(rmqr_reader *reader) {
    for (rmqr_renewal_tend(reader); rmqr_renewal_is_busy(reader); rmqr_renewal_tend(reader)) {
        rmqr_sender_wait(&reader->renewer, rmqr_now_ms() + POLL_MS);
        rmqr_link_wait(&reader->link, -1, false, 0);
    }
}

/* The fresh copies come to the last consumer too, and a cancel would reorder those under way. */
static void let_copies_arrive(rmqr_reader *reader) {
    const rmqr_pass *pass = &reader->pass;
    finish_renewing(reader);
    int64_t deadline_ms = rmqr_now_ms() + HURRY_MS;
    while (rmqr_reader_ok(reader) && pass->newcomers < reader->renewed && pass->window.active &&
           pass->window.unacked < pass->window.prefetch && rmqr_now_ms() < deadline_ms)
        pause_ms(reader, POLL_MS);
}

/* Why the pass cannot go on. Its status is RMQR_OK if it can. */
static const rmqr_error *trouble(const rmqr_reader *reader) {
    return reader->link.error.status ? &reader->link.error : &reader->pass.cut;
}

/* The acks are confirmed once the queue has answered after the last of its channels has closed. */
static rmqr_status put_back(rmqr_reader *reader, rmqr_error *error) {
    rmqr_pass *pass = &reader->pass;
    pass->closing = true;
    rmqr_reader_drop_inbox(reader);
    take_the_rest(reader);
    let_copies_arrive(reader);
    rmqr_window_close(reader);
    finish_renewing(reader);
    rmqr_window_land_acks(reader);
    finish_renewing(reader);
    rmqr_depth depth = {0, 0};
    rmqr_status status = look(reader, &depth, error);
    rmqr_window_close_channels(reader);
    if (trouble(reader)->status)
        return fail_to_read(reader, trouble(reader), error);
    if (status && !is_busy(reader, status))
        return status;
    uint64_t due = depth.messages + pass->unacked;
    uint64_t found = UNCOUNTED;
    status = await_return(reader, due, &found, error);
    if (!status && found != UNCOUNTED)
        pass->confirmed_acks = pass->acks;
    if (!status && found < due && !reader->subject.returns_to)
        reader->missing += due - found;
    return status;
}

static uint64_t doubted_acks(const rmqr_reader *reader) {
    const rmqr_pass *pass = &reader->pass;
    return pass->acks - pass->confirmed_acks + (pass->exhausted ? 0 : reader->ledger.doubts);
}

uint64_t rmqr_reader_unconfirmed(const rmqr_reader *reader) {
    return doubted_acks(reader) + reader->ledger.owed + reader->ledger.unsure;
}

static void end_pass(rmqr_reader *reader) {
    reader->ledger.doubts = doubted_acks(reader);
    rmqr_ledger_rewind(&reader->ledger);
    reader->unarrived += reader->pass.passed_over;
    reader->pass = (rmqr_pass){0};
}

static rmqr_status reconnect(rmqr_reader *reader, rmqr_error *error) {
    rmqr_link *link = &reader->link;
    reader->lock = (rmqr_lock){0};
    memset(reader->closed, 0, sizeof reader->closed);
    int64_t deadline_ms = rmqr_now_ms() + link->options->network_timeout_ms;
    while (rmqr_link_reconnect(link) != RMQR_LINK_OPENED) {
        if (rmqr_now_ms() >= deadline_ms || link->error.status == RMQR_E_NO_MEMORY)
            return rmqr_error_copy(error, &link->error);
        pause_ms(reader, RECONNECT_POLL_MS);
    }
    return RMQR_OK;
}

/* After trouble: counts what the pass has left in the queue, to learn whether acks were lost. */
static rmqr_status recover(rmqr_reader *reader, rmqr_error *error) {
    rmqr_link *link = &reader->link;
    end_pass(reader);
    rmqr_status status = rmqr_link_ok(link) ? RMQR_OK : reconnect(reader, error);
    /* The old connection's lock takes a moment to go. */
    if (!status)
        status = rmqr_lock_take(&reader->lock, link, reader->subject.name,
                                link->options->network_timeout_ms, error);
    uint64_t due = reader->unarrived + reader->ledger.expected;
    uint64_t found = UNCOUNTED;
    if (!status)
        status = await_return(reader, due, &found, error);
    if (status || found == UNCOUNTED)
        return status;
    rmqr_ledger_audit(&reader->ledger, found, due);
    reader->missing = found < due && !reader->subject.returns_to ? due - found : 0;
    return RMQR_OK;
}

/* The consumer timeout comes as a failed precondition. */
static bool will_pass(const rmqr_error *cause) {
    return cause->status == RMQR_E_CONFLICT || cause->status == RMQR_E_CONNECTION;
}

/* A further pass is a further read of every letter, and those that were kept are not renewed. */
static bool may_read_again(rmqr_reader *reader) {
    if (reader->subject.returns_to)
        return true;
    return !rmqr_renewal_has_begun(reader) &&
           !rmqr_is_worn(reader->link.options, &reader->subject, &reader->traits,
                         reader->most_returns + 1);
}

rmqr_status rmqr_reader_release(rmqr_reader *reader, rmqr_error *error) {
    rmqr_status status = put_back(reader, error);
    if (status)
        return status;
    end_pass(reader);
    rmqr_lock_release(&reader->lock, &reader->link);
    reader->released = true;
    return RMQR_OK;
}

static rmqr_status resume_released(rmqr_reader *reader, rmqr_error *error) {
    rmqr_link *link = &reader->link;
    if (!may_read_again(reader))
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "stopped: watching a replay takes further reads of '%s', which count "
                              "towards its delivery limit. Lift that, or replay in steps with %s",
                              reader->subject.name, RMQR_OPTION(link->options, "limit"));
    rmqr_status status = rmqr_link_ok(link) ? RMQR_OK : reconnect(reader, error);
    if (status || rmqr_lock_take(&reader->lock, link, reader->subject.name, 0, NULL))
        return status;
    rmqr_lock_sign(&reader->lock, link);
    reader->released = false;
    reader->pass.progressed = true;
    return RMQR_OK;
}

rmqr_status rmqr_reader_resume(rmqr_reader *reader, rmqr_error *error) {
    if (reader->released)
        return resume_released(reader, error);
    rmqr_error cause = *trouble(reader);
    if (!will_pass(&cause) || !reader->pass.progressed)
        return fail_to_read(reader, &cause, error);
    if (!may_read_again(reader))
        return rmqr_error_set(error, cause.status,
                              "not resuming, since each read counts towards the delivery limit: %s",
                              cause.text);
    put_back(reader, NULL);
    rmqr_error next;
    if (recover(reader, &next))
        return rmqr_error_set(error, next.status, "%s; then: %s", cause.text, next.text);
    rmqr_lock_sign(&reader->lock, &reader->link);
    return RMQR_OK;
}

rmqr_status rmqr_reader_close(rmqr_reader *reader, rmqr_error *error) {
    rmqr_error cause;
    rmqr_status status = reader->released ? RMQR_OK : put_back(reader, &cause);
    if (status && rmqr_link_ok(&reader->link) && will_pass(&reader->pass.cut))
        status = recover(reader, &cause);
    if (status)
        return rmqr_error_copy(error, &cause);
    if (reader->unrenewed > 0)
        return rmqr_error_set(error, RMQR_E_REFUSED,
                              "%" PRIu64 " dead letters are near the delivery limit of '%s', and "
                              "could not be replaced by fresh copies: lift the limit before you "
                              "read it again. %s",
                              reader->unrenewed, reader->subject.name,
                              reader->renewer.link.error.text);
    uint64_t unconfirmed = rmqr_reader_unconfirmed(reader);
    if (unconfirmed == 0)
        return RMQR_OK;
    return rmqr_error_set(error, RMQR_E_CONNECTION,
                          "the broker has not confirmed every ack: up to %" PRIu64
                          " of the letters that were dealt with may still be in '%s'. They were "
                          "left there, since each could also be an identical letter that was not",
                          unconfirmed, reader->subject.name);
}
