#include "cli/dlq/identities.h"

#include "cli/output/output.h"

#include <stdlib.h>

/* The lowest bit of an entry. Clearing it in the first of several equals keeps the list sorted. */
#define UNTAKEN UINT64_C(1)

/* FNV-1a. */
static uint64_t mix_number(uint64_t hash, uint64_t number) {
    return (hash ^ number) * UINT64_C(0x100000001b3);
}

static uint64_t mix(uint64_t hash, amqp_bytes_t part) {
    for (size_t i = 0; i < part.len; i++)
        hash = mix_number(hash, ((const unsigned char *)part.bytes)[i]);
    return mix_number(hash, part.len);
}

/*
 * The id is not enough: another program may give several letters the same, and a letter that was
 * replayed and died again is another letter. A renewal changes none of these.
 */
static uint64_t identity_of(const rmqr_letter *letter) {
    uint64_t hash = mix_number(UINT64_C(0xcbf29ce484222325), (uint64_t)letter->failed_at_ms);
    hash = mix_number(hash, (uint64_t)letter->replay_count);
    hash = mix(hash, amqp_cstring_bytes(letter->id));
    hash = mix(hash, amqp_cstring_bytes(letter->queue));
    hash = mix(hash, amqp_cstring_bytes(letter->reason));
    return mix(hash, letter->body) | UNTAKEN;
}

void dlq_identities_add(dlq_identities *identities, const rmqr_letter *letter) {
    if (identities->count == identities->capacity) {
        identities->capacity = identities->capacity ? 2 * identities->capacity : 1024;
        identities->list =
            cli_must(reallocarray(identities->list, identities->capacity, sizeof(uint64_t)));
    }
    identities->list[identities->count++] = identity_of(letter);
}

static int by_value(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

bool dlq_identities_take(dlq_identities *identities, const rmqr_letter *letter) {
    if (!identities->sorted && identities->count > 0)
        qsort(identities->list, identities->count, sizeof(uint64_t), by_value);
    identities->sorted = true;
    uint64_t wanted = identity_of(letter);
    size_t at = 0;
    for (size_t high = identities->count; at < high;) {
        size_t middle = at + (high - at) / 2;
        if (identities->list[middle] < wanted)
            at = middle + 1;
        else
            high = middle;
    }
    if (at == identities->count || identities->list[at] != wanted)
        return false;
    identities->list[at] &= ~UNTAKEN;
    return true;
}

void dlq_identities_release(dlq_identities *identities) { free(identities->list); }
