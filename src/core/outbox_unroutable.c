/*
 * A follow-up that reaches no queue has failed, but its message has not. So the follow-up itself
 * goes to the DLQ, and then counts as safe. If it is too large for that, its message goes there in
 * its place, and a replay runs the handler again.
 *
 * First it gets a grace, in case its queue is only being declared again. Its delivery takes up part
 * of the prefetch meanwhile, so there is a grace only while the other messages can spare that.
 */
#include "core/outbox.h"

#include "base/text.h"
#include "core/outbox_outgoing.h"
#include "core/plan.h"
#include "message/wire.h"

#include <errno.h>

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

/* `stored` is the follow-up or its message. */
static rmqr_message *make_letter(rmqr_outbox *outbox, const rmqr_copy *copy, rmqr_content *stored,
                                 const char *cause) {
    const rmqr_content *content = copy->content;
    rmqr_message *letter = rmqr_message_create(outbox->context, rmqr_content_retain(stored));
    if (!letter)
        return NULL;
    letter->result = RMQR_FAILED;
    letter->poison = true;
    letter->code =
        rmqr_fail(letter, EMSGSIZE, "a follow-up to exchange '%.*s' with routing key '%.*s'%s: %s",
                  RMQR_BYTES_ARGS(content->exchange), RMQR_BYTES_ARGS(content->routing_key),
                  stored == content ? "" : " is too large to be sent or stored", cause);
    rmqr_plan_result(letter);
    rmqr_record *record = &letter->plan.record;
    record->failed_at_ms =
        copy->message->plan.record.failed_at_ms + outbox->now_ms - copy->added_at_ms;
    if (stored == content) {
        record->failure_class = RMQR_CLASS_UNROUTABLE;
        record->code = 0; /* no handler has failed */
        record->attempt = 0;
    }
    return letter;
}

/* A copy leaves out BCC, but here that header is a part of the route which a replay needs. */
static void keep_blind_keys(rmqr_content *follow_up) {
    const amqp_table_t *headers = &follow_up->properties.headers;
    for (int i = 0; i < headers->num_entries; i++)
        if (rmqr_bytes_are(headers->entries[i].key, "BCC"))
            headers->entries[i].key = amqp_cstring_bytes(RMQR_KEPT_BCC);
}

bool rmqr_unroutable_store(rmqr_outbox *outbox, rmqr_copy *copy, const char *cause) {
    rmqr_message *message = copy->message;
    /* Only the broker's words tell this refusal from one over a user_id. */
    bool body_too_large = strstr(cause, "PRECONDITION_FAILED - message size") != NULL;
    if (!message || (!body_too_large && has_grace(outbox, copy)))
        return false;
    bool too_large =
        body_too_large ||
        rmqr_properties_size(&copy->content->properties) + RECORD_SIZE > outbox->frame_max;
    if (too_large && message->stored_for_follow_up) {
        rmqr_outbox_detach(outbox, copy, true); /* the message waits for that other copy */
        return true;
    }
    copy->letter = make_letter(outbox, copy, too_large ? message->content : copy->content, cause);
    if (!copy->letter)
        return false;
    if (copy->grace_ends_at_ms || outbox->now_ms < outbox->no_grace_until_ms)
        outbox->no_grace_until_ms = outbox->now_ms + NO_GRACE_MS;
    end_grace(outbox, copy);
    keep_blind_keys(copy->content);
    if (too_large)
        message->stored_for_follow_up = true;
    rmqr_content_release(copy->content);
    copy->content = rmqr_content_retain(copy->letter->content);
    copy->follow_up = false;
    copy->queue = RMQR_DLQ;
    copy->pacing = (rmqr_pacing){0};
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
    letter->outcome = RMQR_DEAD;
    letter->abandoned = true;
    rmqr_list_append(&outbox->finished, &letter->node);
}
