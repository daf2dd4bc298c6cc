/* The library's side of each comparison. */
#include "bench/trial.h"

#include "rmqretry.h"
#include "support/broker.h"
#include "support/wait.h"

#include <stdatomic.h>

typedef struct {
    const trial *work;
    bool sleeps, emits, unguarded, ordered;
    test_name lane;
    rmqr_worker *worker;
    atomic_int handled;
} progress;

static int handle(rmqr_message *message, void *context) {
    progress *run = context;
    if (run->sleeps)
        sleep_ms(1);
    int index = atomic_fetch_add_explicit(&run->handled, 1, memory_order_relaxed);
    if (index + 1 == run->work->count && run->worker)
        rmqr_worker_stop(run->worker);
    if (run->emits) {
        rmqr_emit(message, "", run->lane.text, NULL, rmqr_message_body(message));
        return 0;
    }
    return trial_fails(run->work, index) ? rmqr_fail(message, 5, FAILURE_REASON) : 0;
}

static rmqr_options *options_for(progress *run, int queue) {
    rmqr_options *options =
        rmqr_options_new(broker_url(), trial_queue(run->work->queue, queue).text);
    rmqr_options_set_handler(options, handle, run);
    rmqr_options_set_delay_ms(options, LANE_TTL_MS);
    rmqr_options_set_factor(options, 1);
    if (run->unguarded)
        rmqr_options_set_crash_quarantine(options, false);
    if (run->ordered) {
        rmqr_options_set_order_by(options, "correlation-id");
        rmqr_options_set_consumer_timeout_ms(options, 10 * (int64_t)LANE_TTL_MS);
    }
    if (run->sleeps)
        rmqr_options_set_threads(options, SLEEPING_THREADS);
    if (run->work->prefetch)
        rmqr_options_set_prefetch(options, run->work->prefetch);
    run->lane = format_name("%s" LANE_SUFFIX, run->work->queue);
    return options;
}

/* The time includes the consuming connection's login, which the yardsticks' does not. */
static void run_worker(progress *run) {
    rmqr_error error;
    for (int queue = 0; queue < run->work->queues; queue++) {
        rmqr_options *options = options_for(run, queue);
        if (queue == 0)
            run->worker = rmqr_worker_new(options, &error);
        if (!run->worker || (queue > 0 && !rmqr_worker_add_queue(run->worker, options, &error)))
            fail_test("%s", error.text);
        rmqr_options_free(options);
    }
    trial_begin();
    if (rmqr_worker_run(run->worker, &error) != RMQR_OK)
        fail_test("%s", error.text);
    trial_end();
    rmqr_worker_free(run->worker);
}

void library_worker(const trial *work) { run_worker(&(progress){.work = work}); }

void library_unguarded_worker(const trial *work) {
    run_worker(&(progress){.work = work, .unguarded = true});
}

void library_worker_follow_ups(const trial *work) {
    run_worker(&(progress){.work = work, .emits = true});
}

void library_sleepers(const trial *work) { run_worker(&(progress){.work = work, .sleeps = true}); }

void library_ordered_worker(const trial *work) {
    run_worker(&(progress){.work = work, .ordered = true});
}

void library_ordered_sleepers(const trial *work) {
    run_worker(&(progress){.work = work, .sleeps = true, .ordered = true});
}

static void run_own_loop(progress *run) {
    rmqr_error error;
    rmqr_options *options = options_for(run, 0);
    rmqr_consumer *consumer = rmqr_consumer_new(options, &error);
    rmqr_options_free(options);
    if (!consumer)
        fail_test("%s", error.text);
    amqp_connection_state_t connection = consumer_begin(run->work);
    while (run->handled < run->work->count)
        if (rmqr_consume(consumer, connection, CLIENT_CHANNEL, -1, NULL, &error))
            fail_test("%s", error.text);
    if (rmqr_consumer_finish(consumer, connection, &error))
        fail_test("%s", error.text);
    consumer_end(connection);
    rmqr_consumer_free(consumer);
}

void library_consume(const trial *work) { run_own_loop(&(progress){.work = work}); }

void library_consume_follow_ups(const trial *work) {
    run_own_loop(&(progress){.work = work, .emits = true});
}

void library_dispatch(const trial *work) {
    progress run = {.work = work};
    rmqr_error error;
    rmqr_options *options = options_for(&run, 0);
    rmqr_engine *engine = rmqr_engine_new(options, &error);
    rmqr_options_free(options);
    if (!engine)
        fail_test("%s", error.text);
    amqp_connection_state_t consumer = consumer_begin(work);
    for (int i = 0; i < work->count; i++) {
        amqp_envelope_t envelope;
        rmqr_message *pending = NULL;
        consumer_take(consumer, &envelope);
        if (rmqr_dispatch(engine, consumer, &envelope, &pending, &error) != RMQR_DONE)
            fail_test("%s", error.text);
        amqp_destroy_envelope(&envelope);
    }
    consumer_end(consumer);
    rmqr_engine_free(engine);
}
