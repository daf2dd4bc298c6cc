/*
 * A parcel has no delivery to keep it safe, and a sender who can decide. So the broker's first
 * answer is its result, and it is sent again only if there was none.
 */
#include "core/outbox_parts.h"

#include "base/error.h"
#include "base/text.h"
#include "core/outbox.h"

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

void rmqr_parcel_fail(rmqr_outbox *outbox, rmqr_parcel *parcel, rmqr_status status,
                      const char *cause) {
    const rmqr_content *content = parcel->copy.content;
    rmqr_error_set(&parcel->result, status, "%s exchange '%.*s' with routing key '%.*s': %s",
                   status == RMQR_E_UNROUTABLE    ? "no route from"
                   : status == RMQR_E_UNCONFIRMED ? "an earlier try may have arrived, but the last "
                                                    "was refused by"
                                                  : "refused by",
                   RMQR_BYTES_ARGS(content->exchange), RMQR_BYTES_ARGS(content->routing_key),
                   cause);
    rmqr_parcel_end(outbox, parcel, false);
}
