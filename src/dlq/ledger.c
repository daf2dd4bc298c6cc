#include "dlq/ledger.h"

#include <stdlib.h>

typedef struct rmqr_ledger_entry {
    uint64_t fingerprint;
    rmqr_ledger_state state;
    bool met;
} entry;

bool rmqr_ledger_add(rmqr_ledger *ledger, uint64_t fingerprint, rmqr_ledger_state state) {
    if (ledger->count == ledger->capacity) {
        size_t capacity = ledger->capacity ? 2 * ledger->capacity : 1024;
        entry *entries = realloc(ledger->entries, capacity * sizeof *entries);
        if (!entries)
            return false;
        ledger->entries = entries;
        ledger->capacity = capacity;
    }
    ledger->entries[ledger->count++] = (entry){fingerprint, state, false};
    ledger->owed += state == RMQR_LEDGER_OWED;
    return true;
}

static int by_fingerprint_and_state(const void *a, const void *b) {
    const entry *left = a;
    const entry *right = b;
    if (left->fingerprint != right->fingerprint)
        return left->fingerprint > right->fingerprint ? 1 : -1;
    return (int)left->state - (int)right->state;
}

void rmqr_ledger_rewind(rmqr_ledger *ledger) {
    ledger->sorted = ledger->count;
    ledger->expected = 0;
    for (size_t i = 0; i < ledger->count; i++) {
        ledger->entries[i].met = false;
        ledger->expected += ledger->entries[i].state != RMQR_LEDGER_ACKED;
    }
    if (ledger->count > 0)
        qsort(ledger->entries, ledger->count, sizeof(entry), by_fingerprint_and_state);
}

void rmqr_ledger_audit(rmqr_ledger *ledger, uint64_t found, uint64_t due) {
    size_t acked = ledger->sorted - ledger->expected;
    /* Once letters have expired, the count says nothing about the acks. */
    if (found >= due)
        ledger->doubts = found - due < acked ? (size_t)(found - due) : acked;
}

static rmqr_ledger_state meet_acked(rmqr_ledger *ledger, entry *found, bool redelivered) {
    if (!redelivered || ledger->doubts == 0)
        return RMQR_LEDGER_NEW;
    *found = (entry){found->fingerprint, RMQR_LEDGER_KEPT, true};
    ledger->doubts--;
    ledger->unsure++;
    return RMQR_LEDGER_ACKED;
}

rmqr_ledger_state rmqr_ledger_meet(rmqr_ledger *ledger, uint64_t fingerprint, bool redelivered) {
    /* Equal entries are met from the first on, so one search finds the next. */
    size_t low = 0;
    for (size_t high = ledger->sorted; low < high;) {
        size_t middle = low + (high - low) / 2;
        const entry *at = &ledger->entries[middle];
        if (at->fingerprint < fingerprint || (at->fingerprint == fingerprint && at->met))
            low = middle + 1;
        else
            high = middle;
    }
    if (low == ledger->sorted || ledger->entries[low].fingerprint != fingerprint)
        return RMQR_LEDGER_NEW;
    entry *found = &ledger->entries[low];
    if (found->state == RMQR_LEDGER_ACKED)
        return meet_acked(ledger, found, redelivered);
    found->met = true;
    ledger->expected--;
    if (found->state != RMQR_LEDGER_OWED)
        return found->state;
    found->state = RMQR_LEDGER_ACKED;
    ledger->owed--;
    return RMQR_LEDGER_OWED;
}

void rmqr_ledger_release(rmqr_ledger *ledger) { free(ledger->entries); }
