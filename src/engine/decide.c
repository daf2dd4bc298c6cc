/* From a delivery to a plan for its copy: the handler, the classifier and the policy. */
#include "engine/engine.h"

#include "base/clock.h"
#include "message/wire.h"

/*
 * A redelivered message may have crashed a worker, but so may each of its prefetched neighbours,
 * and a restart marks them too. So the first strike only costs a short delay. From the second, the
 * message is run alone, and only then do strikes prove anything.
 */
#define STRIKES_TO_SUSPECT 2
#define STRIKES_TO_DEAD 4

/*
 * A message whose strike the broker cannot take is run in place. If it then crashes again and
 * again, its neighbours near a quorum queue's delivery limit; so from here on it waits instead.
 */
#define MOST_DELIVERIES_IN_PLACE 4

static void classify(rmqr_engine *engine, rmqr_message *message) {
    const rmqr_options *options = &engine->config.options;
    if (!*message->reason)
        message->code = rmqr_fail(message, message->code, "error %d", message->code);
    message->poison =
        options->classifier &&
        options->classifier(message, message->code, options->classifier_context) == RMQR_POISON;
}

void rmqr_engine_handle(rmqr_engine *engine, rmqr_message *message) {
    const rmqr_options *options = &engine->config.options;
    for (;; message->tries++) {
        message->reason[0] = '\0';
        int64_t started_ns = rmqr_now_ns();
        message->code = options->handler(message, options->handler_context);
        int64_t elapsed_ns = rmqr_now_ns() - started_ns;
        message->handler_ns += elapsed_ns;
        rmqr_stats_time_handler(&engine->stats, elapsed_ns);
        if (message->code == 0) {
            rmqr_stats_add(&engine->stats, RMQR_COUNT_SUCCEEDED, 1);
            return;
        }
        classify(engine, message);
        if (message->poison || message->retry_after_ms > 0 || message->history.retry_count > 0 ||
            message->tries == message->immediate_retries)
            return;
    }
}

void rmqr_engine_judge(rmqr_engine *engine, rmqr_message *message, int code, const char *reason) {
    message->code = reason ? rmqr_fail(message, code, "%s", reason) : code;
    classify(engine, message);
}

/* A copy with the counts as they are, and the failure if there is one. */
static rmqr_plan plan_for(const rmqr_engine *engine, const rmqr_message *message,
                          rmqr_purpose purpose) {
    bool handled = message->code != 0;
    return (rmqr_plan){.purpose = purpose,
                       .queue = RMQR_DLQ,
                       .record = {.queue = engine->config.options.queue,
                                  .retry_count = message->history.retry_count,
                                  /* A handler that returned did not crash. */
                                  .crash_count = handled ? 0 : message->history.crash_count,
                                  .reason = handled ? message->reason : NULL,
                                  .code = message->code,
                                  .failed_at_ms = rmqr_unix_ms(),
                                  .failed_by = engine->failed_by}};
}

static void delay(rmqr_plan *plan, const rmqr_lanes *lanes, int64_t delay_ms) {
    size_t lane = rmqr_lanes_choose(lanes, delay_ms);
    plan->queue = RMQR_FIRST_LANE + lane;
    plan->record.delay_ms = rmqr_min(delay_ms, lanes->ttl_ms[lane]);
    if (delay_ms > plan->record.delay_ms)
        plan->wanted_delay_ms = delay_ms;
}

static void step_aside(rmqr_plan *plan, const rmqr_lanes *lanes) {
    delay(plan, lanes, rmqr_min(RMQR_SHORT_DELAY_MS, lanes->ttl_ms[0]));
}

rmqr_plan rmqr_plan_failure(rmqr_engine *engine, const rmqr_message *message) {
    const rmqr_config *config = &engine->config;
    rmqr_plan plan = plan_for(engine, message, RMQR_COPY_FAILURE);
    rmqr_decision decision =
        rmqr_policy_decide(&config->options.policy, plan.record.retry_count, message->poison,
                           message->retry_after_ms, rmqr_random_fraction(&engine->random));
    plan.record.failure_class = decision.failure_class;
    if (decision.failure_class == RMQR_ALIVE) {
        plan.record.retry_count++;
        delay(&plan, &config->lanes, decision.delay_ms);
    }
    return plan;
}

rmqr_plan rmqr_plan_deferral(const rmqr_engine *engine, const rmqr_message *message) {
    rmqr_plan plan = plan_for(engine, message, RMQR_COPY_DEFERRAL);
    if (message->retry_after_ms > 0)
        delay(&plan, &engine->config.lanes, message->retry_after_ms);
    else
        step_aside(&plan, &engine->config.lanes);
    return plan;
}

rmqr_plan rmqr_plan_strike(const rmqr_engine *engine, const rmqr_message *message, bool suspect) {
    rmqr_plan plan = plan_for(engine, message, RMQR_COPY_STRIKE);
    /* The queue that it came from bounds the count, whatever the header claims. */
    int64_t strikes = (int64_t)message->history.crash_count + 1;
    strikes = suspect ? rmqr_min(rmqr_max(strikes, STRIKES_TO_SUSPECT + 1), STRIKES_TO_DEAD)
                      : rmqr_min(strikes, STRIKES_TO_SUSPECT);
    plan.record.crash_count = (int)strikes;
    int32_t deliveries = 0;
    rmqr_field_int(rmqr_message_header(message, "x-delivery-count"), &deliveries);
    plan.optional = strikes < STRIKES_TO_DEAD && deliveries < MOST_DELIVERIES_IN_PLACE;
    if (strikes == STRIKES_TO_DEAD) {
        plan.record.failure_class = RMQR_CLASS_CRASH;
        plan.record.reason = "the worker died, or lost its connection, both times that it ran "
                             "this message alone";
    } else if (strikes >= STRIKES_TO_SUSPECT) {
        plan.queue = rmqr_suspect_queue(&engine->config);
    } else {
        /* Not straight to the main queue: if that is full, it would deadlock or evict others. */
        step_aside(&plan, &engine->config.lanes);
    }
    return plan;
}
