#include "core/outbox_jams.h"

#include "base/text.h"
#include "policy/policy.h"

#include <stdlib.h>

#define FIRST_PAUSE_MS 100
#define LONGEST_PAUSE_MS 5000
/* A probe through an exchange is a duplicate for every queue there that is not full. */
#define LONGEST_EXCHANGE_PAUSE_MS 15000

/* One more may go at once after this many confirms, so a queue that fills again wastes few. */
#define CONFIRMS_TO_WIDEN 8

typedef struct rmqr_jam {
    rmqr_list node;
    rmqr_content
        *address; /* of a follow-up, for its exchange and key; NULL for one of our queues */
    size_t queue;
    rmqr_list held;
    int let_through;  /* and not yet answered */
    int64_t confirms; /* since the last refusal */
    rmqr_probing *probing, own_probing;
} rmqr_jam;

static rmqr_jam *jam_at(rmqr_list *node) { return RMQR_ITEM(node, rmqr_jam, node); }

void rmqr_jams_init(rmqr_jams *jams) {
    rmqr_list_init(&jams->all);
    jams->of_exchanges = (rmqr_probing){.longest_pause_ms = LONGEST_EXCHANGE_PAUSE_MS};
}

static bool is_for(const rmqr_jam *jam, const rmqr_copy *copy) {
    if (!copy->follow_up)
        return !jam->address && jam->queue == copy->queue;
    return jam->address &&
           rmqr_bytes_equal(jam->address->routing_key, copy->content->routing_key) &&
           rmqr_bytes_equal(jam->address->exchange, copy->content->exchange);
}

static rmqr_jam *find(const rmqr_jams *jams, const rmqr_copy *copy) {
    RMQR_EACH(node, &jams->all) {
        if (is_for(jam_at(node), copy))
            return jam_at(node);
    }
    return NULL;
}

static rmqr_jam *begin(rmqr_jams *jams, const rmqr_copy *copy) {
    rmqr_jam *jam = malloc(sizeof *jam);
    if (!jam)
        return NULL;
    *jam = (rmqr_jam){.queue = copy->queue,
                      .probing = &jam->own_probing,
                      .own_probing.longest_pause_ms = LONGEST_PAUSE_MS};
    if (copy->follow_up) {
        jam->address = rmqr_content_clone(&(rmqr_content){
            .exchange = copy->content->exchange, .routing_key = copy->content->routing_key});
        if (!jam->address) {
            free(jam);
            return NULL;
        }
        if (jam->address->exchange.len > 0)
            jam->probing = &jams->of_exchanges;
    }
    rmqr_list_init(&jam->held);
    rmqr_list_append(&jams->all, &jam->node);
    return jam;
}

static void end(rmqr_jams *jams, rmqr_jam *jam) {
    rmqr_list_remove(&jam->node);
    rmqr_content_release(jam->address);
    free(jam);
    if (!rmqr_jams_any(jams))
        rmqr_jams_init(jams);
}

/* Keeps the order of serials. It is quick if the copy belongs near the end. */
static void insert(rmqr_list *list, rmqr_copy *copy) {
    rmqr_list *before = list->prev;
    while (before != list && rmqr_copy_at(before)->serial > copy->serial)
        before = before->prev;
    rmqr_list_append(before->next, &copy->publication.node);
}

bool rmqr_jams_hold(rmqr_jams *jams, rmqr_copy *copy) {
    rmqr_jam *jam = copy->jam ? NULL : find(jams, copy);
    if (!jam)
        return false;
    rmqr_list_remove(&copy->publication.node);
    insert(&jam->held, copy);
    return true;
}

void rmqr_jams_leave(rmqr_copy *copy, bool confirmed) {
    rmqr_jam *jam = copy->jam;
    if (!jam)
        return;
    copy->jam = NULL;
    jam->let_through--;
    if (jam->probing->probe == copy)
        jam->probing->probe = NULL;
    if (!confirmed)
        return;
    jam->confirms++;
    if (jam->probing->refusals > 0)
        jam->probing->refusals--;
}

bool rmqr_jams_take_refused(rmqr_jams *jams, rmqr_copy *copy, int64_t now_ms) {
    rmqr_jams_leave(copy, false);
    rmqr_jam *jam = find(jams, copy);
    if (!jam)
        jam = begin(jams, copy);
    if (!jam)
        return false;
    jam->confirms = 0;
    insert(&jam->held, copy);
    /* Another jam has the next turn. */
    rmqr_list_remove(&jam->node);
    rmqr_list_append(&jams->all, &jam->node);

    /* The copies that were on the wire together count as one refusal. */
    rmqr_probing *probing = jam->probing;
    if (!probing->probe && now_ms >= probing->probe_at_ms) {
        int64_t pause_ms =
            rmqr_doubling_ms(FIRST_PAUSE_MS, probing->refusals, probing->longest_pause_ms);
        probing->probe_at_ms = now_ms + pause_ms;
        if (pause_ms < probing->longest_pause_ms)
            probing->refusals++;
    }
    return true;
}

static bool has_turn(const rmqr_jam *jam, int64_t now_ms) {
    if (jam->confirms > 0)
        return jam->let_through <= jam->confirms / CONFIRMS_TO_WIDEN;
    return jam->let_through == 0 && !jam->probing->probe && now_ms >= jam->probing->probe_at_ms;
}

void rmqr_jams_release(rmqr_jams *jams, int64_t now_ms, rmqr_list *list) {
    RMQR_EACH(node, &jams->all) {
        rmqr_jam *jam = jam_at(node);
        while (!rmqr_list_empty(&jam->held) && has_turn(jam, now_ms)) {
            rmqr_copy *copy = rmqr_copy_at(rmqr_list_pop(&jam->held));
            copy->jam = jam;
            jam->let_through++;
            if (jam->confirms == 0)
                jam->probing->probe = copy;
            rmqr_list_append(list, &copy->publication.node);
        }
        if (rmqr_list_empty(&jam->held) && jam->let_through == 0)
            end(jams, jam);
    }
}

static void weed(rmqr_jam *jam, bool (*is_unwanted)(const rmqr_copy *copy), rmqr_list *list) {
    RMQR_EACH(node, &jam->held) {
        if (!is_unwanted(rmqr_copy_at(node)))
            continue;
        rmqr_list_remove(node);
        rmqr_list_append(list, node);
    }
}

void rmqr_jams_weed(rmqr_jams *jams, bool (*is_unwanted)(const rmqr_copy *copy), rmqr_list *list) {
    RMQR_EACH(node, &jams->all) { weed(jam_at(node), is_unwanted, list); }
}
