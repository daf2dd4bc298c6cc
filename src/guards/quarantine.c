#include "guards/quarantine.h"

#include <string.h>

/* The deepest default prefetch to a near broker. A culprit further back moves to the front by
 * crashing again. */
#define FIRST_OF_A_RUN 256

#define PLACES_OF_DEGREE_2 4

rmqr_quarantine rmqr_quarantine_for(const rmqr_options *options) {
    /* The next process must count as this one did, before its handler has kept anything. */
    int64_t at_once = rmqr_max(options->threads, options->will_keep ? options->max_kept : 0);
    int64_t prefetch = rmqr_max(options->prefetch, 2 * options->threads);
    return (rmqr_quarantine){
        .room = (int)rmqr_max(1, at_once / 2),
        .first_of_a_run = (int)rmqr_max(FIRST_OF_A_RUN, prefetch),
        .ordered = rmqr_is_ordered(options),
        /* The broker takes up to three heartbeats to notice a connection that has gone silent. */
        .excuse_ms = 3000 * (int64_t)options->heartbeat_s};
}

bool rmqr_quarantine_is_excused(rmqr_quarantine *quarantine, bool redelivered, int64_t now_ms) {
    if (quarantine->excused_until_ms == RMQR_NEVER)
        quarantine->excused_until_ms = now_ms + quarantine->excuse_ms;
    if (!redelivered && now_ms >= quarantine->excused_until_ms)
        quarantine->excused_until_ms = 0;
    return quarantine->excused_until_ms != 0;
}

static int places_of(const rmqr_quarantine *quarantine, const rmqr_suspicion *suspicion) {
    if (suspicion->degree == RMQR_TOP_DEGREE || (suspicion->in_place && quarantine->one_by_one))
        return quarantine->room;
    return suspicion->degree == 2 ? (int)rmqr_min(PLACES_OF_DEGREE_2, quarantine->room)
                                  : suspicion->degree;
}

static void end_run(rmqr_quarantine *quarantine) {
    memset(&quarantine->run, 0, sizeof quarantine->run);
}

static rmqr_remedy strike(rmqr_quarantine *quarantine, const rmqr_suspicion *suspicion) {
    if (suspicion->degree == 0) {
        if (quarantine->run.struck == quarantine->first_of_a_run + quarantine->run.further)
            return RMQR_REMEDY_NONE;
        quarantine->run.struck++;
        return RMQR_REMEDY_STRIKE;
    }
    int places = places_of(quarantine, suspicion);
    if (quarantine->run.places <= quarantine->room)
        quarantine->run.places += places;
    if (quarantine->run.places > quarantine->room)
        return RMQR_REMEDY_NONE;
    return 2 * places > quarantine->room ? RMQR_REMEDY_ISOLATE : RMQR_REMEDY_STRIKE;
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

rmqr_remedy rmqr_quarantine_admit(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion,
                                  const rmqr_queue_traits *traits, bool only_one, int64_t now_ms) {
    bool excused = rmqr_quarantine_is_excused(quarantine, suspicion->redelivered, now_ms);
    if (!suspicion->redelivered) {
        end_run(quarantine);
        return RMQR_REMEDY_NONE;
    }
    if (rmqr_quarantine_is_near_limit(quarantine, traits, suspicion->deliveries)) {
        /* A process that is only ever given another's culprit must not renew it for ever with no
         * strike. So here an excuse ends on time, and an empty channel ends the run. */
        if (only_one)
            end_run(quarantine);
        rmqr_remedy remedy = now_ms < quarantine->excused_until_ms ? RMQR_REMEDY_NONE
                                                                   : strike(quarantine, suspicion);
        return remedy == RMQR_REMEDY_NONE ? RMQR_REMEDY_RENEW : remedy;
    }
    if (excused || (quarantine->ordered && quarantine->must_copy))
        return RMQR_REMEDY_NONE;
    if (traits->single_active && !quarantine->must_copy) {
        if (quarantine->run.in_place == quarantine->first_of_a_run)
            return RMQR_REMEDY_NONE;
        suspicion->in_place = true;
        suspicion->degree = 1;
        return quarantine->run.in_place++ == 0 ? RMQR_REMEDY_TALLY : RMQR_REMEDY_NONE;
    }
    /* A quorum queue's own count serves as the first strike, which then needs no copy. */
    if (suspicion->degree == 0 && traits->quorum) {
        suspicion->degree = 1;
        if (suspicion->deliveries <= 1)
            return RMQR_REMEDY_NONE;
    }
    return strike(quarantine, suspicion);
}

rmqr_hold rmqr_quarantine_ask(const rmqr_quarantine *quarantine, const rmqr_suspicion *suspicion,
                              bool overtakes) {
    if (suspicion->degree == 0 || suspicion->share.places > 0)
        return rmqr_go();
    bool fits = quarantine->taken.places + places_of(quarantine, suspicion) <= quarantine->room;
    return rmqr_hold_if(overtakes || !fits, RMQR_HOLD_QUARANTINE);
}

void rmqr_quarantine_started(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion) {
    rmqr_quarantine_release(quarantine, &suspicion->share);
    suspicion->share.places = places_of(quarantine, suspicion);
    quarantine->taken.places += suspicion->share.places;
}

void rmqr_quarantine_release(rmqr_quarantine *quarantine, rmqr_share *share) {
    quarantine->taken.places -= share->places;
    quarantine->taken.strikes -= share->strikes;
    *share = (rmqr_share){0};
}

void rmqr_quarantine_lost(rmqr_quarantine *quarantine) {
    end_run(quarantine);
    rmqr_quarantine_release(quarantine, &quarantine->acked);
}
