/* The outbox's lists: which copy goes next, which is unwanted, and when a message is done. */
#include "core/outbox.h"

#define SWEEP_MS 50
#define REPAIR_MS 1000

/* Enough to hide a quorum queue's commits. It is also the most that a lost connection repeats. */
#define MAX_PARCELS_ON_WIRE 2048

/* Handlers wait while a strike is on its way, so after this the message runs in place. */
#define OPTIONAL_PATIENCE_MS 5000

void rmqr_outbox_init(rmqr_outbox *outbox, const rmqr_outbox_driver *driver, rmqr_context *context,
                      rmqr_confirms *confirms) {
    *outbox = (rmqr_outbox){.driver = driver, .context = context, .confirms = confirms};
    rmqr_confirms_init(confirms, rmqr_outbox_hear, outbox);
    rmqr_list_init(&outbox->finished);
    rmqr_list_init(&outbox->ended);
    rmqr_list_init(&outbox->waiting);
    rmqr_list_init(&outbox->resting);
    rmqr_list_init(&outbox->unanswered);
    rmqr_list_init(&outbox->jams);
    context->spare_prefetch = 1; /* while the prefetch is unknown */
}

static void count_done(rmqr_outbox *outbox, const rmqr_plan *plan) {
    static const rmqr_counter by_purpose[] = {[RMQR_FOR_FAILURE] = RMQR_COUNT_RETRIED,
                                              [RMQR_FOR_DEFERRAL] = RMQR_COUNT_DEFERRED,
                                              [RMQR_FOR_STRIKE] = RMQR_COUNT_SUSPECTED,
                                              [RMQR_FOR_DISCARD] = RMQR_COUNT_DISCARDED,
                                              [RMQR_FOR_FOLLOW_UPS] = RMQR_COUNT_FOLLOW_UPS};
    static const rmqr_counter by_class[] = {[RMQR_CLASS_POISON] = RMQR_COUNT_DEAD_POISON,
                                            [RMQR_CLASS_EXHAUSTED] = RMQR_COUNT_DEAD_EXHAUSTED,
                                            [RMQR_CLASS_CRASH] = RMQR_COUNT_DEAD_CRASH,
                                            [RMQR_CLASS_OVERSIZE] = RMQR_COUNT_DEAD_OVERSIZE,
                                            [RMQR_CLASS_EXPIRED] = RMQR_COUNT_DEAD_EXPIRED,
                                            [RMQR_CLASS_UNROUTABLE] = RMQR_COUNT_DEAD_UNROUTABLE};
    rmqr_class failure_class = plan->record.failure_class;
    bool dead = failure_class != RMQR_ALIVE && plan->purpose != RMQR_FOR_DISCARD;
    rmqr_count(outbox->context, dead ? by_class[failure_class] : by_purpose[plan->purpose], 1);
}

/* A message is safe only if the broker has confirmed every one of its copies. */
static void hand_back(rmqr_outbox *outbox, rmqr_message *message) {
    const rmqr_plan *plan = &message->plan;
    if (message->copy_given_up)
        message->outcome = RMQR_UNSETTLED;
    else if (plan->purpose == RMQR_FOR_FOLLOW_UPS || plan->purpose == RMQR_FOR_DISCARD)
        message->outcome = RMQR_DONE;
    else
        message->outcome = plan->queue == RMQR_DLQ ? RMQR_DEAD : RMQR_RETRIED;
    rmqr_count(outbox->context, RMQR_COUNT_COPIES_IN_FLIGHT, -1);
    rmqr_list_append(&outbox->finished, &message->node);
}

void rmqr_outbox_add(rmqr_outbox *outbox, rmqr_message *message) {
    message->copy_given_up = false;
    message->stored_for_follow_up = false;
    /* These have nothing to publish, and come this way to be counted and told of. */
    if (message->plan.purpose == RMQR_FOR_DISCARD || message->plan.in_place) {
        count_done(outbox, &message->plan);
        hand_back(outbox, message);
        return;
    }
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

void rmqr_outbox_detach(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed) {
    rmqr_message *message = copy->message;
    if (!message)
        return;
    copy->message = NULL;
    message->copy_given_up |= !confirmed;
    if (--message->copies_left == 0)
        hand_back(outbox, message);
}

void rmqr_outbox_finish(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed) {
    if (copy->parcel) {
        rmqr_parcel_end(outbox, copy->parcel, confirmed);
        return;
    }
    const rmqr_message *subject = copy->letter ? copy->letter : copy->message;
    if (subject && confirmed)
        count_done(outbox, &subject->plan);
    rmqr_jams_leave(copy, confirmed);
    rmqr_unroutable_end(outbox, copy, confirmed);
    rmqr_outbox_detach(outbox, copy, confirmed);
    rmqr_copy_free(copy);
}

bool rmqr_outbox_ask_for_repair(rmqr_outbox *outbox) {
    outbox->repair_due = true;
    outbox->repair_at_ms = 0;
    outbox->needs_repair |= rmqr_confirms_idle(outbox->confirms);
    return outbox->needs_repair;
}

void rmqr_outbox_repaired(rmqr_outbox *outbox) {
    outbox->repair_at_ms = outbox->repair_due ? outbox->now_ms + REPAIR_MS : 0;
    outbox->repair_due = outbox->needs_repair = false;
}

static bool is_optional(const rmqr_copy *copy) {
    return copy->message && copy->message->plan.optional;
}

static bool is_unwanted(const rmqr_outbox *outbox, const rmqr_copy *copy) {
    if (outbox->clearing)
        return true;
    if (copy->parcel)
        return copy->parcel->abandoned;
    if (!copy->message || copy->message->abandoned)
        return true;
    return is_optional(copy) &&
           (!outbox->open || outbox->now_ms >= copy->added_at_ms + OPTIONAL_PATIENCE_MS);
}

void rmqr_outbox_drop_unwanted(rmqr_outbox *outbox, rmqr_list *copies) {
    RMQR_EACH(node, copies) {
        if (!is_unwanted(outbox, rmqr_copy_at(node)))
            continue;
        rmqr_list_remove(node);
        rmqr_outbox_finish(outbox, rmqr_copy_at(node), false);
    }
}

/* Lets go of what is no longer wanted, and ends the rests that are over. */
static void sweep(rmqr_outbox *outbox) {
    rmqr_outbox_drop_unwanted(outbox, &outbox->waiting);
    rmqr_outbox_drop_unwanted(outbox, &outbox->resting);
    rmqr_jams_drop_unwanted(outbox);
    RMQR_EACH(node, &outbox->confirms->unconfirmed) {
        if (is_unwanted(outbox, rmqr_copy_at(node)))
            rmqr_outbox_detach(outbox, rmqr_copy_at(node), false);
    }
    RMQR_EACH(node, &outbox->resting) {
        if (outbox->now_ms < rmqr_copy_at(node)->pacing.next_try_ms)
            continue;
        rmqr_list_remove(node);
        rmqr_list_append(&outbox->waiting, node);
    }
    outbox->sweep_at_ms = outbox->now_ms + SWEEP_MS;
}

void rmqr_outbox_clear(rmqr_outbox *outbox) {
    outbox->clearing = true;
    rmqr_confirms_abandon(outbox->confirms);
    rmqr_outbox_drop_unwanted(outbox, &outbox->unanswered);
    sweep(outbox);
    rmqr_jams_release(outbox);
    rmqr_draft_release(&outbox->draft);
    outbox->draft = (rmqr_draft){0};
    outbox->clearing = false;
}

/* False if the copy is to stay first in line. */
static bool pass_on(rmqr_outbox *outbox, rmqr_copy *copy) {
    if (is_unwanted(outbox, copy)) {
        rmqr_outbox_finish(outbox, copy, false);
        return true;
    }
    if (!is_optional(copy) && rmqr_jams_hold(outbox, copy, false))
        return true;
    if (copy->parcel && outbox->confirms->count >= MAX_PARCELS_ON_WIRE)
        return false;
    return rmqr_outbox_send(outbox, copy);
}

static void send_waiting(rmqr_outbox *outbox) {
    for (rmqr_list *node; outbox->open && (node = rmqr_list_pop(&outbox->waiting));)
        if (!pass_on(outbox, rmqr_copy_at(node))) {
            rmqr_list_append(outbox->waiting.next, node);
            return;
        }
}

int64_t rmqr_outbox_step(rmqr_outbox *outbox) {
    if (outbox->now_ms >= outbox->sweep_at_ms)
        sweep(outbox);
    /* First the newcomers join their jams, so that a jam with more to come does not end. */
    send_waiting(outbox);
    if (!rmqr_list_empty(&outbox->jams)) {
        rmqr_jams_release(outbox);
        send_waiting(outbox);
    }
    bool jammed = !rmqr_list_empty(&outbox->jams);
    outbox->context->queue_full = jammed;
    if (jammed || !rmqr_list_empty(&outbox->waiting) || !rmqr_list_empty(&outbox->resting) ||
        !rmqr_confirms_idle(outbox->confirms))
        return outbox->sweep_at_ms;
    outbox->trouble.status = RMQR_OK;
    return RMQR_NEVER;
}
