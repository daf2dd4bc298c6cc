/* Small arithmetic that needs no clock. */
#ifndef RMQR_BASE_NUMBERS_H
#define RMQR_BASE_NUMBERS_H

#include <stdint.h>

/* A time that does not come. */
#define RMQR_NEVER INT64_MAX

static inline int64_t rmqr_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t rmqr_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* SplitMix64's step: each bit of the number reaches each bit of the result. */
#define RMQR_SCRAMBLE_STEP 0x9e3779b97f4a7c15U
static inline uint64_t rmqr_scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

#endif
