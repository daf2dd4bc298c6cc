/* What a worker must know of its main queue. A policy can change any of it unseen. */
#ifndef RMQR_CONFIG_TRAITS_H
#define RMQR_CONFIG_TRAITS_H

#include <stdbool.h>
#include <stdint.h>

/* A quorum queue's delivery limit from RabbitMQ 4 on, unless it sets another. */
#define RMQR_DEFAULT_LIMIT_FROM_4 20

/* Each flag is true only if that is certain. */
typedef struct {
    bool known; /* all of its arguments were learned, so a false flag is certain too */
    bool quorum;
    bool single_active;
    bool prioritized; /* it delivers by priority */
    bool auto_delete;
    bool dead_letters;      /* it has a dead-letter exchange */
    int64_t delivery_limit; /* its own or the broker's default; -1 if none is known */
} rmqr_queue_traits;

#endif
