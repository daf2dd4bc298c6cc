#include "harness/service_rig.h"

#include <stdlib.h>

int service_set_up(void **state) {
    *state = must_alloc(sizeof(service_rig));
    return 0;
}

int service_tear_down(void **state) {
    service_rig *service = *state;
    for (int i = 0; i < service->count; i++)
        service->scenes[i]->gate = GATE_OPEN;
    if (service->running)
        service_finish(service);
    service_free_worker(service);
    for (int i = 0; i < service->count; i++)
        scene_free(service->scenes[i]);
    free(service);
    return 0;
}

test_scene *service_add(service_rig *service, queue_type type) {
    assert_true(service->count < SERVICE_MAX_QUEUES);
    return service->scenes[service->count++] = scene_new_numbered(type);
}

void service_create(service_rig *service) {
    rmqr_error error;
    service->worker = rmqr_worker_new(service->scenes[0]->options, &error);
    if (!service->worker)
        fail_test("rmqr_worker_new: %s", error.text);
    service->engines[0] = rmqr_worker_engine(service->worker);
    for (int i = 1; i < service->count; i++) {
        service->engines[i] =
            rmqr_worker_add_queue(service->worker, service->scenes[i]->options, &error);
        if (!service->engines[i])
            fail_test("rmqr_worker_add_queue: %s", error.text);
    }
}

static void *run(void *argument) {
    service_rig *service = argument;
    service->result.status = rmqr_worker_run(service->worker, &service->result);
    return NULL;
}

void service_run(service_rig *service) {
    assert_int_equal(pthread_create(&service->thread, NULL, run, service), 0);
    service->running = true;
}

void service_start(service_rig *service) {
    service_create(service);
    service_run(service);
    WAIT_UNTIL(rmqr_worker_state(service->worker, NULL) == RMQR_STATE_CONSUMING, PATIENCE_MS);
}

rmqr_status service_finish(service_rig *service) {
    rmqr_worker_stop(service->worker);
    pthread_join(service->thread, NULL);
    service->running = false;
    return service->result.status;
}

void service_stop(service_rig *service) {
    if (service_finish(service) != RMQR_OK)
        fail_test("the run ended badly: %s", service->result.text);
}

void service_free_worker(service_rig *service) {
    rmqr_worker_free(service->worker);
    service->worker = NULL;
}

uint64_t service_count(const service_rig *service, const test_scene *scene, rmqr_counter counter) {
    int index = 0;
    while (service->scenes[index] != scene)
        index++;
    return rmqr_engine_count(service->engines[index], counter);
}

rmqr_state service_state(const service_rig *service, const test_scene *scene) {
    return rmqr_worker_state(service->worker, scene->queue.text);
}

void service_expect_no_copies(const service_rig *service, const test_scene *scene) {
    for (int counter = RMQR_COUNT_RETRIED; counter <= RMQR_COUNT_REFUSALS; counter++)
        if (service_count(service, scene, (rmqr_counter)counter) != 0)
            fail_test("counter %d of %s is not 0", counter, scene->queue.text);
}
