/* The kit's broker. It takes every copy, and brings a retry back when its delay has passed. */
#include "kit/kit.h"

#include "core/report.h"

static rmqr_kit *kit_of(rmqr_outbox *outbox) { return RMQR_ITEM(outbox, rmqr_kit, outbox); }

void rmqr_kit_enqueue(rmqr_kit *kit, const rmqr_content *parts, int64_t delay_ms) {
    rmqr_message *message = rmqr_message_create(&kit->context, rmqr_content_clone(parts));
    if (!message) {
        kit->out_of_memory = true;
        return;
    }
    message->started_ms = kit->now_ms + delay_ms;
    rmqr_list *before = kit->queued.prev;
    while (before != &kit->queued && rmqr_message_at(before)->started_ms > message->started_ms)
        before = before->prev;
    rmqr_list_append(before->next, &message->node);
}

void rmqr_kit_deliver_due(rmqr_kit *kit) {
    rmqr_channel *channel = &kit->inbox.channel;
    RMQR_EACH(node, &kit->queued) {
        if (rmqr_message_at(node)->started_ms > kit->now_ms)
            break;
        rmqr_list_remove(node);
        rmqr_core_delivered(channel, rmqr_message_at(node), channel->last_tag + 1, 1, false);
    }
}

static rmqr_route route(rmqr_outbox *outbox, size_t queue, uint8_t priority, amqp_bytes_t key) {
    (void)priority;
    (void)key;
    const char *name = outbox->context->config.queues[queue];
    return (rmqr_route){.queue = name, .routing_key = amqp_cstring_bytes(name)};
}

static bool publish(rmqr_outbox *outbox, rmqr_publication *publication,
                    const amqp_basic_properties_t *properties) {
    rmqr_kit *kit = kit_of(outbox);
    const rmqr_copy *copy = rmqr_copy_at(&publication->node);
    rmqr_content parts = {.properties = *properties,
                          .body = publication->body,
                          .exchange = publication->exchange,
                          .routing_key = publication->routing_key};
    rmqr_confirms_expect(outbox->confirms, publication);
    if (copy->follow_up) {
        rmqr_kit_record_follow_up(kit, &parts);
        return true;
    }
    rmqr_kit_record_copy(kit, &parts);
    if (rmqr_is_lane(&kit->context.config, copy->queue)) {
        /* As the broker does when it dead-letters. */
        parts.properties._flags &= ~(amqp_flags_t)AMQP_BASIC_EXPIRATION_FLAG;
        parts.routing_key = amqp_cstring_bytes(kit->context.config.options.queue);
        rmqr_kit_enqueue(kit, &parts, copy->message->plan.record.delay_ms);
    }
    return true;
}

const rmqr_outbox_driver rmqr_kit_outbox_driver = {route, publish};

void rmqr_kit_copy(rmqr_kit *kit, rmqr_message *message) {
    rmqr_record *record = &message->plan.record;
    record->failed_at_ms = kit->outbox.now_ms = kit->now_ms;
    rmqr_outbox_add(&kit->outbox, message);
    rmqr_kit_entry *entry = rmqr_kit_record(kit, message, RMQR_UNSETTLED);
    if (kit->out_of_memory)
        return;
    rmqr_outbox_step(&kit->outbox);
    rmqr_confirms_settle(&kit->confirms, kit->confirms.sequence, true, true);
    kit->out_of_memory |= message->outcome >= RMQR_PENDING;
    entry->result.outcome = message->outcome;
    entry->result.delay_ms = record->delay_ms;
    if (message->outcome == RMQR_DEAD)
        entry->result.failure_class = rmqr_class_name(record->failure_class);
    if (rmqr_has_news(message))
        rmqr_tell_of(message);
}
