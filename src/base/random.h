/* A small generator (SplitMix64) for jitter and ids. Threads may share one. Not for secrets. */
#ifndef RMQR_BASE_RANDOM_H
#define RMQR_BASE_RANDOM_H

#include <stdatomic.h>
#include <stdint.h>

typedef struct {
    _Atomic uint64_t state;
} rmqr_random;

void rmqr_random_seed(rmqr_random *random);
uint64_t rmqr_random_next(rmqr_random *random);
/* From 0 up to, and not including, 1. */
double rmqr_random_fraction(rmqr_random *random);

#endif
