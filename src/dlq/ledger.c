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

static int by_fingerprint(const void *a, const void *b) {
    uint64_t left = ((const entry *)a)->fingerprint;
    uint64_t right = ((const entry *)b)->fingerprint;
    return (left > right) - (left < right);
}

void rmqr_ledger_rewind(rmqr_ledger *ledger) {
    size_t count = 0;
    for (size_t i = 0; i < ledger->count; i++) {
        ledger->entries[i].met = false;
        if (ledger->entries[i].state != RMQR_LEDGER_PAID)
            ledger->entries[count++] = ledger->entries[i];
    }
    ledger->count = ledger->sorted = ledger->expected = count;
    if (count > 0)
        qsort(ledger->entries, count, sizeof(entry), by_fingerprint);
}

rmqr_ledger_state rmqr_ledger_meet(rmqr_ledger *ledger, uint64_t fingerprint) {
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
    found->met = true;
    ledger->expected--;
    if (found->state != RMQR_LEDGER_OWED)
        return found->state;
    found->state = RMQR_LEDGER_PAID;
    ledger->owed--;
    return RMQR_LEDGER_OWED;
}

void rmqr_ledger_release(rmqr_ledger *ledger) { free(ledger->entries); }
