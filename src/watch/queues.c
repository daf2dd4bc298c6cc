/* Describing, declaring and inspecting a worker's queues without running one. */
#include "watch/survey.h"

#include "topology/bindings.h"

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
                          .role = rmqr_role_names[rmqr_role_of(config, queue)],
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
    rmqr_visit *visit;
    rmqr_status status = rmqr_visit_begin(&visit, options, "watching", error);
    if (!status)
        status = rmqr_visit_survey(visit, true, error);
    if (!status) {
        call_for_each(&visit->survey, true, callback, context);
        call_for_each(&visit->plain, false, callback, context);
    }
    rmqr_visit_end(visit);
    return status;
}

static void pass_on_warning(void *context, rmqr_event_type type, const char *text) {
    const rmqr_options *options = context;
    rmqr_event event = {.type = type, .name = "warning", .text = text, .queue = options->queue};
    if (options->on_event)
        options->on_event(&event, options->event_context);
}

static rmqr_status declare_all(rmqr_link *link, rmqr_config *config, rmqr_error *error) {
    rmqr_setup setup;
    rmqr_setup_init(&setup, config, pass_on_warning, &config->options);
    rmqr_status status = rmqr_setup_start(&setup, link, true, error);
    /* For workers that cannot choose to keep the routing key, as with option declare off. */
    if (!status && setup.config != config)
        status = rmqr_lanes_ensure(link, config, error);
    rmqr_setup_release(&setup);
    return status;
}

rmqr_status rmqr_queues_declare(const rmqr_options *options, rmqr_error *error) {
    if (options && !options->declare)
        return rmqr_error_set(error, RMQR_E_INVALID, "declaring is off (see %s)",
                              RMQR_OPTION(options, "declare"));
    rmqr_visit *visit;
    rmqr_status status = rmqr_visit_begin(&visit, options, "declaring", error);
    if (!status)
        status = declare_all(&visit->link, &visit->config, error);
    rmqr_visit_end(visit);
    return status;
}
