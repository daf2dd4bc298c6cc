/* What the kit shows of each attempt. It has its own messages, since the core frees its ones. */
#include "kit/kit.h"

#include <stdlib.h>
#include <string.h>

static rmqr_message *snapshot(rmqr_kit *kit, const rmqr_content *parts) {
    rmqr_message *message = rmqr_message_create(&kit->context, rmqr_content_clone(parts));
    kit->out_of_memory |= !message;
    return message;
}

rmqr_kit_entry *rmqr_kit_record(rmqr_kit *kit, const rmqr_message *message, rmqr_outcome outcome) {
    rmqr_kit_entry *entry = calloc(1, sizeof *entry);
    if (!entry) {
        kit->out_of_memory = true;
        return NULL;
    }
    entry->delivery = snapshot(kit, message->content);
    entry->result = (rmqr_kit_result){.outcome = outcome,
                                      .attempt = rmqr_message_attempt(message),
                                      .reason = entry->reason,
                                      .failure_class = "",
                                      .at_ms = kit->now_ms - RMQR_KIT_EPOCH_MS,
                                      .message = entry->delivery};
    /* Another thread may be writing the result of a message that is kept. */
    if (outcome != RMQR_PENDING && message->result == RMQR_FAILED) {
        entry->result.code = message->code;
        memcpy(entry->reason, message->reason, strlen(message->reason) + 1);
    }
    *(kit->last ? &kit->last->next : &kit->first) = entry;
    return kit->last = entry;
}

void rmqr_kit_record_copy(rmqr_kit *kit, const rmqr_content *parts) {
    rmqr_kit_entry *entry = kit->last;
    if (entry->copy)
        rmqr_message_destroy(entry->copy);
    entry->copy = snapshot(kit, parts);
    entry->result.message = entry->copy;
}

void rmqr_kit_record_follow_up(rmqr_kit *kit, const rmqr_content *parts) {
    rmqr_kit_entry *entry = kit->last;
    rmqr_message **follow_ups =
        realloc(entry->follow_ups, (entry->result.follow_up_count + 1) * sizeof(rmqr_message *));
    if (!follow_ups) {
        kit->out_of_memory = true;
        return;
    }
    entry->follow_ups = follow_ups;
    entry->result.follow_ups = (const rmqr_message *const *)follow_ups;
    rmqr_message *follow_up = snapshot(kit, parts);
    if (!follow_up)
        return;
    /* Even if the handler passed on headers that name the input's exchange and key. */
    follow_up->history.exchange = follow_up->content->exchange;
    follow_up->history.routing_key = follow_up->content->routing_key;
    follow_ups[entry->result.follow_up_count++] = follow_up;
}

void rmqr_kit_free_results(rmqr_kit *kit) {
    for (rmqr_kit_entry *entry = kit->first, *next; entry; entry = next) {
        next = entry->next;
        if (entry->delivery)
            rmqr_message_destroy(entry->delivery);
        if (entry->copy)
            rmqr_message_destroy(entry->copy);
        for (size_t i = 0; i < entry->result.follow_up_count; i++)
            rmqr_message_destroy(entry->follow_ups[i]);
        free(entry->follow_ups);
        free(entry);
    }
}
