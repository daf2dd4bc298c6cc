/*
 * Order per key. The messages of a key stand in a line, and only the first may start. One that
 * fails keeps its place until its retry is due, since a copy would go to the back of the queue.
 *
 * A key is known by its hash. If two keys had the same one, they would share a line, which keeps
 * the order of both. The lines are made of the messages themselves, so nothing is allocated.
 */
#ifndef RMQR_GUARDS_KEY_H
#define RMQR_GUARDS_KEY_H

#include "base/list.h"
#include "guards/hold.h"

/* One message's place among those of its key. */
typedef struct {
    bool ordered; /* false on a queue with no order, and then nothing else is set */
    uint64_t key;
    rmqr_list in_bucket, in_failed;
    bool behind;          /* another of its key comes first */
    bool aside;           /* it is out of the gate's way until its turn comes */
    int64_t failed_at_ms; /* the first time; 0 if it has not failed */
    int64_t due_ms;       /* of its retry */
} rmqr_turn;

enum { RMQR_KEY_BUCKETS = 1024 };

typedef struct {
    rmqr_list buckets[RMQR_KEY_BUCKETS]; /* each has the lines of a few keys, in order of arrival */
    rmqr_list failed;                    /* the turns that hold their key after a failure */
    int behind;
} rmqr_keys;

void rmqr_keys_init(rmqr_keys *keys);
void rmqr_turn_init(rmqr_turn *turn, uint64_t key);

/* Each does nothing if that is so already. The second returns whose turn has come, or NULL. */
void rmqr_keys_join(rmqr_keys *keys, rmqr_turn *turn);
rmqr_turn *rmqr_keys_leave(rmqr_keys *keys, rmqr_turn *turn);
/* The next in its line, or NULL. */
rmqr_turn *rmqr_keys_next(const rmqr_keys *keys, const rmqr_turn *turn);

void rmqr_keys_failed(rmqr_keys *keys, rmqr_turn *turn, int64_t now_ms);
/* The handler may still change what its key stands for, so its stand-in waits right behind it. */
void rmqr_keys_timed_out(rmqr_keys *keys, rmqr_turn *late, rmqr_turn *stand_in);
/* How many keys wait for a failed message, and since when the oldest does; 0 if none. */
int rmqr_keys_count_held(const rmqr_keys *keys, int64_t *since_ms);

static inline rmqr_hold rmqr_keys_ask(const rmqr_turn *turn, int64_t now_ms) {
    return turn->behind ? (rmqr_hold){RMQR_HOLD_KEY, RMQR_NEVER}
                        : rmqr_hold_until(turn->due_ms, now_ms, RMQR_HOLD_KEY);
}

#endif
