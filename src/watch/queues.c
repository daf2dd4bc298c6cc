/* Describing, declaring and inspecting a worker's queues without running one. */
#include "watch/survey.h"

#include "base/error.h"
#include "topology/bindings.h"
#include "topology/setup.h"

static void call_for_each(const rmqr_survey *survey, bool also_missing,
                          rmqr_queue_callback callback, void *context) {
    const rmqr_config *config = survey->config;
    for (size_t queue = 0; queue < config->name_count; queue++) {
        if (!survey->exists[queue] && !(also_missing && queue < config->queue_count))
            continue;
        rmqr_bindings bindings;
        rmqr_bindings_of(&bindings, config, queue);
        rmqr_arguments arguments;
        rmqr_queue_arguments(&arguments, config, queue);
        callback(
            &(rmqr_queue){.name = config->queues[queue],
                          .role = rmqr_queue_role(config, queue),
                          .arguments = &arguments.table,
                          .exchange = rmqr_is_keyed(config, queue) ? "" : config->options.exchange,
                          .exists = survey->exists[queue],
                          .scanning = queue == RMQR_DLQ && survey->scanning,
                          .messages = survey->depths[queue].messages,
                          .consumers = survey->depths[queue].consumers,
                          .bindings = bindings.items,
                          .binding_count = bindings.count},
            context);
    }
}

rmqr_status rmqr_queues_describe(const rmqr_options *options, rmqr_queue_callback callback,
                                 void *context, rmqr_error *error) {
    rmqr_config config;
    rmqr_status status = rmqr_config_init(&config, options, true, error);
    if (!status)
        call_for_each(&(rmqr_survey){.config = &config}, true, callback, context);
    return status;
}

rmqr_status rmqr_queues_inspect(const rmqr_options *options, rmqr_queue_callback callback,
                                void *context, rmqr_error *error) {
    rmqr_error cause;
    rmqr_inspection *inspection = rmqr_inspection_new(options, true, &cause);
    if (!inspection)
        return rmqr_error_copy(error, &cause);
    call_for_each(&inspection->survey, true, callback, context);
    if (inspection->plain.taken)
        call_for_each(&inspection->plain, false, callback, context);
    rmqr_inspection_free(inspection);
    return RMQR_OK;
}

static void pass_on_warning(void *context, rmqr_event_type type, const char *text) {
    const rmqr_options *options = context;
    rmqr_event event = {.type = type, .name = "warning", .text = text, .queue = options->queue};
    if (options->on_event)
        options->on_event(&event, options->event_context);
}

/* For workers that cannot choose to keep the routing key, as with option declare off. */
static rmqr_status declare_plain_lanes(rmqr_link *link, const rmqr_config *config,
                                       rmqr_error *error) {
    rmqr_ensured ensured;
    rmqr_error cause;
    for (size_t lane = RMQR_FIRST_LANE; rmqr_is_lane(config, lane); lane++)
        if (rmqr_queue_ensure(link, config, lane, false, &ensured, &cause))
            return rmqr_error_copy(error, &cause);
    return RMQR_OK;
}

rmqr_status rmqr_queues_declare(const rmqr_options *options, rmqr_error *error) {
    rmqr_config config;
    rmqr_status status = rmqr_config_init(&config, options, true, error);
    if (status)
        return status;
    if (!options->declare)
        return rmqr_error_set(error, RMQR_E_INVALID, "declaring is off (see %s)",
                              RMQR_OPTION(options, "declare"));
    rmqr_link link;
    rmqr_link_init(&link, &config.options, "declaring", (rmqr_listener){0});
    rmqr_setup setup;
    rmqr_setup_init(&setup, &config, pass_on_warning, &config.options);
    status = rmqr_link_open(&link) ? rmqr_error_copy(error, &link.error)
                                   : rmqr_setup_start(&setup, &link, true, error);
    if (!status && setup.config != &config)
        status = declare_plain_lanes(&link, &config, error);
    rmqr_setup_release(&setup);
    rmqr_link_destroy(&link);
    return status;
}
