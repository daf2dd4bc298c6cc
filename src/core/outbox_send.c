/* Putting one copy on the wire, with its route and its properties. */
#include "core/outbox.h"

#include "base/text.h"
#include "message/wire.h"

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
    if (result != RMQR_DRAFT_TOO_BIG || message->may_run_unstruck)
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

/* Our own queues have been checked, so only what the user addresses goes on trial. */
static const rmqr_content *on_trial(const rmqr_copy *copy) {
    return copy->follow_up ? copy->content : NULL;
}

static bool publish(rmqr_outbox *outbox, rmqr_copy *copy, amqp_bytes_t exchange, amqp_bytes_t key,
                    const amqp_basic_properties_t *properties) {
    copy->publication.exchange = exchange;
    copy->publication.routing_key = key;
    copy->publication.body = copy->content->body;
    copy->publication.message_id = copy->content->properties.message_id;
    copy->publication.headers = rmqr_routing_headers(properties);
    if (!outbox->driver->publish(outbox, &copy->publication, properties))
        return false;
    outbox->alone = copy->alone;
    outbox->added_at_last_send = outbox->added;
    rmqr_trials_sent(&outbox->trials, on_trial(copy), outbox->now_ms);
    return true;
}

/* RabbitMQ returns such a reply as unroutable even when it has delivered it. */
static bool is_direct_reply(const rmqr_content *content) {
    return content->exchange.len == 0 &&
           rmqr_bytes_start(content->routing_key, "amq.rabbitmq.reply-to.");
}

static bool send_follow_up(rmqr_outbox *outbox, rmqr_copy *copy) {
    const rmqr_content *content = copy->content;
    if (is_direct_reply(content))
        copy->publication.needs_no_queue = true;
    if (rmqr_properties_size(&content->properties) + RMQR_HEADER_FRAME_OVERHEAD <=
        outbox->frame_max)
        return publish(outbox, copy, content->exchange, content->routing_key, &content->properties);
    rmqr_outbox_turn_away(outbox, copy, RMQR_E_REFUSED,
                          "its properties do not fit the broker's frame_max");
    return true;
}

static bool send_copy(rmqr_outbox *outbox, rmqr_copy *copy) {
    rmqr_message *message = copy->letter ? copy->letter : copy->message;
    copy->publication.needs_no_queue = false;
    if (route_of(outbox, message).repair_first) {
        rmqr_outbox_ask_for_repair(outbox);
        return false;
    }
    rmqr_draft_result result = draft(outbox, message);
    rmqr_route route = route_of(outbox, message);
    copy->queue = message->plan.queue;
    message->plan.target = route.queue;
    if (result == RMQR_DRAFT_WHOLE && !route.fault)
        return publish(outbox, copy, route.exchange, route.routing_key, &outbox->draft.properties);

    outbox->repair_due |= route.fault != NULL;
    if (result == RMQR_DRAFT_TOO_BIG)
        rmqr_outbox_finish(outbox, copy, false);
    else
        rmqr_outbox_turn_away(outbox, copy, RMQR_E_REFUSED,
                              route.fault ? route.fault : "out of memory");
    return true;
}

bool rmqr_outbox_send(rmqr_outbox *outbox, rmqr_copy *copy) {
    /* A repair waits too: a return from before it could be taken for a copy sent after it. */
    bool repair = outbox->repair_due && outbox->now_ms >= outbox->repair_at_ms;
    if (!rmqr_confirms_idle(outbox->confirms) &&
        (repair || outbox->alone || copy->alone ||
         rmqr_trials_delay(&outbox->trials, on_trial(copy), outbox->now_ms)))
        return false;
    if (repair) {
        outbox->needs_repair = true;
        return false;
    }
    return copy->follow_up ? send_follow_up(outbox, copy) : send_copy(outbox, copy);
}
