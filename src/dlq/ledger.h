/*
 * The letters that a scan has dealt with and not acked. When its channel closes, as the consumer
 * timeout does to a slow scan, they are delivered again and must be known.
 */
#ifndef RMQR_DLQ_LEDGER_H
#define RMQR_DLQ_LEDGER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    RMQR_LEDGER_NEW,  /* not in the ledger */
    RMQR_LEDGER_KEPT, /* it stays in the DLQ */
    RMQR_LEDGER_OWED, /* its copy is safe, and there was no channel to ack it on */
    RMQR_LEDGER_PAID  /* it was owed, and has been met */
} rmqr_ledger_state;

/* Start it zeroed. */
typedef struct {
    struct rmqr_ledger_entry *entries;
    size_t count, capacity;
    size_t sorted;   /* the first entries, which were there at the last rewind */
    size_t expected; /* of those, the ones not met since */
    size_t owed;
} rmqr_ledger;

/* False if out of memory. */
bool rmqr_ledger_add(rmqr_ledger *ledger, uint64_t fingerprint, rmqr_ledger_state state);

/* Expects each entry to be delivered once more. */
void rmqr_ledger_rewind(rmqr_ledger *ledger);

/* What a delivery is. Identical letters are told apart by their number alone. */
rmqr_ledger_state rmqr_ledger_meet(rmqr_ledger *ledger, uint64_t fingerprint);

void rmqr_ledger_release(rmqr_ledger *ledger);

#endif
