/* What a run consists of. */
#ifndef SIMULATOR_SCENARIOS_H
#define SIMULATOR_SCENARIOS_H

#include "simulator/ledger.h"
#include "simulator/process.h"

typedef struct {
    const char *name;
    void (*play)(void);
    int seeds; /* how many are run unless more or fewer are asked for */
} scenario;

/* Each ends with one that has no name. */
extern const scenario random_scenarios[], progress_scenarios[];

/* A classic queue, or a quorum queue that deletes a message at RabbitMQ 4's delivery limit. */
rmqr_queue_traits plain_queue(bool quorum);
/* The options are text, such as "threads=4 retries=2". */
service *add_service(rmqr_queue_traits traits, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void start_workers(int count);
void end_workers(void);

#endif
