/*
 * Under a delivery limit, the broker deletes a letter that is put back too often. So one that nears
 * the limit is not put back: a copy, whose count is 0, goes to the DLQ's tail, and then it is
 * acked. All the letters behind it follow in the same way, which keeps their order.
 */
#include "dlq/reader.h"

#include "base/clock.h"
#include "message/wire.h"

#include <stdlib.h>

void rmqr_renewal_hear_confirm(void *context, rmqr_publication *copy, rmqr_confirm confirm) {
    rmqr_reader *reader = context;
    rmqr_item *item = RMQR_ITEM(copy, rmqr_item, copy);
    if (confirm == RMQR_CONFIRMED) {
        rmqr_reader_ack(reader, item);
        reader->renewed++;
    } else {
        reader->pass.window.held++;
        reader->unrenewed++;
    }
    rmqr_item_free(item);
}

void rmqr_renewal_wait(rmqr_reader *reader) {
    rmqr_sender_wait(&reader->renewer, rmqr_now_ms() + RMQR_SCAN_POLL_MS);
    rmqr_reader_listen(reader);
}

static bool send_copy(rmqr_reader *reader, const rmqr_item *item) {
    rmqr_sender *sender = &reader->renewer;
    const amqp_basic_properties_t *properties = &reader->replacement.properties;
    if (!rmqr_link_ok(&sender->link) ||
        !rmqr_replacement_draft(&reader->replacement, item->content) ||
        rmqr_properties_size(properties) > sender->link.frame_max - RMQR_HEADER_FRAME_OVERHEAD)
        return false;
    rmqr_item *twin = malloc(sizeof *twin);
    if (!twin)
        return false;
    *twin = (rmqr_item){.content = rmqr_content_retain(item->content),
                        .fingerprint = item->fingerprint,
                        .tag = item->tag,
                        .copy = {.routing_key = amqp_cstring_bytes(reader->subject.name),
                                 .body = item->content->body}};
    for (; rmqr_reader_ok(reader) && rmqr_link_ok(&sender->link); rmqr_renewal_wait(reader))
        if (rmqr_sender_send(sender, &twin->copy, properties))
            return true;
    rmqr_item_free(twin);
    return false;
}

bool rmqr_renewal_offer(rmqr_reader *reader, const rmqr_item *item) {
    if (!rmqr_reader_ok(reader) || !reader->traits.may_publish)
        return false;
    bool worn =
        rmqr_is_worn(reader->link.options, &reader->subject, &reader->traits, item->returns);
    if (worn && !reader->renewing) {
        reader->renewing = true;
        rmqr_sender_open(&reader->renewer, NULL);
    }
    if (send_copy(reader, item))
        return true;
    if (worn && rmqr_reader_ok(reader))
        reader->unrenewed++;
    return false;
}
