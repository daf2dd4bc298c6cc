/*
 * Under a delivery limit, the broker deletes a letter that is put back too often. So one that nears
 * the limit is not put back: a copy, whose count is 0, goes to the DLQ's tail, and then it is
 * acked. All the letters behind it follow in the same way, which keeps their order.
 */
#include "dlq/reader.h"

#include "base/error.h"

#include <stdlib.h>

static void hear_confirm(void *context, rmqr_publication *copy, rmqr_confirm confirm) {
    rmqr_reader *reader = context;
    rmqr_item *item = RMQR_ITEM(copy, rmqr_item, copy);
    if (confirm == RMQR_CONFIRMED)
        rmqr_reader_ack(reader, item);
    else
        rmqr_reader_hold(reader, item);
    reader->renewed += confirm == RMQR_CONFIRMED;
    reader->unrenewed += confirm != RMQR_CONFIRMED;
    rmqr_item_free(item);
}

void rmqr_renewal_init(rmqr_reader *reader) {
    rmqr_list_init(&reader->worn);
    rmqr_sender_init(&reader->renewer, reader->link.options, "renewing", hear_confirm, reader);
}

bool rmqr_renewal_has_begun(const rmqr_reader *reader) {
    return reader->renewer.link.connection || reader->renewer.link.error.status;
}

bool rmqr_renewal_offer(rmqr_reader *reader, const rmqr_item *item) {
    bool follows = rmqr_renewal_has_begun(reader) || !rmqr_list_empty(&reader->worn);
    if (!rmqr_reader_ok(reader) || !(follows || rmqr_may_be_worn(&reader->traits, item->returns)))
        return false;
    rmqr_item *twin = malloc(sizeof *twin);
    if (!twin) {
        reader->unrenewed++;
        return false;
    }
    *twin = *item;
    twin->content = rmqr_content_retain(item->content);
    twin->target = twin->objection = NULL;
    twin->new_body = amqp_empty_bytes;
    rmqr_list_append(&reader->worn, &twin->node);
    return true;
}

/* False if it must wait for room. */
static bool renew(rmqr_reader *reader, rmqr_item *item) {
    rmqr_sender *sender = &reader->renewer;
    bool worn = rmqr_reader_ok(reader) && rmqr_is_worn(reader->link.options, &reader->subject,
                                                       &reader->traits, item->returns);
    if (worn && !rmqr_renewal_has_begun(reader))
        rmqr_sender_open(sender, NULL);
    if (!rmqr_reader_ok(reader) || !rmqr_link_ok(&sender->link) ||
        rmqr_sender_draft_renewal(sender, item->content) != RMQR_DRAFT_WHOLE) {
        reader->unrenewed += worn;
        rmqr_list_remove(&item->node);
        rmqr_reader_hold(reader, item);
        rmqr_item_free(item);
        return true;
    }
    item->copy = (rmqr_publication){.routing_key = amqp_cstring_bytes(reader->subject.name),
                                    .body = item->content->body};
    if (!rmqr_sender_send(sender, &item->copy))
        return false;
    rmqr_list_remove(&item->node);
    return true;
}

void rmqr_renewal_tend(rmqr_reader *reader) {
    if (reader->renewer.link.connection)
        rmqr_sender_wait(&reader->renewer, 0);
    while (!rmqr_list_empty(&reader->worn) &&
           renew(reader, RMQR_ITEM(reader->worn.next, rmqr_item, node)))
        continue;
    rmqr_link_flush(&reader->renewer.link);
}

bool rmqr_renewal_is_busy(const rmqr_reader *reader) {
    return !rmqr_list_empty(&reader->worn) || reader->renewer.unconfirmed > 0;
}

void rmqr_renewal_destroy(rmqr_reader *reader) {
    rmqr_sender_destroy(&reader->renewer);
    for (rmqr_list *node; (node = rmqr_list_pop(&reader->worn));)
        rmqr_item_free(RMQR_ITEM(node, rmqr_item, node));
}
