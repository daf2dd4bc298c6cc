/* How a reader begins, resumes and ends. */
#include "dlq/reader.h"

#include "base/clock.h"
#include "base/error.h"

#include <inttypes.h>
#include <string.h>

/* How long the end of a pass waits for letters that it does not want. */
#define HURRY_MS 2000

/* A scan that has just ended, or been killed, has the lock for a moment longer. */
#define LOCK_PATIENCE_MS 2000

#define UNCOUNTED UINT64_MAX

/* Turns the cause in `error`, if there is one, into what the user is told. */
static rmqr_status explain(const rmqr_reader *reader, rmqr_status status, rmqr_error *error) {
    const char *name = reader->subject.name;
    if (status == RMQR_E_NOT_FOUND)
        return rmqr_error_set(error, status,
                              "there is no queue '%s': check its name, and the vhost in the URL",
                              name);
    if (status)
        rmqr_error_set(error, status, "could not read queue '%s': %s", name, error->text);
    return status;
}

/* A quorum queue with no leader is counted as empty, so such a count needs proof. */
static rmqr_status count(rmqr_reader *reader, rmqr_depth *depth, rmqr_error *error) {
    rmqr_status status = rmqr_queue_count(&reader->link, reader->subject.name, depth, error);
    if (!status && !reader->traits.classic)
        status = rmqr_queue_prove_depth(&reader->link, reader->subject.name, depth, error);
    return explain(reader, status, error);
}

static bool is_busy(const rmqr_reader *reader, rmqr_status of_count) {
    return of_count == RMQR_E_TIMEOUT && rmqr_link_ok(&reader->link);
}

/* Takes the lock, and counts the letters once nobody else holds any. */
static rmqr_status claim(rmqr_reader *reader, rmqr_depth *depth, rmqr_error *error) {
    const char *name = reader->subject.name;
    rmqr_status status =
        rmqr_queue_lock_take(&reader->lock, &reader->link, name, LOCK_PATIENCE_MS, error);
    if (!status)
        status = count(reader, depth, error);
    if (!status && depth->consumers > 0)
        status =
            explain(reader, rmqr_queue_count_settled(&reader->link, name, depth, error), error);
    if (status || depth->consumers == 0)
        return status;
    return rmqr_error_set(error, RMQR_E_BUSY,
                          "queue '%s' has consumers (%" PRIu32
                          "), whose letters a scan cannot see: check that it is the DLQ, "
                          "and stop them, unless it is auto-delete: that would delete it. If a "
                          "node failed during an earlier scan, restart the node that leads the "
                          "queue",
                          name, depth->consumers);
}

static void sign_lock(rmqr_reader *reader) {
    rmqr_queue_lock_sign(&reader->lock, &reader->link, reader->renewer.who);
}

/* Learns what reading would do to the queue that has been claimed. */
static rmqr_status survey(rmqr_reader *reader, rmqr_depth depth, rmqr_error *error) {
    reader->depth = reader->unarrived = depth.messages;
    if (depth.messages == 0)
        return rmqr_probe_empty(&reader->link, &reader->subject, error);
    rmqr_status status = rmqr_probe(&reader->link, &reader->subject, &reader->traits, error);
    /* After the probe, which needs the room more where a vhost's queues are limited. */
    if (!status)
        sign_lock(reader);
    return status;
}

static void use_fewer_channels(rmqr_link *link) {
    link->queue_channels = (int)rmqr_max(link->queue_channels / 4, 1);
}

/*
 * The channels open before any letter is taken, because a broker that limits them, for a user or a
 * node, does not say so in advance: it closes the connection. Its count lags, so it may do that
 * only when a later channel opens. So this claims the queue again, until the connection lasts.
 */
static rmqr_status survey_with_channels(rmqr_reader *reader, rmqr_depth depth, rmqr_error *error) {
    enum { SMALL_WINDOWS = 3 };
    rmqr_link *link = &reader->link;
    int agreed = amqp_get_channel_max(link->connection);
    int64_t most = agreed > 0 ? agreed - RMQR_SIDE_CHANNEL : RMQR_MAX_SCAN_CHANNELS;
    int64_t wanted = rmqr_min(depth.messages / RMQR_CHANNEL_LETTERS + SMALL_WINDOWS,
                              rmqr_min(most, RMQR_MAX_SCAN_CHANNELS));
    for (link->queue_channels = (int)rmqr_max(wanted, 1);; use_fewer_channels(link)) {
        rmqr_queue_lock_release(&reader->lock, link);
        rmqr_link_close(link);
        rmqr_status status = rmqr_link_open(link) ? rmqr_error_copy(error, &link->error)
                                                  : claim(reader, &depth, error);
        if (!status)
            status = survey(reader, depth, error);
        if (rmqr_link_ok(link) || link->queue_channels == 1)
            return status;
    }
}

/* With its workers down, a main queue has no consumers to give it away. */
static rmqr_status refuse_main_queue(rmqr_link *link, const char *name, rmqr_error *error) {
    char own[RMQR_NAME_SIZE];
    if (!rmqr_name_dlq(own, name) || rmqr_queue_look(link, own, NULL, NULL))
        return RMQR_OK;
    return rmqr_error_set(error, RMQR_E_CONFLICT,
                          "'%s' is a work queue and not a DLQ: its dead letters are in '%s'", name,
                          own);
}

rmqr_status rmqr_reader_open(rmqr_reader *reader, const rmqr_options *options, rmqr_subject subject,
                             rmqr_error *error) {
    rmqr_link *link = &reader->link;
    *reader = (rmqr_reader){.subject = subject, .traits = {.limit = RMQR_NO_LIMIT}};
    rmqr_list_init(&reader->inbox);
    rmqr_sender_init(&reader->renewer, options, "renewing", rmqr_renewal_hear_confirm, reader);
    rmqr_link_init(link, options, "scanning",
                   (rmqr_listener){rmqr_reader_hear_message, NULL, reader});
    link->on_queue_method = rmqr_window_hear_method;
    link->queue_channels = 1;
    if (rmqr_link_open(link))
        return rmqr_error_copy(error, &link->error);

    rmqr_depth depth = {0, 0};
    rmqr_status status = explain(reader, rmqr_queue_look(link, subject.name, NULL, error), error);
    if (!status && !subject.returns_to)
        status = refuse_main_queue(link, subject.name, error);
    if (!status)
        status = claim(reader, &depth, error);
    if (status)
        return status;
    if (subject.removes && depth.messages > RMQR_CHANNEL_LETTERS)
        return survey_with_channels(reader, depth, error);
    return survey(reader, depth, error);
}

void rmqr_reader_destroy(rmqr_reader *reader) {
    rmqr_queue_lock_release(&reader->lock, &reader->link);
    rmqr_link_destroy(&reader->link);
    rmqr_reader_drop_inbox(reader);
    rmqr_sender_destroy(&reader->renewer);
    rmqr_replacement_release(&reader->replacement);
    rmqr_ledger_release(&reader->ledger);
}

/* Waits a moment. Letters that arrive now stay in the queue. */
static void linger(rmqr_reader *reader) {
    rmqr_window_flush(reader);
    rmqr_link_wait(&reader->link, -1, false, rmqr_now_ms() + RMQR_SCAN_POLL_MS);
    rmqr_reader_drop_inbox(reader);
    rmqr_sender_wait(&reader->renewer, 0);
}

/*
 * The broker takes letters back some time after their channel has closed, and with them goes its
 * consumer. `*found` is UNCOUNTED if that keeps the queue too busy to answer.
 */
static rmqr_status await_return(rmqr_reader *reader, uint64_t due, uint64_t *found,
                                rmqr_error *error) {
    uint32_t most = 0;
    int64_t deadline_ms = 0;
    int64_t held_until_ms = rmqr_now_ms() + reader->link.options->network_timeout_ms;
    for (;; linger(reader)) {
        rmqr_depth depth = {0, 0};
        rmqr_status status = count(reader, &depth, error);
        if (status && !is_busy(reader, status))
            return status;
        *found = status ? UNCOUNTED : depth.messages;
        if (!status && depth.messages >= due && depth.consumers == 0)
            return RMQR_OK;
        bool held = *found < due && depth.consumers > 0 && rmqr_now_ms() < held_until_ms;
        if (deadline_ms == 0 || held || (depth.messages > most && most < due)) {
            most = depth.messages;
            /* With a second more for each 100,000. Those that are not back then have expired. */
            deadline_ms = rmqr_now_ms() + RMQR_RETURN_MS + (int64_t)(due / 100);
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
    rmqr_reader_drop_inbox(reader);
    while (rmqr_reader_ok(reader) && !rmqr_reader_at_end(reader) && rmqr_now_ms() < deadline_ms) {
        bool needs_all =
            rmqr_link_ok(&reader->renewer.link) || (pass->redelivered && !reader->traits.classic);
        if (pass->window.unacked >= pass->window.prefetch && !needs_all)
            return;
        if (deadline_ms == RMQR_NEVER && atomic_load(reader->subject.stopping) &&
            !reader->subject.returns_to)
            deadline_ms = rmqr_now_ms() + HURRY_MS;
        rmqr_reader_fetch(reader);
        linger(reader);
    }
}

/* After this, every letter that has arrived is held, or its ack is sent. */
static void settle_arrivals(rmqr_reader *reader) {
    rmqr_reader_drop_inbox(reader);
    while (!rmqr_pipeline_idle(&reader->renewer.pipeline)) {
        rmqr_renewal_wait(reader);
        rmqr_reader_drop_inbox(reader);
    }
    rmqr_window_flush(reader);
}

/* The fresh copies come to the last consumer too, and a cancel would reorder those under way. */
static void let_copies_arrive(rmqr_reader *reader) {
    const rmqr_pass *pass = &reader->pass;
    int64_t deadline_ms = rmqr_now_ms() + HURRY_MS;
    while (rmqr_reader_ok(reader) && pass->newcomers < reader->renewed && pass->window.active &&
           pass->window.unacked < pass->window.prefetch && rmqr_now_ms() < deadline_ms)
        linger(reader);
}

/* Copies why the pass cannot go on, if there is a cause. */
static rmqr_status trouble(const rmqr_reader *reader, rmqr_error *error) {
    const rmqr_error *cause = reader->link.error.status ? &reader->link.error : &reader->pass.cut;
    return cause->status ? rmqr_error_copy(error, cause) : RMQR_OK;
}

/* Retries leave their queue all the time, so none of them is sure to be there. */
static uint64_t sure_to_stay(const rmqr_reader *reader, uint64_t letters) {
    return reader->subject.returns_to ? 0 : letters;
}

/* The acks are confirmed once the queue has answered after the last of its channels has closed. */
static rmqr_status put_back(rmqr_reader *reader, rmqr_error *error) {
    rmqr_pass *pass = &reader->pass;
    if (pass->windows == 0)
        return explain(reader, trouble(reader, error), error);
    take_the_rest(reader);
    settle_arrivals(reader);
    let_copies_arrive(reader);
    rmqr_window_close(reader);
    settle_arrivals(reader);
    rmqr_window_land_acks(reader);
    settle_arrivals(reader);
    rmqr_depth depth = {0, 0};
    rmqr_status status = rmqr_queue_count(&reader->link, reader->subject.name, &depth, error);
    rmqr_window_close_channels(reader);
    if (trouble(reader, error) || (status && !is_busy(reader, status)))
        return explain(reader, error->status, error);
    uint64_t due = sure_to_stay(reader, depth.messages + pass->unacked);
    uint64_t found = UNCOUNTED;
    status = await_return(reader, due, &found, error);
    if (status || found == UNCOUNTED)
        return status;
    pass->confirmed_acks = pass->acks;
    reader->missing += found < due ? due - found : 0;
    return RMQR_OK;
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

/* Between two passes: gives a link that has failed one network timeout to reconnect. */
static rmqr_status await_link(rmqr_reader *reader, rmqr_error *error) {
    rmqr_link *link = &reader->link;
    if (rmqr_link_ok(link))
        return RMQR_OK;
    reader->lock = (rmqr_queue_lock){0};
    memset(reader->closed, 0, sizeof reader->closed);
    if (link->error.status == RMQR_E_ACCESS)
        use_fewer_channels(link);
    int64_t deadline_ms = rmqr_now_ms() + link->options->network_timeout_ms;
    while (rmqr_link_reconnect(link) != RMQR_LINK_OPENED) {
        if (rmqr_now_ms() >= deadline_ms || link->error.status == RMQR_E_NO_MEMORY)
            return rmqr_error_copy(error, &link->error);
        rmqr_link_wait(link, -1, false, deadline_ms);
    }
    return RMQR_OK;
}

/* Counts what the pass has left in the queue, to learn whether acks were lost. */
static rmqr_status audit(rmqr_reader *reader, rmqr_error *error) {
    rmqr_link *link = &reader->link;
    /* The old connection's lock takes a moment to go. */
    rmqr_status status = rmqr_queue_lock_take(&reader->lock, link, reader->subject.name,
                                              link->options->network_timeout_ms, error);
    uint64_t left = reader->unarrived + reader->ledger.expected;
    uint64_t due = sure_to_stay(reader, left);
    uint64_t found = UNCOUNTED;
    if (!status)
        status = await_return(reader, due, &found, error);
    if (status || found == UNCOUNTED)
        return status;
    rmqr_ledger_audit(&reader->ledger, found, left);
    reader->missing = found < due ? due - found : 0;
    return RMQR_OK;
}

/*
 * The trouble may take the connection only during the audit, so that gets a second try. RabbitMQ 4
 * can close a channel twice for one consumer timeout, and takes the second answer for an error.
 */
static rmqr_status recover(rmqr_reader *reader, rmqr_error *error) {
    end_pass(reader);
    for (bool again = true;; again = false) {
        rmqr_status status = await_link(reader, error);
        if (status)
            return status;
        status = audit(reader, error);
        if (!again || reader->link.error.status != RMQR_E_CONNECTION)
            return status;
    }
}

/* The consumer timeout comes as a failed precondition. */
static bool will_pass(const rmqr_error *cause) {
    return cause->status == RMQR_E_CONFLICT || cause->status == RMQR_E_CONNECTION;
}

/* A further pass is a further read of every letter, and those that were kept are not renewed. */
static bool may_read_again(rmqr_reader *reader) {
    return reader->subject.returns_to ||
           (!reader->renewing && !rmqr_is_worn(reader->link.options, &reader->subject,
                                               &reader->traits, reader->most_returns + 1));
}

rmqr_status rmqr_reader_release(rmqr_reader *reader, rmqr_error *error) {
    rmqr_status status = put_back(reader, error);
    if (status)
        return status;
    end_pass(reader);
    rmqr_queue_lock_release(&reader->lock, &reader->link);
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
    rmqr_status status = await_link(reader, error);
    if (status || rmqr_queue_lock_take(&reader->lock, link, reader->subject.name, 0, NULL))
        return status;
    sign_lock(reader);
    reader->released = false;
    reader->pass.progressed = true;
    return RMQR_OK;
}

rmqr_status rmqr_reader_resume(rmqr_reader *reader, rmqr_error *error) {
    if (reader->released)
        return resume_released(reader, error);
    rmqr_error cause = {RMQR_OK, ""};
    trouble(reader, &cause);
    if (!will_pass(&cause) || !reader->pass.progressed)
        return explain(reader, rmqr_error_copy(error, &cause), error);
    if (!may_read_again(reader))
        return rmqr_error_set(error, cause.status,
                              "not resuming, since each read counts towards the delivery limit: %s",
                              cause.text);
    put_back(reader, error);
    if (recover(reader, error))
        return rmqr_error_set(error, error->status, "%s; then: %s", cause.text, error->text);
    sign_lock(reader);
    return RMQR_OK;
}

rmqr_status rmqr_reader_close(rmqr_reader *reader, rmqr_error *error) {
    rmqr_status status = reader->released ? RMQR_OK : put_back(reader, error);
    if (status && rmqr_link_ok(&reader->link) && will_pass(&reader->pass.cut))
        status = recover(reader, error);
    if (status)
        return status;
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
