/* Dead letters that have been seen, in eight bytes each, so that a later scan knows them again. */
#ifndef CLI_DLQ_IDENTITIES_H
#define CLI_DLQ_IDENTITIES_H

#include "rmqretry.h"

/* Start it zeroed. */
typedef struct {
    uint64_t *list; /* with a repeat for each identical letter */
    size_t count, capacity;
    bool sorted;
} dlq_identities;

void dlq_identities_add(dlq_identities *identities, const rmqr_letter *letter);

/* Once all are added. True, as often as the letter was added. */
bool dlq_identities_take(dlq_identities *identities, const rmqr_letter *letter);

void dlq_identities_release(dlq_identities *identities);

#endif
