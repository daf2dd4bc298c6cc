#include "core/plan.h"

static void make_id(char id[RMQR_ID_SIZE], uint64_t bits) {
    for (size_t i = 0; i < RMQR_ID_SIZE - 1; i++, bits >>= 4)
        id[i] = "0123456789abcdef"[bits & 15];
    id[RMQR_ID_SIZE - 1] = '\0';
}

static amqp_bytes_t sender_of(const rmqr_message *message) {
    const amqp_basic_properties_t *properties = rmqr_message_properties(message);
    return properties->_flags & AMQP_BASIC_USER_ID_FLAG ? properties->user_id : amqp_empty_bytes;
}

/* A copy for the DLQ, with the failure if there is one. */
static rmqr_plan *begin(rmqr_message *message, rmqr_purpose purpose, rmqr_class failure_class) {
    rmqr_context *context = message->context;
    rmqr_plan *plan = &message->plan;
    bool failed = message->result == RMQR_FAILED;
    bool ran = failed && message->ending != RMQR_ENDS_UNRUN;
    plan->purpose = purpose;
    plan->queue = RMQR_DLQ;
    plan->target = NULL;
    plan->optional = false;
    plan->in_place = false;
    plan->wanted_delay_ms = 0;
    if (!*plan->id)
        make_id(plan->id, rmqr_random_next(&context->random));
    rmqr_spent spent = rmqr_message_spent(message);
    rmqr_spent_write(&spent, &context->config.options.policy, plan->rule_counts);
    plan->record =
        (rmqr_record){.queue = context->config.options.queue,
                      .failure_class = failure_class,
                      .retry_count = spent.total,
                      .rule_counts = plan->rule_counts,
                      /* A handler that returned did not crash. */
                      .crash_count = failed ? 0 : message->history.crash_count,
                      .expires_at_ms = message->history.expires_at_ms,
                      .sender = sender_of(message),
                      .signer = context->signer,
                      .likely_login = rmqr_options_likely_login(&context->config.options),
                      .reason = failed ? message->reason : NULL,
                      .code = message->code,
                      .new_id = plan->id,
                      .failed_by = context->failed_by,
                      .attempt = ran ? rmqr_message_attempt(message) : 0,
                      .tried_since = rmqr_story_text(&message->story)};
    if (message->retried_in_place) {
        plan->record.first_reason = message->first_reason;
        plan->record.first_failed_at_ms = message->history.first_failed_at_ms;
    }
    return plan;
}

static void delay(rmqr_plan *plan, const rmqr_lanes *lanes, int64_t delay_ms) {
    size_t lane = rmqr_lanes_choose(lanes, delay_ms);
    plan->queue = RMQR_FIRST_LANE + lane;
    plan->record.delay_ms = rmqr_min(delay_ms, lanes->ttl_ms[lane]);
    if (delay_ms > plan->record.delay_ms)
        plan->wanted_delay_ms = delay_ms;
}

/* Not straight to the main queue: if that is full, the copy would deadlock it or evict others. */
static void delay_briefly(rmqr_plan *plan, const rmqr_lanes *lanes) {
    delay(plan, lanes, rmqr_min(RMQR_SHORT_DELAY_MS, lanes->ttl_ms[0]));
}

static void plan_expiry(rmqr_message *message) {
    bool discards = message->context->config.options.on_expiry == RMQR_EXPIRY_DISCARD;
    begin(message, discards ? RMQR_FOR_DISCARD : RMQR_FOR_FAILURE, RMQR_CLASS_EXPIRED);
}

/* The last retry of an event loop's message may have expired, and never have run. */
static bool is_too_late(const rmqr_message *message) {
    const rmqr_record *record = &message->plan.record;
    if (record->failure_class == RMQR_ALIVE)
        return rmqr_message_expires_within(message, record->delay_ms);
    return record->failure_class == RMQR_CLASS_EXHAUSTED && rmqr_message_is_expired(message);
}

static void plan_failure(rmqr_message *message) {
    const rmqr_config *config = &message->context->config;
    rmqr_spent spent = rmqr_message_spent(message);
    rmqr_failure failure = {message->code, message->poison, message->retry_after_ms};
    rmqr_decision decision = rmqr_policy_decide(&config->options.policy, &spent, failure,
                                                rmqr_random_fraction(&message->context->random));
    rmqr_plan *plan = begin(message, RMQR_FOR_FAILURE, decision.failure_class);
    if (decision.failure_class == RMQR_ALIVE) {
        rmqr_spent_write(&spent, &config->options.policy, plan->rule_counts);
        plan->record.retry_count = spent.total;
        plan->retry = decision.retry;
        plan->retries = decision.retries;
        plan->in_place = message->turn.ordered;
        delay(plan, &config->lanes, decision.delay_ms);
    }
    if (is_too_late(message))
        plan_expiry(message);
}

void rmqr_plan_result(rmqr_message *message) {
    if (message->result == RMQR_SUCCEEDED)
        begin(message, RMQR_FOR_FOLLOW_UPS, RMQR_ALIVE);
    else if (message->poison && message->ending == RMQR_ENDS_DISCARDED)
        begin(message, RMQR_FOR_DISCARD, RMQR_ALIVE);
    else if (message->poison && message->ending == RMQR_ENDS_UNRUN)
        plan_expiry(message);
    else
        plan_failure(message);
}

void rmqr_plan_deferral(rmqr_message *message, const char *why) {
    const rmqr_config *config = &message->context->config;
    rmqr_plan *plan = begin(message, RMQR_FOR_DEFERRAL, RMQR_ALIVE);
    plan->why_deferred = why;
    plan->in_place = message->turn.ordered && message->result == RMQR_FAILED;
    if (message->retry_after_ms > 0)
        delay(plan, &config->lanes, message->retry_after_ms);
    else
        delay_briefly(plan, &config->lanes);
    if (message->result == RMQR_FAILED && is_too_late(message))
        plan_expiry(message);
}

void rmqr_plan_exhaustion(rmqr_message *message) {
    begin(message, RMQR_FOR_FAILURE, RMQR_CLASS_EXHAUSTED);
}

void rmqr_plan_strike(rmqr_message *message, int strikes, bool to_suspects) {
    const rmqr_config *config = &message->context->config;
    bool dead = strikes >= RMQR_STRIKES_OF_DEAD;
    rmqr_plan *plan = begin(message, RMQR_FOR_STRIKE, dead ? RMQR_CLASS_CRASH : RMQR_ALIVE);
    plan->record.crash_count = strikes;
    if (dead)
        plan->record.reason = "the worker died both times that it ran this message alone";
    else if (to_suspects)
        plan->queue = rmqr_suspect_queue(config);
    else
        delay_briefly(plan, &config->lanes);
}
