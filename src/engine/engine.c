/* Starting and stopping an engine. */
#include "engine/engine.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* How long the courier may take over a polite goodbye. */
#define GOODBYE_MS 1000

static void name_process(rmqr_engine *engine) {
    char host[RMQR_NAME_SIZE] = "";
    char name[sizeof engine->failed_by];
    (void)gethostname(host, sizeof host - 1);
    (void)snprintf(name, sizeof name, "%s:%ld", host, (long)getpid());
    rmqr_text_line(engine->failed_by, sizeof engine->failed_by, amqp_cstring_bytes(name));
}

static void destroy(rmqr_engine *engine) {
    rmqr_link_destroy(&engine->courier.link);
    rmqr_wakeup_close(engine->inbox_bell);
    rmqr_wakeup_close(engine->outbox_bell);
    pthread_cond_destroy(&engine->changed);
    pthread_mutex_destroy(&engine->lock);
    pthread_mutex_destroy(&engine->event_lock);
    free(engine);
}

static rmqr_status launch(rmqr_engine *engine, const rmqr_options *options, bool for_worker,
                          rmqr_error *error) {
    rmqr_status status = rmqr_config_init(&engine->config, options, for_worker, error);
    if (status)
        return status;
    if (!options->handler && (for_worker || options->policy.immediate_retries > 0))
        return rmqr_error_set(error, RMQR_E_INVALID, "%s needs option handler",
                              for_worker ? "a worker" : "option immediate_retries");
    status = rmqr_wakeup_open(&engine->inbox_bell, error);
    if (!status)
        status = rmqr_wakeup_open(&engine->outbox_bell, error);
    if (!status)
        status = rmqr_thread_start(&engine->thread, RMQR_IO_STACK, rmqr_courier_run, engine, error);
    return status;
}

rmqr_engine *rmqr_engine_start(const rmqr_options *options, bool for_worker, rmqr_error *error) {
    rmqr_engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    name_process(engine);
    rmqr_random_seed(&engine->random);
    pthread_mutex_init(&engine->event_lock, NULL);
    pthread_mutex_init(&engine->lock, NULL);
    rmqr_cond_init(&engine->changed);
    rmqr_list_init(&engine->inbox);
    rmqr_list_init(&engine->outbox);
    rmqr_link_init(&engine->courier.link, &engine->config.options, "publishing",
                   (rmqr_listener){0});
    engine->inbox_bell = engine->outbox_bell = -1;
    if (launch(engine, options, for_worker, error)) {
        destroy(engine);
        return NULL;
    }

    /* Each step that the courier takes meanwhile has its own limit. */
    pthread_mutex_lock(&engine->lock);
    while (engine->state == RMQR_STARTING)
        pthread_cond_wait(&engine->changed, &engine->lock);
    bool running = engine->state == RMQR_RUNNING;
    pthread_mutex_unlock(&engine->lock);
    if (running)
        return engine;
    pthread_join(engine->thread, NULL);
    rmqr_error_copy(error, &engine->trouble);
    destroy(engine);
    return NULL;
}

rmqr_engine *rmqr_engine_new(const rmqr_options *options, rmqr_error *error) {
    return rmqr_engine_start(options, false, error);
}

void rmqr_engine_free(rmqr_engine *engine) {
    if (!engine)
        return;
    int64_t deadline_ms = rmqr_now_ms() + GOODBYE_MS;
    pthread_mutex_lock(&engine->lock);
    engine->state = RMQR_STOPPING;
    rmqr_wakeup_send(engine->inbox_bell);
    for (bool in_time = true; in_time && engine->state != RMQR_STOPPED;)
        in_time = rmqr_cond_wait(&engine->changed, &engine->lock, deadline_ms);
    pthread_mutex_unlock(&engine->lock);
    rmqr_link_abort(&engine->courier.link);
    pthread_join(engine->thread, NULL);

    /* The courier has handed back every message. They are their owners' to free. */
    while (rmqr_poll(engine, NULL))
        continue;
    destroy(engine);
}
