#include "chaos/service.h"

#include "support/name.h"
#include "support/wait.h"

#include <pthread.h>
#include <stdlib.h>

enum { MOST_ARGS = 5, STATUSES = 256, RESTART_MS = 200, POLL_MS = 10 };

struct chaos_service {
    test_name args[MOST_ARGS];
    const char *argv[MOST_ARGS + 1];
    pthread_t keeper;
    pthread_mutex_t lock;
    test_child *child;
    bool stopping;
    int ends[STATUSES], all_ends;
};

/* Called with the lock. Returns how long to leave the process alone. */
static int tend(chaos_service *service) {
    if (!service->child)
        service->child = child_spawn(service->argv, NULL, NULL);
    if (child_running(service->child))
        return POLL_MS;
    service->ends[child_wait(service->child, 0)]++;
    service->all_ends++;
    child_free(service->child);
    service->child = NULL;
    return RESTART_MS;
}

static void *keep(void *argument) {
    chaos_service *service = argument;
    pthread_mutex_lock(&service->lock);
    while (service->child || !service->stopping) {
        int pause_ms = tend(service);
        pthread_mutex_unlock(&service->lock);
        sleep_ms(pause_ms);
        pthread_mutex_lock(&service->lock);
    }
    pthread_mutex_unlock(&service->lock);
    return NULL;
}

chaos_service *service_start(const char *const argv[]) {
    chaos_service *service = must_alloc(sizeof *service);
    for (int i = 0; argv[i]; i++) {
        if (i == MOST_ARGS)
            fail_test("too many arguments for %s", argv[0]);
        service->args[i] = format_name("%s", argv[i]);
        service->argv[i] = service->args[i].text;
    }
    pthread_mutex_init(&service->lock, NULL);
    if (pthread_create(&service->keeper, NULL, keep, service) != 0)
        fail_test("cannot start a thread");
    return service;
}

bool service_signal(chaos_service *service, int signal_number) {
    pthread_mutex_lock(&service->lock);
    bool running = service->child && child_running(service->child);
    if (running)
        child_signal(service->child, signal_number);
    pthread_mutex_unlock(&service->lock);
    return running;
}

int service_ends(chaos_service *service, int status) {
    pthread_mutex_lock(&service->lock);
    int ends = status == ANY_STATUS ? service->all_ends : service->ends[status];
    pthread_mutex_unlock(&service->lock);
    return ends;
}

void service_stop(chaos_service *service, int signal_number) {
    pthread_mutex_lock(&service->lock);
    service->stopping = true;
    pthread_mutex_unlock(&service->lock);
    service_signal(service, signal_number);
    WAIT_UNTIL(!service_signal(service, 0), 2 * PATIENCE_MS);
    pthread_join(service->keeper, NULL);
}

void service_free(chaos_service *service) {
    pthread_mutex_destroy(&service->lock);
    free(service);
}
