#include "guards/key.h"

void rmqr_keys_init(rmqr_keys *keys) {
    for (size_t i = 0; i < RMQR_KEY_BUCKETS; i++)
        rmqr_list_init(&keys->buckets[i]);
    rmqr_list_init(&keys->failed);
}

void rmqr_turn_init(rmqr_turn *turn, uint64_t key) {
    *turn = (rmqr_turn){.ordered = true, .key = key};
    rmqr_list_init(&turn->in_bucket);
    rmqr_list_init(&turn->in_failed);
}

static size_t bucket_of(uint64_t key) { return (key ^ key >> 32) % RMQR_KEY_BUCKETS; }

static rmqr_turn *find_after(const rmqr_keys *keys, const rmqr_list *place, uint64_t key) {
    for (rmqr_list *node = place->next; node != &keys->buckets[bucket_of(key)]; node = node->next)
        if (RMQR_ITEM(node, rmqr_turn, in_bucket)->key == key)
            return RMQR_ITEM(node, rmqr_turn, in_bucket);
    return NULL;
}

rmqr_turn *rmqr_keys_next(const rmqr_keys *keys, const rmqr_turn *turn) {
    return find_after(keys, &turn->in_bucket, turn->key);
}

static void enter_before(rmqr_keys *keys, rmqr_list *place, rmqr_turn *turn) {
    turn->behind = find_after(keys, &keys->buckets[bucket_of(turn->key)], turn->key) != NULL;
    keys->behind += turn->behind;
    rmqr_list_append(place, &turn->in_bucket);
    if (turn->failed_at_ms)
        rmqr_list_append(&keys->failed, &turn->in_failed);
}

void rmqr_keys_join(rmqr_keys *keys, rmqr_turn *turn) {
    if (rmqr_list_empty(&turn->in_bucket))
        enter_before(keys, &keys->buckets[bucket_of(turn->key)], turn);
}

rmqr_turn *rmqr_keys_leave(rmqr_keys *keys, rmqr_turn *turn) {
    if (!turn->ordered || rmqr_list_empty(&turn->in_bucket))
        return NULL;
    rmqr_turn *next = turn->behind ? NULL : rmqr_keys_next(keys, turn);
    if (next || turn->behind)
        keys->behind--;
    if (next)
        next->behind = false;
    turn->behind = false;
    rmqr_list_remove(&turn->in_bucket);
    rmqr_list_remove(&turn->in_failed);
    return next;
}

void rmqr_keys_failed(rmqr_keys *keys, rmqr_turn *turn, int64_t now_ms) {
    if (!turn->ordered || turn->failed_at_ms)
        return;
    turn->failed_at_ms = now_ms;
    if (!rmqr_list_empty(&turn->in_bucket))
        rmqr_list_append(&keys->failed, &turn->in_failed);
}

void rmqr_keys_timed_out(rmqr_keys *keys, rmqr_turn *late, rmqr_turn *stand_in) {
    *stand_in = *late;
    rmqr_list_init(&stand_in->in_failed);
    rmqr_list_remove(&late->in_failed);
    enter_before(keys, late->in_bucket.next, stand_in);
}

int rmqr_keys_count_held(const rmqr_keys *keys, int64_t *since_ms) {
    int count = 0;
    *since_ms = 0;
    RMQR_EACH(node, &keys->failed) {
        int64_t failed_at_ms = RMQR_ITEM(node, rmqr_turn, in_failed)->failed_at_ms;
        if (count++ == 0 || failed_at_ms < *since_ms)
            *since_ms = failed_at_ms;
    }
    return count;
}
