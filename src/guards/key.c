#include "guards/key.h"

/* A handler that is this far past its timeout is not expected back. */
#define LATE_PATIENCE_MS 30000

static rmqr_turn *holder_at(rmqr_list *node) { return RMQR_ITEM(node, rmqr_turn, holding); }

void rmqr_keys_init(rmqr_keys *keys) {
    *keys = (rmqr_keys){0};
    rmqr_list_init(&keys->failed);
    rmqr_list_init(&keys->late);
}

/* FNV-1a. */
rmqr_turn rmqr_turn_of(const void *key, size_t length) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const unsigned char *)key)[i]) * 0x100000001b3U;
    return (rmqr_turn){.ordered = true, .key = hash};
}

/* What points to the first of the key's line, or to NULL if there is none. */
static rmqr_turn **find_line(rmqr_keys *keys, uint64_t key) {
    rmqr_turn **link = &keys->buckets[(key ^ key >> 32) % RMQR_KEY_BUCKETS];
    while (*link && (*link)->key != key)
        link = &(*link)->next_line;
    return link;
}

static void add_failed(rmqr_keys *keys, rmqr_turn *turn) {
    rmqr_list *older = keys->failed.prev;
    while (older != &keys->failed && holder_at(older)->failed_at_ms > turn->failed_at_ms)
        older = older->prev;
    rmqr_list_append(older->next, &turn->holding);
    keys->failed_count++;
}

static void stop_holding(rmqr_keys *keys, rmqr_turn *turn) {
    if (turn->failed_at_ms)
        keys->failed_count--;
    rmqr_list_remove(&turn->holding);
}

/* `next` is the one that it stands in front of, or NULL if it begins a line. */
static void enter(rmqr_keys *keys, rmqr_turn *turn, rmqr_list *next) {
    rmqr_list_init(&turn->line);
    rmqr_list_init(&turn->holding);
    turn->next_line = NULL;
    turn->place = next ? RMQR_TURN_BEHIND : RMQR_TURN_FIRST;
    if (next) {
        rmqr_list_append(next, &turn->line);
        keys->behind++;
    }
    if (turn->failed_at_ms)
        add_failed(keys, turn);
}

void rmqr_keys_join(rmqr_keys *keys, rmqr_turn *turn) {
    if (!turn->ordered || turn->place != RMQR_TURN_NONE)
        return;
    rmqr_turn **first = find_line(keys, turn->key);
    enter(keys, turn, *first ? &(*first)->line : NULL);
    if (!*first)
        *first = turn;
}

rmqr_turn *rmqr_keys_leave(rmqr_keys *keys, rmqr_turn *turn) {
    if (turn->place == RMQR_TURN_NONE)
        return NULL;
    rmqr_turn *next = NULL;
    if (turn->place == RMQR_TURN_BEHIND) {
        keys->behind--;
    } else if (rmqr_list_empty(&turn->line)) {
        *find_line(keys, turn->key) = turn->next_line;
    } else {
        next = RMQR_ITEM(turn->line.next, rmqr_turn, line);
        next->place = RMQR_TURN_FIRST;
        next->next_line = turn->next_line;
        *find_line(keys, turn->key) = next;
        keys->behind--;
    }
    rmqr_list_remove(&turn->line);
    stop_holding(keys, turn);
    turn->place = RMQR_TURN_NONE;
    return next;
}

void rmqr_keys_failed(rmqr_keys *keys, rmqr_turn *turn, int64_t now_ms) {
    if (!turn->ordered || turn->failed_at_ms)
        return;
    turn->failed_at_ms = now_ms;
    if (turn->place != RMQR_TURN_NONE)
        add_failed(keys, turn);
}

void rmqr_keys_timed_out(rmqr_keys *keys, rmqr_turn *late, rmqr_turn *stand_in, int64_t now_ms) {
    if (!late->ordered)
        return;
    *stand_in = (rmqr_turn){.ordered = true, .key = late->key, .failed_at_ms = late->failed_at_ms};
    enter(keys, stand_in, late->line.next);
    stop_holding(keys, late);
    late->failed_at_ms = 0;
    late->late_at_ms = now_ms;
    rmqr_list_append(&keys->late, &late->holding);
}

rmqr_hold rmqr_keys_ask(const rmqr_turn *turn, int64_t now_ms) {
    if (turn->place == RMQR_TURN_BEHIND)
        return (rmqr_hold){RMQR_HOLD_KEY, RMQR_NEVER};
    return rmqr_hold_until(turn->due_ms, now_ms, RMQR_HOLD_KEY);
}

rmqr_hold rmqr_keys_ask_about_late(const rmqr_keys *keys, int64_t now_ms) {
    RMQR_EACH(node, &keys->late) {
        if (rmqr_list_empty(&holder_at(node)->line))
            continue;
        int64_t until_ms = holder_at(node)->late_at_ms + LATE_PATIENCE_MS;
        return now_ms < until_ms ? (rmqr_hold){RMQR_HOLD_KEY, until_ms}
                                 : (rmqr_hold){RMQR_HOLD_KEY_HUNG, RMQR_NEVER};
    }
    return rmqr_go();
}

int64_t rmqr_keys_held_since_ms(const rmqr_keys *keys) {
    return keys->failed_count > 0 ? holder_at(keys->failed.next)->failed_at_ms : 0;
}
