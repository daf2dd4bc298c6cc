/*
 * A parcel has no delivery to keep it safe, and a sender who can decide. So the broker's first
 * answer is its result, and it is sent again only if there was none.
 */
#include "core/outbox.h"

#include "base/error.h"
#include "base/text.h"

void rmqr_outbox_add_parcels(rmqr_outbox *outbox, rmqr_list *parcels) {
    RMQR_EACH(node, parcels) {
        rmqr_copy *copy = rmqr_copy_at(node);
        copy->follow_up = true;
        copy->parcel = RMQR_ITEM(copy, rmqr_parcel, copy);
        copy->serial = ++outbox->added;
    }
    rmqr_list_splice(&outbox->waiting, parcels);
}

void rmqr_parcel_end(rmqr_outbox *outbox, rmqr_parcel *parcel, bool confirmed) {
    if (!confirmed && !parcel->result.status)
        rmqr_error_set(&parcel->result, RMQR_E_UNCONFIRMED,
                       "it may or may not have arrived, since the publisher was closed first");
    rmqr_content_release(parcel->copy.content);
    rmqr_list_append(&outbox->ended, &parcel->copy.publication.node);
}

static bool has_neighbour_in_doubt(rmqr_outbox *outbox, amqp_bytes_t exchange) {
    RMQR_EACH(node, &outbox->waiting) {
        const rmqr_copy *other = rmqr_copy_at(node);
        if (other->parcel->may_have_arrived && rmqr_bytes_equal(other->content->exchange, exchange))
            return true;
    }
    return false;
}

/*
 * Its earlier tries were on channels that closed, and it was the cause then too. That is not
 * certain if its exchange may have been deleted or forbidden between this parcel and a later one.
 */
void rmqr_parcel_closed_channel(rmqr_outbox *outbox, rmqr_parcel *parcel, rmqr_status fault) {
    if (!parcel->may_have_arrived || parcel->copy.losses > 0)
        return;
    bool may_be_recent = fault == RMQR_E_NOT_FOUND || fault == RMQR_E_ACCESS;
    parcel->may_have_arrived =
        may_be_recent && has_neighbour_in_doubt(outbox, parcel->copy.content->exchange);
}

void rmqr_parcel_fail(rmqr_outbox *outbox, rmqr_parcel *parcel, rmqr_status status,
                      const char *cause) {
    const rmqr_content *content = parcel->copy.content;
    bool in_doubt = parcel->may_have_arrived;
    rmqr_error_set(&parcel->result, in_doubt ? RMQR_E_UNCONFIRMED : status,
                   "%s%s exchange '%.*s' with routing key '%.*s': %s",
                   in_doubt ? "an earlier try may have arrived; the last: " : "",
                   status == RMQR_E_UNROUTABLE ? "no route from" : "refused by",
                   RMQR_BYTES_ARGS(content->exchange), RMQR_BYTES_ARGS(content->routing_key),
                   cause);
    rmqr_parcel_end(outbox, parcel, false);
}
