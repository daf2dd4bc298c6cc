#include "core/outbox.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "core/report.h"
#include "message/wire.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_RESEND_MS 100
#define MAX_RESEND_MS 5000
#define SWEEP_MS 50
#define REPAIR_MS 1000
#define COMPLAIN_MS 1000

/* Handlers wait while a strike is on its way, so after this the message runs in place. */
#define OPTIONAL_PATIENCE_MS 5000

static rmqr_counter counter_of(const rmqr_plan *plan) {
    static const rmqr_counter alive[] = {[RMQR_FOR_FAILURE] = RMQR_COUNT_RETRIED,
                                         [RMQR_FOR_DEFERRAL] = RMQR_COUNT_DEFERRED,
                                         [RMQR_FOR_STRIKE] = RMQR_COUNT_SUSPECTED,
                                         [RMQR_FOR_FOLLOW_UPS] = RMQR_COUNT_FOLLOW_UPS};
    static const rmqr_counter dead[] = {[RMQR_CLASS_POISON] = RMQR_COUNT_DEAD_POISON,
                                        [RMQR_CLASS_EXHAUSTED] = RMQR_COUNT_DEAD_EXHAUSTED,
                                        [RMQR_CLASS_CRASH] = RMQR_COUNT_DEAD_CRASH,
                                        [RMQR_CLASS_OVERSIZE] = RMQR_COUNT_DEAD_OVERSIZE};
    rmqr_class failure_class = plan->record.failure_class;
    return failure_class == RMQR_ALIVE ? alive[plan->purpose] : dead[failure_class];
}

/* A message is safe only if the broker has confirmed every one of its copies. */
static void detach(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed) {
    rmqr_message *message = copy->message;
    if (!message)
        return;
    copy->message = NULL;
    rmqr_count(outbox->context, counter_of(&message->plan), confirmed);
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

/* The copy must be in no list. */
static void finish(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed) {
    detach(outbox, copy, confirmed);
    rmqr_copy_free(copy);
}

static void refuse(rmqr_outbox *outbox, rmqr_copy *copy, const char *cause) {
    const rmqr_content *content = copy->content;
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

    if (!copy->message || copy->message->plan.optional) {
        finish(outbox, copy, false);
        return;
    }
    int64_t pause_ms = rmqr_doubling_ms(FIRST_RESEND_MS, copy->refusals, MAX_RESEND_MS);
    copy->refusals += pause_ms < MAX_RESEND_MS;
    copy->resend_at_ms = outbox->now_ms + pause_ms;
    rmqr_list_append(&outbox->resting, &copy->publication.node);
}

static void hear_confirm(void *context, rmqr_publication *publication, rmqr_confirm confirm) {
    rmqr_outbox *outbox = context;
    rmqr_copy *copy = rmqr_copy_at(&publication->node);
    if (confirm == RMQR_CONFIRMED) {
        finish(outbox, copy, true);
        return;
    }
    outbox->repair_due |= confirm == RMQR_RETURNED && !copy->follow_up;
    copy->alone = confirm == RMQR_UNCONFIRMED;
    refuse(outbox, copy, copy->alone ? outbox->cause : rmqr_confirm_explain(publication, confirm));
}

void rmqr_outbox_init(rmqr_outbox *outbox, const rmqr_outbox_driver *driver, rmqr_context *context,
                      rmqr_confirms *confirms) {
    *outbox = (rmqr_outbox){.driver = driver, .context = context, .confirms = confirms};
    rmqr_confirms_init(confirms, hear_confirm, outbox);
    rmqr_list_init(&outbox->finished);
    rmqr_list_init(&outbox->waiting);
    rmqr_list_init(&outbox->resting);
}

void rmqr_outbox_clear(rmqr_outbox *outbox) {
    rmqr_list_splice(&outbox->waiting, &outbox->resting);
    rmqr_list_splice(&outbox->waiting, &outbox->confirms->unconfirmed);
    for (rmqr_list *node; (node = rmqr_list_pop(&outbox->waiting));)
        finish(outbox, rmqr_copy_at(node), false);
    rmqr_draft_release(&outbox->draft);
    outbox->draft = (rmqr_draft){0};
}

void rmqr_outbox_add(rmqr_outbox *outbox, rmqr_message *message) {
    message->copy_given_up = false;
    RMQR_EACH(node, &message->copies) {
        rmqr_copy *copy = rmqr_copy_at(node);
        copy->message = message;
        copy->give_up_at_ms = outbox->now_ms + OPTIONAL_PATIENCE_MS;
        message->copies_left++;
    }
    rmqr_list_splice(&outbox->waiting, &message->copies);
}

void rmqr_outbox_lost(rmqr_outbox *outbox, const rmqr_error *cause) {
    outbox->open = false;
    outbox->cause = cause->text;
    rmqr_confirms_abandon(outbox->confirms);
    if (cause->status != RMQR_E_TIMEOUT)
        return;
    /* Going alone finds a copy that ends the channel. One that gets no answer would block all. */
    outbox->alone = false;
    RMQR_EACH(node, &outbox->waiting) { rmqr_copy_at(node)->alone = false; }
    RMQR_EACH(node, &outbox->resting) { rmqr_copy_at(node)->alone = false; }
}

void rmqr_outbox_repaired(rmqr_outbox *outbox) {
    outbox->repair_at_ms = outbox->repair_due ? outbox->now_ms + REPAIR_MS : 0;
    outbox->repair_due = outbox->needs_repair = false;
}

static rmqr_route route_of(rmqr_outbox *outbox, const rmqr_message *message) {
    return outbox->driver->route(outbox, message->plan.queue, message->content->properties.priority,
                                 message->history.routing_key);
}

static rmqr_draft_result draft_as_planned(rmqr_outbox *outbox, rmqr_message *message) {
    rmqr_record *record = &message->plan.record;
    record->lanes_have_priorities = route_of(outbox, message).lowers_priority;
    return rmqr_record_draft(&outbox->draft, message->content, record, outbox->frame_max);
}

/* Changes the plan if the message's headers leave no room for it. */
static rmqr_draft_result draft(rmqr_outbox *outbox, rmqr_message *message) {
    const rmqr_config *config = &outbox->context->config;
    rmqr_plan *plan = &message->plan;
    rmqr_draft_result result = draft_as_planned(outbox, message);
    /* It has not failed, so it does not belong in the DLQ; and the suspect queue has more room. */
    if (result == RMQR_DRAFT_TOO_BIG && plan->purpose != RMQR_FOR_FAILURE &&
        config->options.crash_quarantine) {
        plan->queue = rmqr_suspect_queue(config);
        plan->record.delay_ms = 0;
        result = draft_as_planned(outbox, message);
    }
    if (result != RMQR_DRAFT_TOO_BIG || plan->optional)
        return result;
    plan->queue = RMQR_DLQ;
    plan->record.failure_class = RMQR_CLASS_OVERSIZE;
    plan->record.retry_count = message->history.retry_count;
    plan->record.rule_counts = NULL;
    plan->record.delay_ms = 0;
    if (!plan->record.reason)
        plan->record.reason = "its headers leave no room for a trip through a retry queue";
    return draft_as_planned(outbox, message);
}

/* The copy is the first that waits. False if it still is. */
static bool publish(rmqr_outbox *outbox, rmqr_copy *copy, amqp_bytes_t exchange, amqp_bytes_t key,
                    const amqp_basic_properties_t *properties) {
    copy->publication.exchange = exchange;
    copy->publication.routing_key = key;
    copy->publication.body = copy->content->body;
    rmqr_list_remove(&copy->publication.node);
    if (!outbox->driver->publish(outbox, &copy->publication, properties)) {
        rmqr_list_append(outbox->waiting.next, &copy->publication.node);
        return false;
    }
    outbox->alone = copy->alone;
    return true;
}

/* RabbitMQ returns such a reply as unroutable even when it has delivered it. */
static bool is_direct_reply(const rmqr_content *content) {
    static const char prefix[] = "amq.rabbitmq.reply-to.";
    return content->exchange.len == 0 && content->routing_key.len >= sizeof prefix &&
           memcmp(content->routing_key.bytes, prefix, sizeof prefix - 1) == 0;
}

static bool send_follow_up(rmqr_outbox *outbox, rmqr_copy *copy) {
    const rmqr_content *content = copy->content;
    copy->publication.needs_no_queue = is_direct_reply(content);
    if (rmqr_properties_size(&content->properties) + RMQR_HEADER_FRAME_OVERHEAD <=
        outbox->frame_max)
        return publish(outbox, copy, content->exchange, content->routing_key, &content->properties);
    rmqr_list_remove(&copy->publication.node);
    refuse(outbox, copy, "its properties do not fit the broker's frame_max");
    return true;
}

static bool send_copy(rmqr_outbox *outbox, rmqr_copy *copy) {
    rmqr_message *message = copy->message;
    if (route_of(outbox, message).repair_first) {
        outbox->repair_due = true;
        outbox->repair_at_ms = 0;
        return true;
    }
    rmqr_draft_result result = draft(outbox, message);
    rmqr_route route = route_of(outbox, message);
    copy->queue = message->plan.queue;
    message->plan.target = route.queue;
    if (result == RMQR_DRAFT_WHOLE && !route.fault)
        return publish(outbox, copy, route.exchange, route.routing_key, &outbox->draft.properties);

    rmqr_list_remove(&copy->publication.node);
    outbox->repair_due |= route.fault != NULL;
    if (result == RMQR_DRAFT_TOO_BIG)
        finish(outbox, copy, false);
    else
        refuse(outbox, copy, route.fault ? route.fault : "out of memory");
    return true;
}

static bool is_unwanted(const rmqr_outbox *outbox, const rmqr_copy *copy) {
    const rmqr_message *message = copy->message;
    return !message || message->abandoned ||
           (message->plan.optional && (!outbox->open || outbox->now_ms >= copy->give_up_at_ms));
}

static void send_waiting(rmqr_outbox *outbox) {
    for (bool going = true; going && outbox->open && !rmqr_list_empty(&outbox->waiting);) {
        rmqr_copy *copy = rmqr_copy_at(outbox->waiting.next);
        /* A repair waits too: a return from before it could be taken for a copy sent after it. */
        bool repair = outbox->repair_due && outbox->now_ms >= outbox->repair_at_ms;
        if (!rmqr_confirms_idle(outbox->confirms) && (repair || outbox->alone || copy->alone))
            return;
        if (repair) {
            outbox->needs_repair = true;
            return;
        }
        if (is_unwanted(outbox, copy))
            finish(outbox, rmqr_copy_at(rmqr_list_pop(&outbox->waiting)), false);
        else
            going = copy->follow_up ? send_follow_up(outbox, copy) : send_copy(outbox, copy);
    }
}

/* Puts each copy where it now belongs. */
static void sweep(rmqr_outbox *outbox) {
    rmqr_list unsent;
    rmqr_list_init(&unsent);
    rmqr_list_splice(&unsent, &outbox->waiting);
    rmqr_list_splice(&unsent, &outbox->resting);
    for (rmqr_list *node; (node = rmqr_list_pop(&unsent));) {
        rmqr_copy *copy = rmqr_copy_at(node);
        if (is_unwanted(outbox, copy))
            finish(outbox, copy, false);
        else
            rmqr_list_append(
                outbox->now_ms < copy->resend_at_ms ? &outbox->resting : &outbox->waiting, node);
    }
    RMQR_EACH(node, &outbox->confirms->unconfirmed) {
        if (is_unwanted(outbox, rmqr_copy_at(node)))
            detach(outbox, rmqr_copy_at(node), false);
    }
    outbox->sweep_at_ms = outbox->now_ms + SWEEP_MS;
}

int64_t rmqr_outbox_step(rmqr_outbox *outbox) {
    if (rmqr_list_empty(&outbox->waiting) && rmqr_list_empty(&outbox->resting) &&
        rmqr_confirms_idle(outbox->confirms)) {
        outbox->trouble.status = RMQR_OK;
        return RMQR_NEVER;
    }
    if (outbox->now_ms >= outbox->sweep_at_ms)
        sweep(outbox);
    send_waiting(outbox);
    return outbox->sweep_at_ms;
}
