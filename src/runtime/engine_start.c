/* Starting and stopping engines. */
#include "runtime/engine.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/warning.h"

#include <stdlib.h>
#include <unistd.h>

static void destroy_publishing(rmqr_publishing *publishing) {
    rmqr_link_destroy(&publishing->link);
    rmqr_wakeup_close(publishing->wakeup_fd);
    rmqr_wakeup_close(publishing->done_fd);
    pthread_cond_destroy(&publishing->events.work);
    pthread_cond_destroy(&publishing->changed);
    pthread_mutex_destroy(&publishing->lock);
    free(publishing);
}

static bool start_threads(rmqr_publishing *publishing, rmqr_error *error) {
    if (rmqr_thread_start(&publishing->events.thread, RMQR_IO_STACK, rmqr_events_run, publishing,
                          error))
        return false;
    if (!rmqr_thread_start(&publishing->thread, RMQR_IO_STACK, rmqr_publishing_run, publishing,
                           error))
        return true;
    rmqr_events_stop(publishing);
    return false;
}

static rmqr_publishing *start_publishing(const rmqr_options *options, rmqr_error *error) {
    rmqr_publishing *publishing = calloc(1, sizeof *publishing);
    if (!publishing) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    char host[RMQR_NAME_SIZE] = "";
    (void)gethostname(host, sizeof host - 1);
    rmqr_text_format(publishing->failed_by, sizeof publishing->failed_by, "%s:%ld", host,
                     (long)getpid());
    pthread_mutex_init(&publishing->lock, NULL);
    rmqr_cond_init(&publishing->changed);
    pthread_cond_init(&publishing->events.work, NULL);
    rmqr_list_init(&publishing->done);
    rmqr_list_init(&publishing->events.messages);
    rmqr_link_init(&publishing->link, options, "publishing", (rmqr_listener){0});
    publishing->wakeup_fd = publishing->done_fd = -1;
    if (!rmqr_wakeup_open(&publishing->wakeup_fd, error) &&
        !rmqr_wakeup_open(&publishing->done_fd, error) && start_threads(publishing, error))
        return publishing;
    destroy_publishing(publishing);
    return NULL;
}

static rmqr_status configure(rmqr_engine *engine, const rmqr_options *options, rmqr_error *error) {
    rmqr_config *config = &engine->context.config;
    if (!rmqr_has_queues(engine)) {
        rmqr_status status = rmqr_options_check(options, error);
        if (!status)
            config->options = *options;
        /* With a queue in its name, its connection would be taken for that queue's worker. */
        config->options.queue[0] = '\0';
        return status;
    }
    bool consumes = engine->use != RMQR_FOR_ENGINE;
    rmqr_status status = rmqr_config_init(config, options, consumes, error);
    if (status || options->handler)
        return status;
    if (consumes)
        return rmqr_error_set(error, RMQR_E_INVALID, "a %s needs option handler",
                              engine->use == RMQR_FOR_WORKER ? "worker" : "consumer");
    if (options->policy.immediate_retries > 0)
        return rmqr_error_set(error, RMQR_E_INVALID, "%s needs option handler",
                              RMQR_OPTION(options, "immediate_retries"));
    return RMQR_OK;
}

/* Each step that the publishing thread takes meanwhile has its own limit. */
static rmqr_status join(rmqr_engine *engine, const rmqr_engine *first, rmqr_error *error) {
    rmqr_publishing *publishing = engine->publishing;
    rmqr_options *options = &engine->context.config.options;
    if (first && (!options->on_event || options->on_event == rmqr_print_warning)) {
        options->on_event = first->context.config.options.on_event;
        options->event_context = first->context.config.options.event_context;
    }
    rmqr_random_seed(&engine->context.random);
    rmqr_list_init(&engine->posted);
    engine->context.notify = rmqr_events_notify;
    engine->context.failed_by = publishing->failed_by;
    engine->context.signer = &publishing->signer;

    pthread_mutex_lock(&publishing->lock);
    publishing->joining = engine;
    rmqr_wakeup_send(publishing->wakeup_fd);
    while (publishing->joining)
        pthread_cond_wait(&publishing->changed, &publishing->lock);
    rmqr_status status = engine->joined ? RMQR_OK : rmqr_error_copy(error, &engine->trouble);
    pthread_mutex_unlock(&publishing->lock);
    rmqr_events_flush(publishing, RMQR_NEVER);
    return status;
}

rmqr_engine *rmqr_engine_start(const rmqr_options *options, rmqr_use use, rmqr_engine *first,
                               rmqr_error *error) {
    rmqr_engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    engine->use = use;
    if (!configure(engine, options, error))
        engine->publishing =
            first ? first->publishing : start_publishing(&engine->context.config.options, error);
    if (engine->publishing && !join(engine, first, error))
        return engine;
    if (engine->publishing && !first) {
        rmqr_engine_stop(engine);
        destroy_publishing(engine->publishing);
    }
    free(engine);
    return NULL;
}

rmqr_engine *rmqr_engine_new(const rmqr_options *options, rmqr_error *error) {
    return rmqr_engine_start(options, RMQR_FOR_ENGINE, NULL, error);
}

void rmqr_engine_stop(rmqr_engine *first) {
    rmqr_publishing *publishing = first->publishing;
    int64_t deadline_ms = rmqr_now_ms() + RMQR_GOODBYE_MS;
    pthread_mutex_lock(&publishing->lock);
    publishing->stopping = true;
    rmqr_wakeup_send(publishing->wakeup_fd);
    for (bool in_time = true; in_time && !publishing->stopped;)
        in_time = rmqr_cond_wait(&publishing->changed, &publishing->lock, deadline_ms);
    pthread_mutex_unlock(&publishing->lock);
    rmqr_link_abort(&publishing->link);
    pthread_join(publishing->thread, NULL);
    rmqr_events_stop(publishing);
}

void rmqr_engine_destroy(rmqr_engine *first) {
    destroy_publishing(first->publishing);
    for (rmqr_engine *engine = first, *next; engine; engine = next) {
        next = engine->next;
        rmqr_setup_release(&engine->setup);
        free(engine);
    }
}

void rmqr_engine_free(rmqr_engine *engine) {
    if (!engine)
        return;
    rmqr_engine_stop(engine);
    /* They are their owners' to free. */
    while (rmqr_poll(engine, NULL))
        continue;
    rmqr_engine_destroy(engine);
}

uint64_t rmqr_engine_count(const rmqr_engine *engine, rmqr_counter counter) {
    int64_t held_since_ms = engine->context.key_held_since_ms;
    if (counter == RMQR_COUNT_KEY_HELD_MS && held_since_ms)
        return (uint64_t)rmqr_max(0, rmqr_now_ms() - held_since_ms);
    return (size_t)counter < RMQR_COUNTER_COUNT ? engine->context.counters[counter] : 0;
}
