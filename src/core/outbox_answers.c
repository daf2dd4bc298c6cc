/* What becomes of a copy when the broker answers, or when its channel ends with no answer. */
#include "core/outbox.h"

#include "base/error.h"
#include "base/text.h"
#include "core/report.h"

#define COMPLAIN_MS 1000

/* A copy that was on this many lost connections may be what ends them. */
#define LOSSES_OF_SUSPECT 2

/* Reports the refusal. False, with the copy finished, if it is not to be tried again. */
static bool note_refusal(rmqr_outbox *outbox, rmqr_copy *copy, const char *cause) {
    const rmqr_content *content = copy->content;
    if (copy->parcel) { /* it had no answer, and its sender hears only of its end */
        copy->parcel->may_have_arrived = true;
        return true;
    }
    if (copy->follow_up)
        rmqr_error_set(&outbox->trouble, RMQR_E_REFUSED,
                       "a follow-up to exchange '%.*s' with routing key '%.*s' was not taken: %s",
                       RMQR_BYTES_ARGS(content->exchange), RMQR_BYTES_ARGS(content->routing_key),
                       cause);
    else
        rmqr_error_set(&outbox->trouble, RMQR_E_REFUSED, "queue '%s' did not take a copy: %s",
                       outbox->context->config.queues[copy->queue], cause);
    rmqr_count(outbox->context, RMQR_COUNT_REFUSALS, 1);
    if (outbox->now_ms >= outbox->complain_at_ms[copy->queue]) {
        outbox->complain_at_ms[copy->queue] = outbox->now_ms + COMPLAIN_MS;
        rmqr_report(outbox->context, RMQR_EVENT_COPY_REFUSED, "%s", outbox->trouble.text);
    }
    if (copy->message && !copy->message->plan.optional)
        return true;
    rmqr_outbox_finish(outbox, copy, false);
    return false;
}

static void rest(rmqr_outbox *outbox, rmqr_copy *copy) {
    rmqr_jams_leave(copy, false);
    rmqr_pace(&copy->pacing, outbox->now_ms, RMQR_LONGEST_RESEND_MS);
    rmqr_list_append(&outbox->resting, &copy->publication.node);
}

void rmqr_outbox_turn_away(rmqr_outbox *outbox, rmqr_copy *copy, rmqr_status status,
                           const char *cause) {
    rmqr_jams_leave(copy, false);
    if (copy->parcel)
        rmqr_parcel_fail(outbox, copy->parcel, status, cause);
    else if (copy->follow_up && rmqr_unroutable_store(outbox, copy, cause))
        rmqr_list_append(&outbox->waiting, &copy->publication.node);
    else if (note_refusal(outbox, copy, cause))
        rest(outbox, copy);
}

void rmqr_outbox_hear(void *context, rmqr_publication *publication, rmqr_confirm confirm) {
    rmqr_outbox *outbox = context;
    rmqr_copy *copy = rmqr_copy_at(&publication->node);
    const char *cause = rmqr_confirm_explain(publication, confirm);
    copy->alone = false;
    switch (confirm) {
    case RMQR_CONFIRMED:
        rmqr_outbox_finish(outbox, copy, true);
        break;
    case RMQR_RETURNED:
        if (!copy->follow_up)
            outbox->repair_due = true;
        rmqr_outbox_turn_away(outbox, copy, RMQR_E_UNROUTABLE, cause);
        break;
    case RMQR_NACKED:
        if (copy->parcel)
            rmqr_parcel_fail(outbox, copy->parcel, RMQR_E_REFUSED, cause);
        else if (note_refusal(outbox, copy, cause) && !rmqr_jams_hold(outbox, copy, true))
            rest(outbox, copy);
        break;
    case RMQR_UNCONFIRMED:
        rmqr_list_append(&outbox->unanswered, &publication->node);
        break;
    }
}

/* Moves what was on the wire to `unanswered`. True if that was exactly one copy. */
static bool end_channel(rmqr_outbox *outbox) {
    bool was_one = outbox->confirms->count == 1;
    outbox->open = false;
    rmqr_confirms_abandon(outbox->confirms);
    return was_one;
}

/* They go before all others, so that the order is kept. */
static void resend_unanswered(rmqr_outbox *outbox, const char *cause) {
    rmqr_list *first_waiting = outbox->waiting.next;
    for (rmqr_list *node; (node = rmqr_list_pop(&outbox->unanswered));)
        if (note_refusal(outbox, rmqr_copy_at(node), cause))
            rmqr_list_append(first_waiting, node);
}

void rmqr_outbox_lost(rmqr_outbox *outbox, const rmqr_error *cause) {
    bool was_one = end_channel(outbox);
    /* Going alone finds a copy that ends connections. One that gets no answer would block all. */
    bool silent = cause->status == RMQR_E_TIMEOUT;
    if (silent) {
        RMQR_EACH(node, &outbox->waiting) { rmqr_copy_at(node)->alone = false; }
        RMQR_EACH(node, &outbox->resting) { rmqr_copy_at(node)->alone = false; }
    }
    RMQR_EACH(node, &outbox->unanswered) {
        rmqr_copy *copy = rmqr_copy_at(node);
        if (copy->losses < LOSSES_OF_SUSPECT)
            copy->losses++;
        bool suspect = copy->losses == LOSSES_OF_SUSPECT;
        copy->alone = suspect && !silent;
        /* A queue that does not answer blocks the broker's channel, so the others go first. */
        if (suspect && (silent || was_one)) {
            rmqr_list_remove(node);
            if (note_refusal(outbox, copy, cause->text))
                rest(outbox, copy);
        }
    }
    resend_unanswered(outbox, cause->text);
}

/* Permissions on a topic exchange can depend on the routing key. */
static bool shares_fault(const rmqr_copy *copy, const rmqr_copy *culprit, rmqr_status fault) {
    if (!copy->follow_up || !culprit->follow_up ||
        !rmqr_bytes_equal(copy->content->exchange, culprit->content->exchange))
        return false;
    return fault == RMQR_E_NOT_FOUND ||
           (fault == RMQR_E_ACCESS &&
            rmqr_bytes_equal(copy->content->routing_key, culprit->content->routing_key));
}

/*
 * Each try would cost a channel, so the broker's answer also stands for the copies that would get
 * the same one. Not for those that came after the try: their exchange may have been declared since.
 */
static void blame(rmqr_outbox *outbox, const rmqr_error *cause) {
    rmqr_list *guilty = &outbox->unanswered;
    const rmqr_copy *culprit = rmqr_copy_at(guilty->next);
    rmqr_trials_failed(&outbox->trials, culprit->content);
    if (culprit->parcel)
        rmqr_parcel_closed_channel(outbox, culprit->parcel, cause->status);
    RMQR_EACH(node, &outbox->waiting) {
        rmqr_copy *copy = rmqr_copy_at(node);
        if (copy->serial <= outbox->added_at_last_send &&
            shares_fault(copy, culprit, cause->status)) {
            rmqr_list_remove(node);
            rmqr_list_append(guilty, node);
        } else if (copy->pacing.doublings == 0) {
            copy->alone = false; /* it was only beside the culprit */
        }
    }
    for (rmqr_list *node; (node = rmqr_list_pop(guilty));) {
        rmqr_copy_at(node)->alone = true;
        rmqr_outbox_turn_away(outbox, rmqr_copy_at(node), RMQR_E_REFUSED, cause->text);
    }
}

void rmqr_outbox_closed(rmqr_outbox *outbox, const rmqr_error *cause) {
    if (end_channel(outbox)) {
        blame(outbox, cause);
        return;
    }
    RMQR_EACH(node, &outbox->unanswered) { rmqr_copy_at(node)->alone = true; }
    resend_unanswered(outbox, cause->text);
}
