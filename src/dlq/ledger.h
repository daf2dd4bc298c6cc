/*
 * The letters that a scan has dealt with. When its channel closes, as the consumer timeout does to
 * a slow scan, they are delivered again and must be known: even acked ones, if the ack was lost.
 */
#ifndef RMQR_DLQ_LEDGER_H
#define RMQR_DLQ_LEDGER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Of identical letters, those that are sure to come back are met first. */
typedef enum {
    RMQR_LEDGER_NEW,  /* not in the ledger */
    RMQR_LEDGER_KEPT, /* it stays in the DLQ */
    RMQR_LEDGER_OWED, /* its copy is safe, and there was no channel to ack it on */
    RMQR_LEDGER_ACKED /* the ack was sent, and AMQP does not answer one */
} rmqr_ledger_state;

/* Start it zeroed. */
typedef struct {
    struct rmqr_ledger_entry *entries;
    size_t count, capacity;
    size_t sorted;   /* the first entries, which were there at the last rewind */
    size_t expected; /* of those, the kept and owed ones not met since */
    size_t owed;

    size_t doubts; /* letters to come that nothing accounts for: lost acks, or newcomers */
    size_t unsure; /* acked letters that were met, or their twins; they are kept */
} rmqr_ledger;

/* False if out of memory. */
bool rmqr_ledger_add(rmqr_ledger *ledger, uint64_t fingerprint, rmqr_ledger_state state);

/* Expects each entry that is not acked to be delivered once more. */
void rmqr_ledger_rewind(rmqr_ledger *ledger);

/*
 * After a rewind, with the unconfirmed acks in `doubts`: the DLQ has `found` letters, and would
 * have `due` if every ack had arrived.
 */
void rmqr_ledger_audit(rmqr_ledger *ledger, uint64_t found, uint64_t due);

/*
 * What a delivery is. Identical letters are told apart by their number alone. The caller acks an
 * owed one. An acked one may be a twin that was never dealt with, so it must not be acked again.
 */
rmqr_ledger_state rmqr_ledger_meet(rmqr_ledger *ledger, uint64_t fingerprint, bool redelivered);

void rmqr_ledger_release(rmqr_ledger *ledger);

#endif
