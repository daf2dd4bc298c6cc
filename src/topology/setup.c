#include "topology/setup.h"

#include "base/text.h"
#include "message/record.h"
#include "topology/keys.h"
#include "topology/rules.h"

#include <stdlib.h>

void rmqr_setup_init(rmqr_setup *setup, const rmqr_config *config, rmqr_setup_callback on_event,
                     void *context) {
    *setup = (rmqr_setup){.config = config,
                          .on_event = on_event,
                          .context = context,
                          .traits = {.delivery_limit = -1}};
    setup->roster.config = config;
}

void rmqr_setup_release(rmqr_setup *setup) {
    for (size_t queue = 0; queue < RMQR_MAX_QUEUES; queue++)
        free(setup->queues[queue].fault);
    free(setup->keyed_config);
}

void rmqr_setup_tell(const rmqr_setup *setup, rmqr_event_type type, const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    rmqr_text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    setup->on_event(setup->context, type, text);
}

size_t rmqr_setup_queue_count(const rmqr_setup *setup) {
    return setup->priorities == RMQR_PRIORITIES_APART ? setup->config->name_count
                                                      : setup->config->queue_count;
}

bool rmqr_setup_misses(rmqr_setup *setup, rmqr_link *link, size_t queue) {
    const char *name = setup->config->queues[queue];
    rmqr_presence before = setup->roster.presence[queue];
    if (before == RMQR_HIDDEN)
        return false;
    rmqr_error refusal;
    rmqr_status status = rmqr_queue_look(link, name, NULL, &refusal);
    bool missing = rmqr_says_deleted(status, &refusal);
    if (missing)
        setup->roster.presence[queue] = RMQR_MISSING;
    else if (rmqr_link_ok(link) && (status == RMQR_E_ACCESS || status == RMQR_E_BUSY))
        setup->roster.presence[queue] = RMQR_HIDDEN;
    else if (rmqr_link_ok(link))
        setup->roster.presence[queue] = RMQR_PRESENT;
    bool vanished = missing && before == RMQR_PRESENT;
    if (vanished && queue != RMQR_MAIN_QUEUE)
        rmqr_setup_tell(setup, RMQR_EVENT_QUEUE_VANISHED,
                        "queue '%s' was deleted, so the messages that it held may be lost. If "
                        "nobody deleted it, look for a policy that sets 'expires'",
                        name);
    return vanished;
}

void rmqr_setup_find_twins(rmqr_setup *setup, rmqr_link *link) {
    if (setup->traits.known && !setup->traits.prioritized)
        return;
    size_t count = rmqr_queues_in_use(link, setup->config);
    for (size_t twin = setup->config->queue_count; twin < count; twin++) {
        rmqr_setup_misses(setup, link, twin);
        setup->queues[twin].type = RMQR_TYPE_QUORUM;
    }
}

/* Makes sure of a queue, and puts it on the roster. With option declare off, it may be missing. */
static rmqr_status ensure(rmqr_setup *setup, rmqr_link *link, size_t queue, bool we_consume,
                          rmqr_ensured *ensured, rmqr_error *error) {
    const rmqr_config *config = setup->config;
    rmqr_status status = rmqr_queue_ensure(link, config, queue, we_consume, ensured, error);
    if (status)
        return status;
    if (config->options.declare && queue != RMQR_MAIN_QUEUE)
        setup->roster.presence[queue] = RMQR_PRESENT;
    else
        rmqr_setup_misses(setup, link, queue);
    if (ensured->shape.complete)
        setup->queues[queue].type = ensured->shape.type;
    return RMQR_OK;
}

static void warn_of_loss(const rmqr_finding *finding, void *setup) {
    if (finding->severity == RMQR_SEVERITY_LOSS)
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING, "%s. %s", finding->text, finding->fix);
}

static rmqr_status check(rmqr_setup *setup, rmqr_link *link, size_t queue, const rmqr_shape *shape,
                         rmqr_error *error) {
    const rmqr_config *config = setup->config;
    rmqr_checker checker = {warn_of_loss, setup, config->queues[queue], rmqr_role_of(config, queue),
                            shape};
    setup->queues[queue].type = shape->type;
    return rmqr_check_queue(&checker, link, config, queue, error);
}

/* If that cannot be done, the check of the main queue warns of it. */
static void keep_key_if_needed(rmqr_setup *setup, rmqr_link *link) {
    if (setup->keyed_config || !rmqr_may_choose_to_keep_key(&setup->config->options) ||
        !rmqr_shape_passes_key_on(&setup->main_shape))
        return;
    rmqr_error obstacle;
    rmqr_config *keyed = rmqr_keyed_config_new(setup->config, &obstacle);
    rmqr_status status =
        keyed ? rmqr_keyed_route_open(link, keyed, &setup->main_shape, &obstacle) : obstacle.status;
    if (!keyed || status) {
        free(keyed);
        if (rmqr_link_ok(link) && status != RMQR_E_NOT_FOUND && status != RMQR_E_ACCESS)
            rmqr_setup_tell(setup, RMQR_EVENT_WARNING,
                            "retries cannot keep the producer's routing key: %s", obstacle.text);
        return;
    }
    setup->priorities = RMQR_PRIORITIES_UNSEEN;
    for (size_t twin = keyed->queue_count; twin < RMQR_MAX_QUEUES; twin++)
        setup->roster.presence[twin] = RMQR_UNSEEN;
    setup->config = setup->keyed_config = keyed;
    setup->roster.config = keyed;
}

static rmqr_status take_main(rmqr_setup *setup, rmqr_link *link, const rmqr_shape *shape,
                             rmqr_error *error) {
    setup->main_shape = *shape;
    setup->traits = rmqr_shape_traits(shape);
    keep_key_if_needed(setup, link);
    rmqr_status status = check(setup, link, RMQR_MAIN_QUEUE, shape, error);
    /* What the broken link has cut short is done again at the next repair. */
    if (!rmqr_link_ok(link))
        setup->main_shape.complete = false;
    return status;
}

/* A declaring worker has judged its retry queues, and one with no permissions can learn nothing. */
static bool is_worth_checking(const rmqr_setup *setup, size_t queue) {
    if (setup->config->options.declare)
        return !rmqr_is_lane(setup->config, queue);
    return setup->roster.presence[queue] != RMQR_MISSING &&
           setup->main_shape.obstacle.status != RMQR_E_ACCESS;
}

static rmqr_status start_queue(rmqr_setup *setup, rmqr_link *link, size_t queue, bool we_consume,
                               rmqr_error *error) {
    rmqr_ensured ensured;
    rmqr_error cause;
    if (ensure(setup, link, queue, we_consume, &ensured, &cause))
        return rmqr_error_copy(error, &cause);
    if (*ensured.warning.text)
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING, "%s", ensured.warning.text);
    if (queue != RMQR_MAIN_QUEUE && !is_worth_checking(setup, queue))
        return RMQR_OK;
    rmqr_queue_learn(link, setup->config, queue, &ensured.shape, NULL);
    return queue == RMQR_MAIN_QUEUE ? take_main(setup, link, &ensured.shape, error)
                                    : check(setup, link, queue, &ensured.shape, error);
}

rmqr_status rmqr_setup_start(rmqr_setup *setup, rmqr_link *link, bool we_consume,
                             rmqr_error *error) {
    rmqr_status status = RMQR_OK;
    for (size_t queue = 0; !status && queue < setup->config->queue_count; queue++)
        status = start_queue(setup, link, queue, we_consume, error);
    return status ? status : rmqr_link_status(link, error);
}

static void repair_queue(rmqr_setup *setup, rmqr_link *link, size_t queue) {
    rmqr_queue_state *state = &setup->queues[queue];
    if (setup->roster.presence[queue] == RMQR_PRESENT)
        rmqr_setup_misses(setup, link, queue);
    rmqr_ensured ensured;
    rmqr_error fault;
    state->barred = ensure(setup, link, queue, false, &ensured, &fault) != RMQR_OK;
    free(state->fault);
    state->fault = state->barred ? strdup(fault.text) : NULL;
}

static rmqr_status ensure_twins(rmqr_setup *setup, rmqr_link *link, rmqr_error *error) {
    const rmqr_config *config = setup->config;
    if (config->name_count == config->queue_count)
        return rmqr_error_set(error, RMQR_E_INVALID, "their names would pass 255 bytes");
    rmqr_status status = RMQR_OK;
    for (size_t twin = config->queue_count; !status && twin < config->name_count; twin++) {
        rmqr_ensured ensured;
        status = ensure(setup, link, twin, false, &ensured, error);
        if (!status && setup->roster.presence[twin] == RMQR_MISSING)
            status = rmqr_error_set(error, RMQR_E_NOT_FOUND, "there is no queue '%s'",
                                    config->queues[twin]);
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
    rmqr_shape shape = {0};
    rmqr_error error;
    if (rmqr_shape_holds(link, setup->config->options.queue, &setup->main_shape) ||
        rmqr_queue_learn(link, setup->config, RMQR_MAIN_QUEUE, &shape, NULL))
        return;
    bool changed =
        shape.complete || setup->main_shape.complete || shape.type != setup->main_shape.type;
    if (changed && take_main(setup, link, &shape, &error) == RMQR_E_CONFLICT)
        rmqr_setup_tell(setup, RMQR_EVENT_WARNING, "%s", error.text);
}

void rmqr_setup_repair(rmqr_setup *setup, rmqr_link *link) {
    repair_queue(setup, link, RMQR_MAIN_QUEUE);
    if (rmqr_link_ok(link) && !setup->queues[RMQR_MAIN_QUEUE].barred)
        review_main(setup, link);
    for (size_t queue = RMQR_DLQ; queue < rmqr_setup_queue_count(setup) && rmqr_link_ok(link);
         queue++)
        repair_queue(setup, link, queue);
    if (setup->priorities == RMQR_PRIORITIES_WANTED)
        decide_priorities(setup, link);
}

rmqr_route rmqr_setup_route(rmqr_setup *setup, const rmqr_link *link, size_t queue,
                            uint8_t priority, amqp_bytes_t producers_key) {
    const rmqr_config *config = setup->config;
    bool high =
        priority > RMQR_NORMAL_PRIORITY && link->major_version >= 4 && rmqr_is_lane(config, queue);
    bool ignored = setup->traits.known && !setup->traits.prioritized;
    if (high && setup->priorities <= RMQR_PRIORITIES_WANTED && !ignored) {
        setup->priorities = RMQR_PRIORITIES_WANTED;
        return (rmqr_route){.repair_first = true};
    }
    bool apart = high && setup->priorities == RMQR_PRIORITIES_APART;
    queue = apart ? rmqr_twin_of(config, queue) : queue;

    const rmqr_queue_state *state = &setup->queues[queue];
    rmqr_route route = rmqr_route_to(config, queue, producers_key);
    route.lowers_priority = high && !apart && setup->priorities != RMQR_PRIORITIES_IN_PLACE;
    if (state->barred)
        route.fault = state->fault ? state->fault : "out of memory";
    return route;
}
