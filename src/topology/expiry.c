/*
 * Keeping our queues alive under a policy with `expires`, which AMQP does not show.
 *
 * An empty queue, the sentinel, is never renewed, and ours are renewed a few seconds after it is
 * created. Under any `expires` it therefore goes first, and then all of this is repeated. Where
 * there is no such policy, it happens once in the queues' life.
 *
 * One worker renews, and holds a lock meanwhile. Workers with other retry queues have other locks.
 *
 * An exchange with the sentinel's name, the marker, exists while the sentinel has its lead. Whoever
 * finds it missing competes for the lock, so a renewal is finished even if its worker stops.
 */
#include "topology/upkeep.h"

#include "base/clock.h"
#include "message/wire.h"
#include "topology/bindings.h"
#include "topology/digest.h"

#include <inttypes.h>
#include <stdio.h>

#define WATCH_EVERY_MS 1000

/* The broker checks a queue's expiry every 5 s, and we may need another look to notice it. */
#define LEAD_MS 7000

/* By then, whoever has the lock should be done. */
#define RENEWAL_MS (LEAD_MS + 2000)

/*
 * A policy that is added later restarts every queue's clock, and the lead is gone. Touching the
 * queues now and then restores it.
 */
#define TOUCH_EVERY_MS 60000

/* For a sentinel that could not be created. */
#define RETRY_MS 600000

static void enter(rmqr_expiry *expiry, rmqr_expiry_phase phase, int64_t after_ms) {
    expiry->phase = phase;
    expiry->step_at_ms = rmqr_now_ms() + after_ms;
    expiry->next_queue = RMQR_DLQ;
}

/* False if another worker has it. */
static bool lock(rmqr_expiry *expiry, const rmqr_config *config, rmqr_link *link) {
    uint32_t digest = RMQR_DIGEST_START;
    for (size_t queue = 0; queue < config->queue_count; queue++)
        digest = rmqr_digest(digest, config->queues[queue]);
    char name[2 * RMQR_NAME_SIZE];
    (void)snprintf(name, sizeof name, "%s.%08" PRIx32, config->sentinel, digest);
    return rmqr_queue_lock_take(&expiry->lock, link, name, 0, NULL) != RMQR_E_BUSY;
}

static rmqr_status create_sentinel(rmqr_expiry *expiry, const char *name, rmqr_link *link,
                                   rmqr_error *error) {
    amqp_table_entry_t type = rmqr_entry("x-queue-type", rmqr_text_field("quorum"));
    rmqr_status status = rmqr_queue_declare(link, name, (amqp_table_t){1, &type}, error);
    if (!status || !*expiry->lock.name)
        return status;
    /* The lock may have taken the last place under a limit on queues. */
    rmqr_queue_lock_release(&expiry->lock, link);
    return rmqr_queue_declare(link, name, (amqp_table_t){1, &type}, error);
}

static void begin_lead(rmqr_expiry *expiry, rmqr_setup *setup, rmqr_link *link) {
    const char *sentinel = setup->config->sentinel;
    rmqr_error refusal;
    if (!create_sentinel(expiry, sentinel, link, &refusal)) {
        enter(expiry, RMQR_EXPIRY_LEADING, LEAD_MS);
        return;
    }
    /* Whatever was about to expire has been rescued, and the next try need not repeat that. */
    expiry->was_settled = false;
    if (!rmqr_link_ok(link)) {
        enter(expiry, RMQR_EXPIRY_WATCHING, WATCH_EVERY_MS);
        return;
    }
    if (!expiry->warned_of_sentinel)
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING,
                        "a policy with 'expires' would delete the retry queues and the DLQ "
                        "unnoticed, because queue '%s', which shows such a policy, cannot be "
                        "created: %s",
                        sentinel, refusal.text);
    expiry->warned_of_sentinel = true;
    enter(expiry, RMQR_EXPIRY_WATCHING, RETRY_MS);
}

static void warn_of_policy(rmqr_expiry *expiry, rmqr_setup *setup) {
    if (!expiry->warned_of_policy)
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING,
                        "the unused queue '%s' was deleted, probably by a policy with 'expires'. "
                        "That also deletes the DLQ and the retry queues, with their messages, once "
                        "no worker runs: 'rmqretry doctor --api' prints the commands that take "
                        "them out of the policy in a safe order",
                        setup->config->sentinel);
    expiry->warned_of_policy = true;
}

/* With `marked`, the sentinel has expired and nobody else has noticed. */
static void take_charge(rmqr_expiry *expiry, rmqr_setup *setup, rmqr_link *link, bool marked) {
    const char *sentinel = setup->config->sentinel;
    if (!lock(expiry, setup->config, link)) {
        enter(expiry, RMQR_EXPIRY_WATCHING, RENEWAL_MS);
        return;
    }
    amqp_exchange_delete_t unmark = {.exchange = amqp_cstring_bytes(sentinel)};
    if (marked)
        rmqr_link_ask(link, AMQP_EXCHANGE_DELETE_METHOD, &unmark, NULL);
    if (marked || expiry->was_settled) {
        rmqr_setup_find_twins(setup, link);
        enter(expiry, RMQR_EXPIRY_RESCUING, 0);
    } else {
        begin_lead(expiry, setup, link);
    }
}

static void watch(rmqr_expiry *expiry, rmqr_setup *setup, rmqr_link *link) {
    const char *sentinel = setup->config->sentinel;
    bool marked = expiry->has_no_marker || !rmqr_exchange_declare(link, sentinel, NULL, NULL);
    bool settled = marked && !rmqr_queue_look(link, sentinel, NULL, NULL);
    if (!rmqr_link_ok(link))
        return;
    if (!settled) {
        if (expiry->was_settled)
            warn_of_policy(expiry, setup);
        take_charge(expiry, setup, link, marked);
        return;
    }
    expiry->was_settled = true;
    if (rmqr_now_ms() >= expiry->touch_at_ms)
        enter(expiry, RMQR_EXPIRY_TOUCHING, 0);
    else
        enter(expiry, RMQR_EXPIRY_WATCHING, WATCH_EVERY_MS);
}

/* After a lost connection or an alarm it tries the same queue again, but only once. */
static void renew_next(rmqr_expiry *expiry, rmqr_setup *setup, rmqr_link *link) {
    size_t queue = expiry->next_queue;
    rmqr_error cause;
    rmqr_status status =
        rmqr_renew(setup, link, queue, expiry->phase != RMQR_EXPIRY_TOUCHING, &cause);
    expiry->repeats = status && (!rmqr_link_ok(link) || link->blocked) && !expiry->repeats;
    if (expiry->repeats)
        return;
    expiry->next_queue++;
    if (status && expiry->phase == RMQR_EXPIRY_RESCUING && !expiry->warned_of_renewal) {
        expiry->warned_of_renewal = true;
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING,
                        "queue '%s' could not be renewed, so a policy with 'expires' may delete "
                        "it with its messages: %s",
                        setup->config->queues[queue], cause.text);
    }
}

static void end_round(rmqr_expiry *expiry, rmqr_setup *setup, rmqr_link *link) {
    if (expiry->phase == RMQR_EXPIRY_RESCUING) {
        begin_lead(expiry, setup, link);
        return;
    }
    if (expiry->phase == RMQR_EXPIRY_LEADING) {
        rmqr_status status = rmqr_exchange_declare(link, setup->config->sentinel, "fanout", NULL);
        if (!rmqr_link_ok(link))
            return;
        expiry->has_no_marker = status != RMQR_OK;
        expiry->was_settled = true;
        rmqr_queue_lock_release(&expiry->lock, link);
    }
    expiry->touch_at_ms = rmqr_now_ms() + TOUCH_EVERY_MS;
    enter(expiry, RMQR_EXPIRY_WATCHING, 0);
}

int64_t rmqr_expiry_tend(rmqr_expiry *expiry, rmqr_setup *setup, rmqr_link *link) {
    const rmqr_config *config = setup->config;
    if (!config->options.declare || !*config->sentinel)
        return RMQR_NEVER;
    if (!expiry->touch_at_ms) {
        expiry->touch_at_ms = rmqr_now_ms() + TOUCH_EVERY_MS;
        enter(expiry, RMQR_EXPIRY_WATCHING, WATCH_EVERY_MS);
    }
    if (rmqr_now_ms() < expiry->step_at_ms)
        return expiry->step_at_ms;
    if (expiry->phase == RMQR_EXPIRY_WATCHING)
        watch(expiry, setup, link);
    else if (expiry->next_queue < config->name_count)
        renew_next(expiry, setup, link);
    else
        end_round(expiry, setup, link);
    return expiry->step_at_ms;
}
