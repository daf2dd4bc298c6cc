#include "topology/setup.h"

#include "base/error.h"
#include "base/text.h"
#include "message/record.h"
#include "topology/claim.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void rmqr_setup_init(rmqr_setup *setup, const rmqr_config *config, rmqr_setup_callback on_event,
                     void *context) {
    *setup = (rmqr_setup){.config = config,
                          .on_event = on_event,
                          .context = context,
                          .traits = {.delivery_limit = -1}};
}

void rmqr_setup_release(rmqr_setup *setup) {
    for (size_t queue = 0; queue < RMQR_MAX_QUEUES; queue++)
        free(setup->queues[queue].fault);
}

void rmqr_setup_tell(const rmqr_setup *setup, rmqr_event_type type, const char *format, ...) {
    char raw[2048] = "";
    char text[sizeof raw - 8];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    rmqr_text_line(text, sizeof text, amqp_cstring_bytes(raw));
    setup->on_event(setup->context, type, text);
}

size_t rmqr_setup_queue_count(const rmqr_setup *setup) {
    return setup->priorities == RMQR_PRIORITIES_APART ? setup->config->name_count
                                                      : setup->config->queue_count;
}

void rmqr_setup_warn(const rmqr_finding *finding, void *setup) {
    if (finding->severity == RMQR_SEVERITY_LOSS)
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING, "%s. %s", finding->text, finding->fix);
}

static void remember_main(rmqr_setup *setup, const rmqr_shape *shape) {
    setup->traits = rmqr_shape_traits(shape);
    setup->main_ignores_priorities =
        shape->complete && !setup->traits.quorum && !rmqr_shape_has(shape, "x-max-priority");
}

static rmqr_status examine(rmqr_setup *setup, rmqr_link *link, size_t queue, rmqr_error *error) {
    const rmqr_config *config = setup->config;
    rmqr_shape shape;
    rmqr_status status = rmqr_check_queue(&(rmqr_checker){link, config, rmqr_setup_warn, setup},
                                          queue, &shape, error);
    rmqr_queue_traits traits = rmqr_shape_traits(&shape);
    setup->queues[queue].quorum = traits.quorum;
    setup->queues[queue].limited = !traits.known || rmqr_limit_is_low(traits.delivery_limit);
    if (queue == RMQR_MAIN_QUEUE)
        remember_main(setup, &shape);
    /* Whether a queue may be missing or exclusive has been judged by now. */
    return status == RMQR_E_NOT_FOUND || status == RMQR_E_BUSY ? RMQR_OK : status;
}

static rmqr_status start_queue(rmqr_setup *setup, rmqr_link *link, size_t queue, bool we_consume,
                               rmqr_error *error) {
    const rmqr_config *config = setup->config;
    rmqr_error outcome;
    if (rmqr_queue_ensure(link, config, queue, we_consume, &outcome))
        return rmqr_error_copy(error, &outcome);
    if (*outcome.text)
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING, "%s", outcome.text);
    setup->queues[queue].seen = config->options.declare;
    return rmqr_is_lane(config, queue) ? RMQR_OK : examine(setup, link, queue, error);
}

rmqr_status rmqr_setup_start(rmqr_setup *setup, rmqr_link *link, bool we_consume,
                             rmqr_error *error) {
    rmqr_status status = rmqr_claim_await_prune(link, setup->config, error);
    for (size_t queue = 0; !status && queue < setup->config->queue_count; queue++)
        status = start_queue(setup, link, queue, we_consume, error);
    return status;
}

bool rmqr_setup_misses(rmqr_setup *setup, rmqr_link *link, size_t queue) {
    rmqr_queue_state *state = &setup->queues[queue];
    const char *name = setup->config->queues[queue];
    if (state->hidden)
        return false;
    rmqr_error refusal;
    rmqr_status status = rmqr_queue_look(link, name, NULL, &refusal);
    state->hidden = status == RMQR_E_ACCESS && rmqr_link_ok(link);
    bool vanished = state->seen && rmqr_says_deleted(status, &refusal);
    state->seen = !status || (state->seen && !vanished);
    if (vanished)
        rmqr_setup_tell(setup, RMQR_EVENT_QUEUE_VANISHED,
                        "queue '%s' was deleted, so the messages that it held may be lost. If "
                        "nobody deleted it, look for a policy that sets 'expires'",
                        name);
    return vanished;
}

static void repair_queue(rmqr_setup *setup, rmqr_link *link, size_t queue) {
    rmqr_queue_state *state = &setup->queues[queue];
    if (queue != RMQR_MAIN_QUEUE)
        rmqr_setup_misses(setup, link, queue);
    rmqr_error fault;
    state->barred = rmqr_queue_ensure(link, setup->config, queue, false, &fault) != RMQR_OK;
    state->seen |= !state->barred && setup->config->options.declare;
    free(state->fault);
    state->fault = state->barred ? strdup(fault.text) : NULL;
}

static rmqr_status ensure_twins(rmqr_setup *setup, rmqr_link *link, rmqr_error *error) {
    const rmqr_config *config = setup->config;
    if (config->name_count == config->queue_count)
        return rmqr_error_set(error, RMQR_E_INVALID, "their names would pass 255 bytes");
    rmqr_status status = RMQR_OK;
    for (size_t twin = config->queue_count; !status && twin < config->name_count; twin++) {
        status = config->options.declare ? rmqr_queue_ensure(link, config, twin, false, error)
                                         : rmqr_queue_look(link, config->queues[twin], NULL, error);
        setup->queues[twin].seen = !status;
    }
    return status;
}

/*
 * From RabbitMQ 4 a quorum queue puts high priorities first, and expires only its first message.
 * A stream of them would keep the other retries waiting long past their time.
 */
static void decide_priorities(rmqr_setup *setup, rmqr_link *link) {
    const rmqr_config *config = setup->config;
    rmqr_shape shape;
    rmqr_error error;
    if (*config->options.retry_queue &&
        !rmqr_shape_learn(link, config->options.retry_queue, NULL, &shape, NULL) &&
        shape.type == RMQR_TYPE_CLASSIC) {
        setup->priorities = RMQR_PRIORITIES_IN_PLACE;
    } else if (!ensure_twins(setup, link, &error)) {
        setup->priorities = RMQR_PRIORITIES_APART;
    } else if (rmqr_link_ok(link)) {
        setup->priorities = RMQR_PRIORITIES_LOWERED;
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING,
                        "retries with a priority above %d return with priority %d, because they "
                        "have no retry queues of their own: %s",
                        RMQR_NORMAL_PRIORITY, RMQR_NORMAL_PRIORITY, error.text);
    }
}

/* It may have been declared anew. Unless it has changed, its warnings are not repeated. */
static void review_main(rmqr_setup *setup, rmqr_link *link) {
    rmqr_arguments ours;
    rmqr_queue_arguments(&ours, setup->config, RMQR_MAIN_QUEUE);
    rmqr_shape shape;
    if (rmqr_shape_learn(link, setup->config->options.queue, &ours.table, &shape, NULL))
        return;
    rmqr_queue_traits old = setup->traits;
    remember_main(setup, &shape);
    const rmqr_queue_traits *now = &setup->traits;
    rmqr_error error;
    if ((now->known != old.known || now->quorum != old.quorum ||
         now->auto_delete != old.auto_delete || now->dead_letters != old.dead_letters ||
         now->delivery_limit != old.delivery_limit) &&
        examine(setup, link, RMQR_MAIN_QUEUE, &error) == RMQR_E_CONFLICT)
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING, "%s", error.text);
}

void rmqr_setup_repair(rmqr_setup *setup, rmqr_link *link) {
    rmqr_error error;
    if (rmqr_claim_await_prune(link, setup->config, &error))
        rmqr_error_copy(rmqr_link_failure(link), &error);
    for (size_t queue = 0; queue < rmqr_setup_queue_count(setup) && rmqr_link_ok(link); queue++)
        repair_queue(setup, link, queue);
    if (rmqr_link_ok(link) && !setup->queues[RMQR_MAIN_QUEUE].barred)
        review_main(setup, link);
    if (setup->priorities == RMQR_PRIORITIES_WANTED)
        decide_priorities(setup, link);
}

rmqr_route rmqr_setup_route(rmqr_setup *setup, const rmqr_link *link, size_t queue,
                            uint8_t priority, amqp_bytes_t producers_key) {
    const rmqr_config *config = setup->config;
    bool high =
        priority > RMQR_NORMAL_PRIORITY && link->major_version >= 4 && rmqr_is_lane(config, queue);
    if (high && setup->priorities <= RMQR_PRIORITIES_WANTED && !setup->main_ignores_priorities) {
        setup->priorities = RMQR_PRIORITIES_WANTED;
        return (rmqr_route){.repair_first = true};
    }
    bool apart = high && setup->priorities == RMQR_PRIORITIES_APART;
    queue = apart ? rmqr_twin_of(config, queue) : queue;

    const rmqr_queue_state *state = &setup->queues[queue];
    rmqr_route route = {.queue = config->queues[queue],
                        .exchange = amqp_cstring_bytes(config->options.exchange),
                        .routing_key = amqp_cstring_bytes(config->queues[queue]),
                        .lowers_priority =
                            high && !apart && setup->priorities != RMQR_PRIORITIES_IN_PLACE};
    if (state->barred)
        route.fault = state->fault ? state->fault : "out of memory";
    if (rmqr_is_keyed(config, queue)) {
        route.exchange = amqp_cstring_bytes(route.queue);
        /* The key may come from a header, which can be longer than any real key. */
        route.routing_key = producers_key.len < RMQR_NAME_SIZE
                                ? producers_key
                                : amqp_cstring_bytes(config->options.queue);
    }
    return route;
}
