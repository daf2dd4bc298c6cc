#include "guards/quarantine.h"

#include <string.h>

/* The deepest default prefetch to a near broker. A culprit further back moves to the front by
 * crashing again. */
#define FIRST_OF_A_RUN 256

#define SILENCE_MS 500

void rmqr_quarantine_init(rmqr_quarantine *quarantine, const rmqr_options *options) {
    /* The next process must count as this one did, before its handler has kept anything. */
    int64_t at_once = rmqr_max(options->threads, options->will_keep ? options->max_kept : 0);
    int64_t prefetch = rmqr_max(options->prefetch, 2 * options->threads);
    *quarantine = (rmqr_quarantine){
        .slots = {(int)rmqr_max(FIRST_OF_A_RUN, prefetch), (int)rmqr_max(1, at_once / 2),
                  (int)rmqr_max(1, at_once / 8), 1},
        .ordered = rmqr_is_ordered(options),
        /* The broker takes up to three heartbeats to notice a connection that has gone silent. */
        .excuse_ms = 3000 * (int64_t)options->heartbeat_s};
}

void rmqr_quarantine_excuse(rmqr_quarantine *quarantine) {
    quarantine->excused_until_ms = RMQR_NEVER;
}

bool rmqr_quarantine_is_excused(rmqr_quarantine *quarantine, bool redelivered, int64_t now_ms) {
    if (quarantine->excused_until_ms == RMQR_NEVER)
        quarantine->excused_until_ms = now_ms + quarantine->excuse_ms;
    if (!redelivered && now_ms >= quarantine->excused_until_ms)
        quarantine->excused_until_ms = 0;
    return quarantine->excused_until_ms != 0;
}

static void end_run(rmqr_quarantine *quarantine) {
    memset(quarantine->struck, 0, sizeof quarantine->struck);
    quarantine->in_place = quarantine->further = 0;
}

/*
 * While strikes cannot be stored, the same messages stay at the front, and a culprit just behind
 * them would crash every process. If each goes further by chance, one soon holds it back too.
 */
void rmqr_quarantine_strikes_stuck(rmqr_quarantine *quarantine, rmqr_random *random) {
    if (quarantine->further == 0)
        quarantine->further = 1 + (int)(rmqr_random_fraction(random) * quarantine->slots[0]);
}

static rmqr_remedy strike(rmqr_quarantine *quarantine, int degree) {
    int further = degree == 0 ? quarantine->further : 0;
    if (quarantine->struck[degree] >= quarantine->slots[degree] + further)
        return RMQR_REMEDY_NONE;
    quarantine->struck[degree]++;
    return degree > 0 && quarantine->slots[degree] == 1 ? RMQR_REMEDY_ISOLATE : RMQR_REMEDY_STRIKE;
}

bool rmqr_quarantine_is_near_limit(const rmqr_quarantine *quarantine,
                                   const rmqr_queue_traits *traits, int deliveries) {
    int64_t limit = traits->delivery_limit;
    bool last_but_one = limit >= 0 && deliveries >= rmqr_max(1, limit - 1);
    /* An ordered message gives up its place only if the broker would otherwise delete it. */
    if (quarantine->ordered && traits->known)
        return last_but_one && !traits->dead_letters;
    return last_but_one || deliveries >= RMQR_MOST_DELIVERIES;
}

/*
 * A process that is only ever given another's culprit must not renew it for ever with no strike.
 * So here an excuse ends on time, and a silence ends the run of redeliveries.
 */
static rmqr_remedy renew(rmqr_quarantine *quarantine, int degree, int64_t idle_ms, int64_t now_ms) {
    if (idle_ms >= SILENCE_MS)
        end_run(quarantine);
    rmqr_remedy remedy =
        now_ms < quarantine->excused_until_ms ? RMQR_REMEDY_NONE : strike(quarantine, degree);
    return remedy == RMQR_REMEDY_NONE ? RMQR_REMEDY_RENEW : remedy;
}

static rmqr_remedy suspect_in_place(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion) {
    if (quarantine->in_place == quarantine->slots[0])
        return RMQR_REMEDY_NONE;
    suspicion->in_place = true;
    suspicion->degree = RMQR_DEGREES - 1;
    quarantine->in_place++;
    return quarantine->in_place == 1 ? RMQR_REMEDY_TALLY : RMQR_REMEDY_NONE;
}

rmqr_remedy rmqr_quarantine_admit(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion,
                                  const rmqr_queue_traits *traits, int64_t idle_ms,
                                  int64_t now_ms) {
    bool excused = rmqr_quarantine_is_excused(quarantine, suspicion->redelivered, now_ms);
    if (!suspicion->redelivered) {
        end_run(quarantine);
        return RMQR_REMEDY_NONE;
    }
    if (rmqr_quarantine_is_near_limit(quarantine, traits, suspicion->deliveries))
        return renew(quarantine, suspicion->degree, idle_ms, now_ms);
    if (excused)
        return RMQR_REMEDY_NONE;
    if (traits->single_active && !quarantine->must_copy)
        return suspect_in_place(quarantine, suspicion);
    if (quarantine->ordered)
        return RMQR_REMEDY_NONE;
    /* A quorum queue's own count serves as the first strike, which then needs no copy. */
    if (suspicion->degree == 0 && traits->quorum) {
        suspicion->degree = 1;
        if (suspicion->deliveries <= 1)
            return RMQR_REMEDY_NONE;
    }
    return strike(quarantine, suspicion->degree);
}

rmqr_hold rmqr_quarantine_ask(const rmqr_quarantine *quarantine, const rmqr_suspicion *suspicion) {
    int degree = suspicion->degree;
    if (degree == 0 || suspicion->has_slot || (suspicion->in_place && !quarantine->one_by_one))
        return rmqr_go();
    return rmqr_hold_if(quarantine->taken[degree] >= quarantine->slots[degree],
                        RMQR_HOLD_QUARANTINE);
}

void rmqr_quarantine_take_slot(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion, int slot) {
    if (suspicion->has_slot)
        return;
    suspicion->has_slot = true;
    suspicion->slot = slot;
    quarantine->taken[slot]++;
}

void rmqr_quarantine_free_slot(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion) {
    if (suspicion->has_slot)
        quarantine->taken[suspicion->slot]--;
    suspicion->has_slot = false;
}

void rmqr_quarantine_acked(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion, int64_t now_ms) {
    if (!suspicion->has_slot)
        return;
    suspicion->has_slot = false;
    quarantine->acked[suspicion->slot]++;
    quarantine->acked_at_ms = now_ms;
}

bool rmqr_quarantine_synced(rmqr_quarantine *quarantine) {
    int newer = 0;
    for (int slot = 0; slot < RMQR_DEGREES; slot++) {
        newer += quarantine->acked[slot];
        quarantine->taken[slot] -= quarantine->syncing[slot];
        quarantine->syncing[slot] = quarantine->acked[slot];
        quarantine->acked[slot] = 0;
    }
    return newer > 0;
}

bool rmqr_quarantine_awaits_acks(const rmqr_quarantine *quarantine) {
    for (int slot = 0; slot < RMQR_DEGREES; slot++)
        if (quarantine->taken[slot] > 0)
            return true;
    return false;
}

void rmqr_quarantine_lost(rmqr_quarantine *quarantine) {
    end_run(quarantine);
    for (int slot = 0; slot < RMQR_DEGREES; slot++)
        quarantine->taken[slot] = quarantine->acked[slot] = quarantine->syncing[slot] = 0;
}
