/*
 * A follow-up that reaches no queue has failed, but its message has not. So the follow-up itself
 * goes to the DLQ, and then counts as safe.
 *
 * First it gets a grace, in case its queue is only being declared again. Its delivery takes up part
 * of the prefetch meanwhile, so there is a grace only while the other messages can spare that.
 */
#include "core/outbox_parts.h"

#include "base/text.h"
#include "core/outbox_outgoing.h"
#include "core/plan.h"
#include "message/wire.h"

#define GRACE_MS 5000

/* After a grace that did not help, there is none until nothing has been stored for this long. */
#define NO_GRACE_MS 60000

/* For the headers of a dead letter. Without its exchange and key it could not be replayed. */
#define RECORD_SIZE 4096

static void end_grace(rmqr_outbox *outbox, rmqr_copy *copy) {
    if (copy->grace_ends_at_ms)
        outbox->in_grace--;
    copy->grace_ends_at_ms = 0;
}

static bool has_grace(rmqr_outbox *outbox, rmqr_copy *copy) {
    /* A call that waits for this message keeps its program from reading any other. */
    bool can_be_spared =
        !copy->message->runtime.awaited && outbox->in_grace < outbox->context->spare_prefetch;
    if (!copy->grace_ends_at_ms && can_be_spared && outbox->now_ms >= outbox->no_grace_until_ms) {
        copy->grace_ends_at_ms = outbox->now_ms + GRACE_MS;
        outbox->in_grace++;
    }
    return outbox->now_ms < copy->grace_ends_at_ms;
}

static rmqr_message *make_letter(rmqr_outbox *outbox, const rmqr_copy *copy, const char *cause) {
    const rmqr_content *content = copy->content;
    rmqr_message *letter = rmqr_message_create(outbox->context, rmqr_content_retain(copy->content));
    if (!letter)
        return NULL;
    letter->result = RMQR_FAILED;
    letter->poison = true;
    letter->code =
        rmqr_fail(letter, -1, "a follow-up to exchange '%.*s' with routing key '%.*s': %s",
                  RMQR_BYTES_ARGS(content->exchange), RMQR_BYTES_ARGS(content->routing_key), cause);
    rmqr_plan_result(letter);
    rmqr_record *record = &letter->plan.record;
    record->failure_class = RMQR_CLASS_UNROUTABLE;
    record->code = 0; /* no handler has failed */
    record->attempt = 0;
    record->failed_at_ms =
        copy->message->plan.record.failed_at_ms + outbox->now_ms - copy->added_at_ms;
    return letter;
}

/* A copy leaves out BCC, but here that header is a part of the route which a replay needs. */
static void keep_blind_keys(rmqr_content *follow_up) {
    const amqp_table_t *headers = &follow_up->properties.headers;
    for (int i = 0; i < headers->num_entries; i++)
        if (rmqr_bytes_equal(headers->entries[i].key, amqp_cstring_bytes("BCC")))
            headers->entries[i].key = amqp_cstring_bytes(RMQR_KEPT_BCC);
}

bool rmqr_unroutable_store(rmqr_outbox *outbox, rmqr_copy *copy, const char *cause) {
    if (!copy->message || has_grace(outbox, copy) ||
        rmqr_properties_size(&copy->content->properties) + RECORD_SIZE > outbox->frame_max)
        return false;
    copy->letter = make_letter(outbox, copy, cause);
    if (!copy->letter)
        return false;
    if (copy->grace_ends_at_ms || outbox->now_ms < outbox->no_grace_until_ms)
        outbox->no_grace_until_ms = outbox->now_ms + NO_GRACE_MS;
    end_grace(outbox, copy);
    keep_blind_keys(copy->content);
    copy->follow_up = false;
    copy->queue = RMQR_DLQ;
    copy->refusals = 0;
    copy->alone = false;
    return true;
}

void rmqr_unroutable_end(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed) {
    end_grace(outbox, copy);
    rmqr_message *letter = copy->letter;
    if (!letter)
        return;
    if (!confirmed) {
        rmqr_message_destroy(letter);
        return;
    }
    /* It is handed back for its event, as any dead letter is. With no owner, it is then freed. */
    rmqr_count(outbox->context, RMQR_COUNT_DEAD_UNROUTABLE, 1);
    letter->outcome = RMQR_DEAD;
    letter->abandoned = true;
    rmqr_list_append(&outbox->finished, &letter->node);
}
