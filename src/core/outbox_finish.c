/* The end of a copy, and with its last copy, of a message's time in the outbox. */
#include "core/outbox_parts.h"

static rmqr_counter counter_of(const rmqr_plan *plan) {
    static const rmqr_counter alive[] = {[RMQR_FOR_FAILURE] = RMQR_COUNT_RETRIED,
                                         [RMQR_FOR_DEFERRAL] = RMQR_COUNT_DEFERRED,
                                         [RMQR_FOR_STRIKE] = RMQR_COUNT_SUSPECTED,
                                         [RMQR_FOR_FOLLOW_UPS] = RMQR_COUNT_FOLLOW_UPS};
    static const rmqr_counter dead[] = {[RMQR_CLASS_POISON] = RMQR_COUNT_DEAD_POISON,
                                        [RMQR_CLASS_EXHAUSTED] = RMQR_COUNT_DEAD_EXHAUSTED,
                                        [RMQR_CLASS_CRASH] = RMQR_COUNT_DEAD_CRASH,
                                        [RMQR_CLASS_OVERSIZE] = RMQR_COUNT_DEAD_OVERSIZE,
                                        [RMQR_CLASS_EXPIRED] = RMQR_COUNT_DEAD_EXPIRED,
                                        [RMQR_CLASS_UNROUTABLE] = RMQR_COUNT_DEAD_UNROUTABLE};
    rmqr_class failure_class = plan->record.failure_class;
    return failure_class == RMQR_ALIVE ? alive[plan->purpose] : dead[failure_class];
}

/* A message is safe only if the broker has confirmed every one of its copies. */
void rmqr_outbox_detach(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed) {
    rmqr_message *message = copy->message;
    if (!message)
        return;
    copy->message = NULL;
    message->copy_given_up |= !confirmed;
    if (--message->copies_left > 0)
        return;
    message->outcome = message->copy_given_up                         ? RMQR_UNSETTLED
                       : message->plan.purpose == RMQR_FOR_FOLLOW_UPS ? RMQR_DONE
                       : message->plan.queue == RMQR_DLQ              ? RMQR_DEAD
                                                                      : RMQR_RETRIED;
    rmqr_count(outbox->context, RMQR_COUNT_COPIES_IN_FLIGHT, -1);
    rmqr_list_append(&outbox->finished, &message->node);
}

void rmqr_outbox_finish(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed) {
    if (copy->parcel) {
        rmqr_parcel_end(outbox, copy->parcel, confirmed);
        return;
    }
    const rmqr_message *subject = copy->letter ? copy->letter : copy->message;
    if (subject && confirmed)
        rmqr_count(outbox->context, counter_of(&subject->plan), 1);
    rmqr_jams_leave(copy, confirmed);
    rmqr_unroutable_end(outbox, copy, confirmed);
    rmqr_outbox_detach(outbox, copy, confirmed);
    rmqr_copy_free(copy);
}
