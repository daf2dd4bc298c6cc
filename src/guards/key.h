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
typedef struct rmqr_turn {
    bool ordered; /* false on a queue with no order, and then nothing else is set */
    uint64_t key;
    enum { RMQR_TURN_NONE, RMQR_TURN_FIRST, RMQR_TURN_BEHIND } place;
    rmqr_list line;              /* a ring with no head, from the first to the last */
    struct rmqr_turn *next_line; /* of a first: the next first in its bucket */
    bool aside;                  /* it is out of the gate's way until its turn comes */

    int64_t failed_at_ms; /* the first time; 0 if it has not failed */
    int64_t due_ms;       /* of its retry */
    int64_t late_at_ms;   /* when its handler timed out; 0 if it has not */
    rmqr_list holding;    /* in `failed` or `late` */
} rmqr_turn;

enum { RMQR_KEY_BUCKETS = 1024 };

typedef struct {
    rmqr_turn *buckets[RMQR_KEY_BUCKETS];
    int behind;       /* messages that are not the first of their line */
    rmqr_list failed; /* those that hold their key after a failure, from the oldest */
    int failed_count;
    rmqr_list late; /* handlers that have timed out, and hold their key until they return */
} rmqr_keys;

void rmqr_keys_init(rmqr_keys *keys);
rmqr_turn rmqr_turn_of(const void *key, size_t length);

/* Each does nothing if that is so already. The second returns whose turn has come, or NULL. */
void rmqr_keys_join(rmqr_keys *keys, rmqr_turn *turn);
rmqr_turn *rmqr_keys_leave(rmqr_keys *keys, rmqr_turn *turn);

void rmqr_keys_failed(rmqr_keys *keys, rmqr_turn *turn, int64_t now_ms);
/* The handler may still change what its key stands for, so its stand-in waits right behind it. */
void rmqr_keys_timed_out(rmqr_keys *keys, rmqr_turn *late, rmqr_turn *stand_in, int64_t now_ms);

rmqr_hold rmqr_keys_ask(const rmqr_turn *turn, int64_t now_ms);
/* About the messages that wait for a handler that has timed out. */
rmqr_hold rmqr_keys_ask_about_late(const rmqr_keys *keys, int64_t now_ms);

/* When the key that has been held for longest first failed; 0 if none is held. */
int64_t rmqr_keys_held_since_ms(const rmqr_keys *keys);

#endif
