/*
 * Back pressure. Once a full queue has nacked a copy, all copies for that destination wait in a
 * "jam", in order. One of them probes, at a falling rate, and as the broker takes them, more and
 * more go at once. That matters most for a fanout, whose other queues get every try.
 */
#ifndef RMQR_CORE_OUTBOX_JAMS_H
#define RMQR_CORE_OUTBOX_JAMS_H

#include "core/outbox_copy.h"

/* When the next probe may go. */
typedef struct {
    int refusals;
    int64_t longest_pause_ms, probe_at_ms;
    const rmqr_copy *probe; /* the one that awaits its answer, or NULL */
} rmqr_probing;

typedef struct {
    rmqr_list all;
    /* Many routing keys may lead to one full queue, so the jams of named exchanges take turns. */
    rmqr_probing of_exchanges;
} rmqr_jams;

void rmqr_jams_init(rmqr_jams *jams);
static inline bool rmqr_jams_any(const rmqr_jams *jams) { return !rmqr_list_empty(&jams->all); }

/* If the copy's destination is jammed, moves the copy from its list to the jam. */
bool rmqr_jams_hold(rmqr_jams *jams, rmqr_copy *copy);
/* Takes a copy that was nacked and is in no list. False if there is no memory for a new jam. */
bool rmqr_jams_take_refused(rmqr_jams *jams, rmqr_copy *copy, int64_t now_ms);
/* For every other end of a try. It does nothing unless a jam let the copy through. */
void rmqr_jams_leave(rmqr_copy *copy, bool confirmed);

/* Moves the copies whose turn has come to `list`, and ends the jams that are empty. */
void rmqr_jams_release(rmqr_jams *jams, int64_t now_ms, rmqr_list *list);
/* Moves the held copies that `is_unwanted` picks to `list`. */
void rmqr_jams_weed(rmqr_jams *jams, bool (*is_unwanted)(const rmqr_copy *copy), rmqr_list *list);

#endif
