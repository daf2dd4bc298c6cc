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
extern const scenario random_scenarios[], progress_scenarios[], memory_scenarios[],
    protection_scenarios[], follow_up_scenarios[], order_scenarios[];

/* A classic queue, or a quorum queue that deletes a message at RabbitMQ 4's delivery limit. */
rmqr_queue_traits plain_queue(bool quorum);
/* The options are text, such as "threads=4 retries=2". */
service *add_service(rmqr_queue_traits traits, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* On a plain queue of either type. */
service *add_plain(const char *options);
void start_workers(int count);
void end_workers(void);
/* Begins a new world within the run, to compare two that have the same seed. */
void start_over(uint64_t seed);

/* The retry queues, the suspect queue and the DLQ are full. */
void refuse_copies(const service *owner, int64_t duration_ms);
bool have_good_ones_succeeded(void);

/* Records a measurement, whose range over the seeds is printed with the scenario's result. */
void figure(const char *name, double value);

#endif
