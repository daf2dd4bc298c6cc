/* One worker for the queues of several worker scenes. Each has its own journal and handler. */
#ifndef HARNESS_SERVICE_RIG_H
#define HARNESS_SERVICE_RIG_H

#include "harness/numbered.h"

#include <pthread.h>

enum { SERVICE_MAX_QUEUES = 3 };

typedef struct {
    test_scene *scenes[SERVICE_MAX_QUEUES];
    const rmqr_engine *engines[SERVICE_MAX_QUEUES];
    int count;
    rmqr_worker *worker;
    bool running;
    pthread_t thread;
    rmqr_error result;
} service_rig;

/* The state is a service with no queues. Tearing down stops and frees all that is left. */
int service_set_up(void **state);
int service_tear_down(void **state);
#define SERVICE_TEST(test) cmocka_unit_test_setup_teardown(test, service_set_up, service_tear_down)

/* Declares one more queue. Change its options before service_create. */
test_scene *service_add(service_rig *service, queue_type type);

/* Start is create, run, and a wait until every queue is consumed. */
void service_create(service_rig *service);
void service_run(service_rig *service);
void service_start(service_rig *service);

/* Both end the run and leave the worker. Stop fails the test unless the run was clean. */
rmqr_status service_finish(service_rig *service);
void service_stop(service_rig *service);
void service_free_worker(service_rig *service);

uint64_t service_count(const service_rig *service, const test_scene *scene, rmqr_counter counter);
rmqr_state service_state(const service_rig *service, const test_scene *scene);

/* No message of that queue has gone to a retry queue, the suspect queue or the DLQ. */
void service_expect_no_copies(const service_rig *service, const test_scene *scene);

#endif
