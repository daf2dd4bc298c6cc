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

/* Letters that are not back after this long, and a second more for each 100,000, have expired. */
#define RETURN_MS 1000

void rmqr_reader_init(rmqr_reader *reader, const rmqr_options *options, rmqr_subject subject) {
    *reader = (rmqr_reader){.subject = subject, .traits = {.limit = RMQR_NO_LIMIT}};
    rmqr_list_init(&reader->inbox);
    rmqr_link_init(&reader->link, options, "scanning", rmqr_reader_listener(reader));
    rmqr_renewal_init(reader);
}

void rmqr_reader_destroy(rmqr_reader *reader) {
    reader->closing = true;
    /* It would go with the connection, but not always before the next scan asks. */
    amqp_queue_delete_t release = {.queue = amqp_cstring_bytes(reader->pass.claim)};
    if (release.queue.len > 0)
        rmqr_link_call(&reader->link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DELETE_METHOD, &release, NULL,
                       NULL);
    rmqr_link_destroy(&reader->link);
    rmqr_reader_drop_inbox(reader);
    rmqr_renewal_destroy(reader);
    rmqr_ledger_release(&reader->ledger);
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
    return status ? rmqr_error_set(error, status, "cannot look at queue '%s': %s",
                                   reader->subject.name, cause.text)
                  : RMQR_OK;
}

static bool is_busy(const rmqr_reader *reader, rmqr_status of_look) {
    return of_look == RMQR_E_TIMEOUT && rmqr_link_ok(&reader->link);
}

/* The consumer timeout comes as a failed precondition. */
static bool has_timed_out(const rmqr_reader *reader) {
    return reader->link.error.status == RMQR_E_CONFLICT;
}

static void pause_briefly(rmqr_reader *reader) {
    rmqr_link_wait(&reader->link, -1, false, rmqr_now_ms() + POLL_MS);
}

/* A scan that cannot announce itself still respects others, who see it as a consumer. */
static rmqr_status claim(rmqr_reader *reader, rmqr_error *error) {
    rmqr_link *link = &reader->link;
    char lock[RMQR_NAME_SIZE];
    if (snprintf(lock, sizeof lock, "%s" RMQR_SCAN_SUFFIX, reader->subject.name) >=
        (int)sizeof lock)
        return RMQR_OK;
    amqp_queue_declare_t declare = {.queue = amqp_cstring_bytes(lock), .exclusive = true};
    rmqr_status status =
        rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DECLARE_METHOD, &declare, NULL, NULL);
    if (!status)
        memcpy(reader->pass.claim, lock, sizeof lock);
    if (status == RMQR_E_ACCESS)
        status = rmqr_queue_look(link, lock, NULL, NULL);
    if (!rmqr_link_ok(link))
        return rmqr_error_copy(error, &link->error);
    if (status != RMQR_E_BUSY)
        return RMQR_OK;
    return rmqr_error_set(error, status,
                          "another scan holds the letters of queue '%s': try again when it has "
                          "ended, and '%s' is gone",
                          reader->subject.name, lock);
}

static rmqr_status connect_to_dlq(rmqr_reader *reader, rmqr_error *error) {
    if (rmqr_link_open(&reader->link))
        return rmqr_error_copy(error, &reader->link.error);
    return look(reader, NULL, error);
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
    rmqr_status status = connect_to_dlq(reader, error);
    if (!status && !reader->subject.returns_to)
        status = refuse_main_queue(reader, error);
    if (!status)
        status = claim(reader, error);
    if (!status)
        status = look(reader, &depth, error);
    if (!status && depth.consumers > 0)
        status = rmqr_queue_count_settled(&reader->link, reader->subject.name, &depth, error);
    if (!status && depth.consumers > 0)
        status = rmqr_error_set(error, RMQR_E_BUSY,
                                "queue '%s' has consumers (%" PRIu32
                                "), whose letters a scan cannot see: check that it is the DLQ, "
                                "and stop them",
                                reader->subject.name, depth.consumers);
    /* An empty queue is never consumed from. */
    if (!status)
        status = depth.messages > 0
                     ? rmqr_probe(&reader->link, &reader->subject, &reader->traits, error)
                     : rmqr_probe_empty(&reader->link, &reader->subject, error);
    reader->depth = reader->unarrived = depth.messages;
    return status;
}

/*
 * The broker takes letters back some time after their channel has closed, and with them goes its
 * consumer. That can keep the queue too busy to answer, and then they are taken to be there.
 */
static rmqr_status await_return(rmqr_reader *reader, uint64_t due, uint64_t *found,
                                rmqr_error *error) {
    uint32_t most = 0;
    /* Retries leave all the time. */
    due = reader->subject.returns_to ? 0 : due;
    int64_t deadline_ms = 0;
    int64_t held_until_ms = rmqr_now_ms() + reader->link.options->network_timeout_ms;
    for (;; pause_briefly(reader)) {
        rmqr_depth depth = {0, 0};
        rmqr_error cause;
        rmqr_status status = look(reader, &depth, &cause);
        if (status && !is_busy(reader, status))
            return rmqr_error_copy(error, &cause);
        *found = status ? due : depth.messages;
        if (depth.messages >= due && depth.consumers == 0)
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

static void begin_pass(rmqr_reader *reader) {
    rmqr_ledger_rewind(&reader->ledger);
    reader->unarrived += reader->pass.passed_over;
    reader->pass = (rmqr_pass){0};
}

/* One more pass is one more read of every letter, and those that were kept are not renewed in it.
 */
static bool may_read_again(rmqr_reader *reader) {
    if (reader->subject.returns_to)
        return true;
    return !rmqr_renewal_has_begun(reader) &&
           !rmqr_is_worn(reader->link.options, &reader->subject, &reader->traits,
                         reader->most_returns + 1);
}

/* Starts a new pass, and counts what the last one has left in the DLQ. */
static rmqr_status reconnect(rmqr_reader *reader, rmqr_error *error) {
    rmqr_link *link = &reader->link;
    rmqr_error cause = link->error;
    rmqr_reader_drop_inbox(reader);
    rmqr_link_close(link);
    begin_pass(reader);

    rmqr_error next;
    rmqr_status status = connect_to_dlq(reader, &next);
    /* The old connection's claim takes a moment to go. */
    int64_t deadline_ms = rmqr_now_ms() + link->options->network_timeout_ms;
    if (!status)
        while ((status = claim(reader, &next)) == RMQR_E_BUSY && rmqr_now_ms() < deadline_ms)
            pause_briefly(reader);
    uint64_t due = reader->unarrived + reader->ledger.expected;
    uint64_t found = 0;
    if (!status)
        status = await_return(reader, due, &found, &next);
    if (status)
        return rmqr_error_set(error, status, "%s; then: %s", cause.text, next.text);
    rmqr_ledger_audit(&reader->ledger, found, due);
    reader->missing = found < due && !reader->subject.returns_to ? due - found : 0;
    return RMQR_OK;
}

rmqr_status rmqr_reader_resume(rmqr_reader *reader, rmqr_error *error) {
    const rmqr_error *cause = &reader->link.error;
    bool passing = has_timed_out(reader) || cause->status == RMQR_E_CONNECTION;
    if (!passing || !reader->pass.progressed)
        return rmqr_error_copy(error, cause);
    if (!may_read_again(reader))
        return rmqr_error_set(error, cause->status,
                              "not resuming, since each read counts towards the delivery limit: %s",
                              cause->text);
    return reconnect(reader, error);
}

/*
 * Lets the letters that are on their way arrive. A quorum queue delivers returned letters first and
 * adds to them at the end, so taking only some of those would turn their order round.
 */
static void take_the_rest(rmqr_reader *reader, const atomic_bool *hurry) {
    const rmqr_pass *pass = &reader->pass;
    int64_t deadline_ms = RMQR_NEVER;
    while (pass->windows > 0 && rmqr_link_ok(&reader->link) && !rmqr_reader_at_end(reader) &&
           rmqr_now_ms() < deadline_ms) {
        if (pass->window.unacked >= pass->window.prefetch && !rmqr_renewal_is_busy(reader) &&
            !rmqr_link_ok(&reader->renewer.link) && (reader->traits.classic || !pass->redelivered))
            return;
        if (deadline_ms == RMQR_NEVER && atomic_load(hurry) && !reader->subject.returns_to)
            deadline_ms = rmqr_now_ms() + HURRY_MS;
        rmqr_reader_fetch(reader);
        pause_briefly(reader);
        rmqr_renewal_tend(reader);
    }
}

static void finish_renewing(rmqr_reader *reader) {
    for (rmqr_renewal_tend(reader); rmqr_renewal_is_busy(reader); rmqr_renewal_tend(reader)) {
        rmqr_sender_wait(&reader->renewer, rmqr_now_ms() + POLL_MS);
        rmqr_link_wait(&reader->link, -1, false, 0);
    }
}

/* The fresh copies come to the last consumer too, and a cancel would turn round those on their way.
 */
static void let_copies_arrive(rmqr_reader *reader) {
    const rmqr_pass *pass = &reader->pass;
    finish_renewing(reader);
    int64_t deadline_ms = rmqr_now_ms() + HURRY_MS;
    while (rmqr_link_ok(&reader->link) && pass->newcomers < reader->renewed &&
           pass->window.active && pass->window.unacked < pass->window.prefetch &&
           rmqr_now_ms() < deadline_ms)
        pause_briefly(reader);
}

static rmqr_status put_back(rmqr_reader *reader, const atomic_bool *hurry, rmqr_error *error) {
    rmqr_link *link = &reader->link;
    reader->closing = true;
    rmqr_reader_drop_inbox(reader);
    take_the_rest(reader, hurry);
    let_copies_arrive(reader);
    rmqr_reader_close_window(reader);
    finish_renewing(reader);
    rmqr_reader_land_acks(reader);
    finish_renewing(reader);
    rmqr_depth depth = {0, 0};
    rmqr_status status = look(reader, &depth, error);

    /*
     * Closing the channel keeps the letters' order, and on RabbitMQ 3 a nack does not. But RabbitMQ
     * 4 counts a close as a failed delivery, and a retry would take that mark along to its worker.
     */
    amqp_basic_nack_t all = {.multiple = true, .requeue = true};
    if (reader->subject.returns_to && link->major_version >= 4 && reader->pass.unacked > 0)
        rmqr_link_send_method(link, RMQR_MAIN_CHANNEL, AMQP_BASIC_NACK_METHOD, &all);
    amqp_channel_close_t close = {.reply_code = AMQP_REPLY_SUCCESS};
    amqp_channel_open_t open = {amqp_empty_bytes};
    rmqr_link_call(link, RMQR_MAIN_CHANNEL, AMQP_CHANNEL_CLOSE_METHOD, &close, NULL, NULL);
    /* The link expects to close that channel itself. */
    if (rmqr_link_call(link, RMQR_MAIN_CHANNEL, AMQP_CHANNEL_OPEN_METHOD, &open, NULL, NULL))
        return rmqr_error_copy(error, &link->error);
    if (status && !is_busy(reader, status))
        return status;
    uint64_t due = depth.messages + reader->pass.unacked;
    uint64_t found = due;
    status = await_return(reader, due, &found, error);
    if (!status && found < due && !reader->subject.returns_to)
        reader->missing += due - found;
    return status;
}

rmqr_status rmqr_reader_restart(rmqr_reader *reader, const atomic_bool *hurry, rmqr_error *error) {
    if (!may_read_again(reader))
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "stopped: watching a replay takes further reads of '%s', which count "
                              "towards its delivery limit. Lift that, or replay in steps with "
                              "%s",
                              reader->subject.name, RMQR_OPTION(reader->link.options, "limit"));
    rmqr_status status = put_back(reader, hurry, error);
    if (status)
        return status;
    rmqr_pass last = reader->pass;
    begin_pass(reader);
    memcpy(reader->pass.claim, last.claim, sizeof last.claim);
    reader->pass.progressed = true;
    reader->closing = false;
    return RMQR_OK;
}

rmqr_status rmqr_reader_close(rmqr_reader *reader, const atomic_bool *hurry, rmqr_error *error) {
    rmqr_error cause;
    rmqr_status status = put_back(reader, hurry, &cause);
    if (has_timed_out(reader))
        status = reconnect(reader, &cause);
    if (status)
        return rmqr_error_copy(error, &cause);
    if (reader->unrenewed > 0)
        return rmqr_error_set(error, RMQR_E_REFUSED,
                              "%" PRIu64 " dead letters are near the delivery limit of '%s', and "
                              "could not be replaced by fresh copies: lift the limit before you "
                              "read it again. %s",
                              reader->unrenewed, reader->subject.name,
                              reader->renewer.link.error.text);
    uint64_t unsure = reader->ledger.unsure + (reader->pass.exhausted ? 0 : reader->ledger.surplus);
    if (unsure == 0)
        return RMQR_OK;
    return rmqr_error_set(error, RMQR_E_CONNECTION,
                          "acks may have been lost when the scan's channel closed: up to %" PRIu64
                          " of the letters counted as done may still be in '%s'. They were left "
                          "there, since each could also be an identical letter that is not done",
                          unsure, reader->subject.name);
}
