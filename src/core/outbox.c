/* The outbox's lists: which copy goes next, and which is no longer wanted. */
#include "core/outbox.h"

#include "base/numbers.h"
#include "core/outbox_parts.h"

#define SWEEP_MS 50
#define REPAIR_MS 1000

/* Enough to hide a quorum queue's commits. It is also the most that a lost connection repeats. */
#define MAX_PARCELS_ON_WIRE 2048

/* Handlers wait while a strike is on its way, so after this the message runs in place. */
#define OPTIONAL_PATIENCE_MS 5000

static void give_up(rmqr_outbox *outbox, rmqr_list *copies) {
    for (rmqr_list *node; (node = rmqr_list_pop(copies));)
        rmqr_outbox_finish(outbox, rmqr_copy_at(node), false);
}

void rmqr_outbox_init(rmqr_outbox *outbox, const rmqr_outbox_driver *driver, rmqr_context *context,
                      rmqr_confirms *confirms) {
    *outbox = (rmqr_outbox){.driver = driver, .context = context, .confirms = confirms};
    rmqr_confirms_init(confirms, rmqr_outbox_hear, outbox);
    rmqr_list_init(&outbox->finished);
    rmqr_list_init(&outbox->ended);
    rmqr_list_init(&outbox->waiting);
    rmqr_list_init(&outbox->resting);
    rmqr_list_init(&outbox->unanswered);
    rmqr_jams_init(&outbox->jams);
    context->spare_prefetch = 1; /* while the prefetch is unknown */
}

static bool is_any(const rmqr_copy *copy) { return copy != NULL; }

void rmqr_outbox_clear(rmqr_outbox *outbox) {
    rmqr_list_splice(&outbox->waiting, &outbox->resting);
    rmqr_confirms_abandon(outbox->confirms);
    rmqr_list_splice(&outbox->waiting, &outbox->unanswered);
    rmqr_jams_weed(&outbox->jams, is_any, &outbox->waiting);
    give_up(outbox, &outbox->waiting);
    rmqr_jams_release(&outbox->jams, outbox->now_ms, &outbox->waiting);
    rmqr_draft_release(&outbox->draft);
    outbox->draft = (rmqr_draft){0};
}

void rmqr_outbox_add(rmqr_outbox *outbox, rmqr_message *message) {
    const rmqr_plan *plan = &message->plan;
    /* These have nothing to publish, and come this way to be counted and told of. */
    if (plan->purpose == RMQR_FOR_DISCARD || plan->in_place) {
        rmqr_counter retried =
            plan->purpose == RMQR_FOR_DEFERRAL ? RMQR_COUNT_DEFERRED : RMQR_COUNT_RETRIED;
        message->outcome = plan->in_place ? RMQR_RETRIED : RMQR_DONE;
        rmqr_count(outbox->context, plan->in_place ? retried : RMQR_COUNT_DISCARDED, 1);
        rmqr_count(outbox->context, RMQR_COUNT_COPIES_IN_FLIGHT, -1);
        rmqr_list_append(&outbox->finished, &message->node);
        return;
    }
    message->copy_given_up = false;
    message->stored_for_follow_up = false;
    RMQR_EACH(node, &message->copies) {
        rmqr_copy *copy = rmqr_copy_at(node);
        copy->message = message;
        copy->queue = copy->follow_up ? RMQR_MAIN_QUEUE : message->plan.queue;
        copy->serial = ++outbox->added;
        copy->added_at_ms = outbox->now_ms;
        message->copies_left++;
    }
    rmqr_list_splice(&outbox->waiting, &message->copies);
}

void rmqr_outbox_repaired(rmqr_outbox *outbox) {
    outbox->repair_at_ms = outbox->repair_due ? outbox->now_ms + REPAIR_MS : 0;
    outbox->repair_due = outbox->needs_repair = false;
}

static bool is_abandoned(const rmqr_copy *copy) {
    if (copy->parcel)
        return copy->parcel->abandoned;
    return !copy->message || copy->message->abandoned;
}

static bool is_optional(const rmqr_copy *copy) {
    return copy->message && copy->message->plan.optional;
}

static bool is_unwanted(const rmqr_outbox *outbox, const rmqr_copy *copy) {
    return is_abandoned(copy) ||
           (is_optional(copy) &&
            (!outbox->open || outbox->now_ms >= copy->added_at_ms + OPTIONAL_PATIENCE_MS));
}

static bool needs_empty_wire(const rmqr_outbox *outbox, const rmqr_copy *copy) {
    return outbox->alone || copy->alone ||
           rmqr_trials_delay(&outbox->trials, rmqr_copy_on_trial(copy), outbox->now_ms);
}

static void send_waiting(rmqr_outbox *outbox) {
    for (bool going = true; going && outbox->open && !rmqr_list_empty(&outbox->waiting);) {
        rmqr_copy *copy = rmqr_copy_at(outbox->waiting.next);
        if (is_unwanted(outbox, copy)) {
            rmqr_outbox_finish(outbox, rmqr_copy_at(rmqr_list_pop(&outbox->waiting)), false);
            continue;
        }
        if (!is_optional(copy) && rmqr_jams_hold(&outbox->jams, copy))
            continue;
        if (copy->parcel && outbox->confirms->count >= MAX_PARCELS_ON_WIRE)
            return;
        /* A repair waits too: a return from before it could be taken for a copy sent after it. */
        bool repair = outbox->repair_due && outbox->now_ms >= outbox->repair_at_ms;
        if (!rmqr_confirms_idle(outbox->confirms) && (repair || needs_empty_wire(outbox, copy)))
            return;
        if (repair) {
            outbox->needs_repair = true;
            return;
        }
        going = rmqr_outbox_send(outbox, copy);
    }
}

/* Puts each copy where it now belongs. */
static void sweep(rmqr_outbox *outbox) {
    rmqr_list unsent;
    rmqr_list_init(&unsent);
    rmqr_list_splice(&unsent, &outbox->waiting);
    rmqr_list_splice(&unsent, &outbox->resting);
    rmqr_jams_weed(&outbox->jams, is_abandoned, &unsent);
    for (rmqr_list *node; (node = rmqr_list_pop(&unsent));) {
        rmqr_copy *copy = rmqr_copy_at(node);
        if (is_unwanted(outbox, copy))
            rmqr_outbox_finish(outbox, copy, false);
        else
            rmqr_list_append(
                outbox->now_ms < copy->resend_at_ms ? &outbox->resting : &outbox->waiting, node);
    }
    RMQR_EACH(node, &outbox->confirms->unconfirmed) {
        if (is_unwanted(outbox, rmqr_copy_at(node)))
            rmqr_outbox_detach(outbox, rmqr_copy_at(node), false);
    }
    outbox->sweep_at_ms = outbox->now_ms + SWEEP_MS;
}

static bool is_empty(const rmqr_outbox *outbox) {
    return rmqr_list_empty(&outbox->waiting) && rmqr_list_empty(&outbox->resting) &&
           rmqr_confirms_idle(outbox->confirms) && !rmqr_jams_any(&outbox->jams);
}

int64_t rmqr_outbox_step(rmqr_outbox *outbox) {
    if (!is_empty(outbox) && outbox->now_ms >= outbox->sweep_at_ms)
        sweep(outbox);
    /* First the newcomers join their jams, so that a jam with more to come does not end. */
    send_waiting(outbox);
    if (rmqr_jams_any(&outbox->jams)) {
        rmqr_jams_release(&outbox->jams, outbox->now_ms, &outbox->waiting);
        send_waiting(outbox);
    }
    outbox->context->queue_full = rmqr_jams_any(&outbox->jams);
    if (!is_empty(outbox))
        return outbox->sweep_at_ms;
    outbox->trouble.status = RMQR_OK;
    return RMQR_NEVER;
}
