/*
 * Back pressure. Once a full queue has nacked a copy, all copies for that destination wait in a
 * "jam", in order. One of them probes, at a falling rate, and as the broker takes them, more and
 * more go at once. That matters most for a fanout, whose other queues get every try.
 */
#include "core/outbox.h"

#include "base/text.h"

#include <stdlib.h>

/* A probe through an exchange is a duplicate for every queue there that is not full. */
#define LONGEST_EXCHANGE_PAUSE_MS 15000

/* One more may go at once after this many confirms, so a queue that fills again wastes few. */
#define CONFIRMS_TO_WIDEN 8

typedef struct rmqr_jam {
    rmqr_list node;
    size_t queue;        /* one of ours, or RMQR_MAIN_QUEUE for follow-ups */
    rmqr_content *first; /* that was nacked; a follow-up's has its exchange and key */
    rmqr_list held;
    int let_through;  /* and not yet answered */
    int64_t confirms; /* since the last refusal */
    rmqr_probing *probes, own_probes;
} rmqr_jam;

static rmqr_jam *jam_at(rmqr_list *node) { return RMQR_ITEM(node, rmqr_jam, node); }

static rmqr_jam *find(rmqr_outbox *outbox, const rmqr_copy *copy) {
    RMQR_EACH(node, &outbox->jams) {
        const rmqr_content *first = jam_at(node)->first;
        if (jam_at(node)->queue == copy->queue &&
            (!copy->follow_up ||
             (rmqr_bytes_equal(first->routing_key, copy->content->routing_key) &&
              rmqr_bytes_equal(first->exchange, copy->content->exchange))))
            return jam_at(node);
    }
    return NULL;
}

static rmqr_jam *begin(rmqr_outbox *outbox, const rmqr_copy *copy) {
    rmqr_jam *jam = malloc(sizeof *jam);
    if (!jam)
        return NULL;
    *jam = (rmqr_jam){.queue = copy->queue, .first = rmqr_content_retain(copy->content)};
    bool by_exchange = copy->follow_up && copy->content->exchange.len > 0;
    jam->probes = by_exchange ? &outbox->exchange_probes : &jam->own_probes;
    rmqr_list_init(&jam->held);
    rmqr_list_append(&outbox->jams, &jam->node);
    return jam;
}

static void note_nack(rmqr_outbox *outbox, rmqr_jam *jam) {
    jam->confirms = 0;
    /* Another jam has the next turn. */
    rmqr_list_remove(&jam->node);
    rmqr_list_append(&outbox->jams, &jam->node);
    /* The copies that were on the wire together count as one refusal. */
    if (!jam->probes->probe && outbox->now_ms >= jam->probes->pacing.next_try_ms)
        rmqr_pace(&jam->probes->pacing, outbox->now_ms,
                  jam->probes == &jam->own_probes ? RMQR_LONGEST_RESEND_MS
                                                  : LONGEST_EXCHANGE_PAUSE_MS);
}

bool rmqr_jams_hold(rmqr_outbox *outbox, rmqr_copy *copy, bool nacked) {
    if (nacked)
        rmqr_jams_leave(copy, false);
    rmqr_jam *jam = copy->jam ? NULL : find(outbox, copy);
    if (!jam && nacked)
        jam = begin(outbox, copy);
    if (!jam)
        return false;
    if (nacked)
        note_nack(outbox, jam);
    rmqr_list *before = jam->held.prev;
    while (before != &jam->held && rmqr_copy_at(before)->serial > copy->serial)
        before = before->prev;
    rmqr_list_append(before->next, &copy->publication.node);
    return true;
}

void rmqr_jams_leave(rmqr_copy *copy, bool confirmed) {
    rmqr_jam *jam = copy->jam;
    if (!jam)
        return;
    copy->jam = NULL;
    jam->let_through--;
    if (jam->probes->probe == copy)
        jam->probes->probe = NULL;
    if (!confirmed)
        return;
    jam->confirms++;
    if (jam->probes->pacing.doublings > 0)
        jam->probes->pacing.doublings--;
}

static bool has_turn(const rmqr_jam *jam, int64_t now_ms) {
    if (jam->confirms > 0)
        return jam->let_through <= jam->confirms / CONFIRMS_TO_WIDEN;
    return jam->let_through == 0 && !jam->probes->probe &&
           now_ms >= jam->probes->pacing.next_try_ms;
}

void rmqr_jams_release(rmqr_outbox *outbox) {
    RMQR_EACH(node, &outbox->jams) {
        rmqr_jam *jam = jam_at(node);
        while (!rmqr_list_empty(&jam->held) && has_turn(jam, outbox->now_ms)) {
            rmqr_copy *copy = rmqr_copy_at(rmqr_list_pop(&jam->held));
            copy->jam = jam;
            jam->let_through++;
            if (jam->confirms == 0)
                jam->probes->probe = copy;
            rmqr_list_append(&outbox->waiting, &copy->publication.node);
        }
        if (rmqr_list_empty(&jam->held) && jam->let_through == 0) {
            rmqr_list_remove(node);
            rmqr_content_release(jam->first);
            free(jam);
        }
    }
    if (rmqr_list_empty(&outbox->jams))
        outbox->exchange_probes = (rmqr_probing){0};
}

void rmqr_jams_drop_unwanted(rmqr_outbox *outbox) {
    RMQR_EACH(node, &outbox->jams) { rmqr_outbox_drop_unwanted(outbox, &jam_at(node)->held); }
}
