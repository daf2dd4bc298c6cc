#include "base/random.h"

#include "base/clock.h"

#include <sys/random.h>

void rmqr_random_seed(rmqr_random *random) {
    uint64_t seed = 0;
    /* Early in a boot there may be no entropy yet, and nothing here is worth waiting for it. */
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) != (ssize_t)sizeof seed)
        seed = (uint64_t)rmqr_clock_ns(CLOCK_REALTIME);
    atomic_init(&random->state, seed);
}

uint64_t rmqr_random_next(rmqr_random *random) {
    return rmqr_scramble(
        atomic_fetch_add_explicit(&random->state, RMQR_SCRAMBLE_STEP, memory_order_relaxed));
}

double rmqr_random_fraction(rmqr_random *random) {
    return (double)(rmqr_random_next(random) >> 11) * 0x1p-53;
}
