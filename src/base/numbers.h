/* Small arithmetic that needs no clock. */
#ifndef RMQR_BASE_NUMBERS_H
#define RMQR_BASE_NUMBERS_H

#include <stdint.h>

/* A time that does not come. */
#define RMQR_NEVER INT64_MAX

static inline int64_t rmqr_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t rmqr_max(int64_t a, int64_t b) { return a > b ? a : b; }

#endif
