/* Describing, declaring, inspecting and checking a worker's queues without running one. */
#include "watch/survey.h"

#include "base/error.h"
#include "topology/bindings.h"
#include "topology/setup.h"

#define TRIAL_PATIENCE_MS 10000

static void call_for_each(const rmqr_config *config, const rmqr_survey *survey,
                          rmqr_queue_callback callback, void *context) {
    for (size_t queue = 0; queue < config->name_count; queue++) {
        if (queue >= config->queue_count && !survey->exists[queue])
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
        call_for_each(&config, &(rmqr_survey){0}, callback, context);
    return status;
}

rmqr_status rmqr_queues_inspect(const rmqr_options *options, rmqr_queue_callback callback,
                                void *context, rmqr_error *error) {
    rmqr_config config;
    rmqr_survey survey;
    rmqr_status status = rmqr_survey_options(&survey, &config, options, error);
    if (!status)
        call_for_each(&config, &survey, callback, context);
    return status;
}

static void pass_on_warning(void *context, rmqr_event_type type, const char *text) {
    const rmqr_options *options = context;
    rmqr_event event = {.type = type, .name = "warning", .text = text, .queue = options->queue};
    if (options->on_event)
        options->on_event(&event, options->event_context);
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
    rmqr_setup_release(&setup);
    rmqr_link_destroy(&link);
    return status;
}

/* What keeps a worker from starting is a finding here. */
static rmqr_status check_one(const rmqr_checker *checker, size_t queue, rmqr_error *error) {
    const rmqr_config *config = checker->config;
    rmqr_finding finding = {.queue = config->queues[queue], .severity = RMQR_SEVERITY_LOSS};
    rmqr_shape shape;
    rmqr_error cause;
    rmqr_status status = rmqr_check_queue(checker, queue, &shape, &cause);
    if (!rmqr_link_ok(checker->link) || (status == RMQR_E_NOT_FOUND && queue == RMQR_MAIN_QUEUE))
        return rmqr_error_copy(error, &cause);
    if (status == RMQR_E_CONFLICT) {
        finding.check = "stream";
        finding.fix = "Consume from a classic or quorum queue";
        rmqr_check_report(checker, finding, "%s", cause.text);
    } else if (status == RMQR_E_NOT_FOUND && queue < config->queue_count) {
        finding.check = "missing";
        finding.severity = RMQR_SEVERITY_ADVICE;
        finding.fix = "Run 'rmqretry declare' before the first traffic";
        rmqr_check_report(checker, finding, "queue '%s' does not exist%s", finding.queue,
                          config->options.declare ? " yet" : ", so copies for it would be held up");
    }
    return RMQR_OK;
}

rmqr_status rmqr_queues_check(const rmqr_options *options, rmqr_finding_callback callback,
                              void *context, rmqr_error *error) {
    rmqr_config config;
    rmqr_status status = rmqr_config_init(&config, options, true, error);
    if (status)
        return status;
    rmqr_link link;
    rmqr_link_init(&link, &config.options, "checking", (rmqr_listener){0});
    if (rmqr_link_open(&link))
        status = rmqr_error_copy(error, &link.error);
    rmqr_checker checker = {&link, &config, callback, context};
    size_t count = status ? 0 : rmqr_queues_in_use(&link, &config);
    for (size_t queue = 0; !status && queue < count; queue++)
        status = check_one(&checker, queue, error);
    if (!status)
        rmqr_try_policy(&checker, TRIAL_PATIENCE_MS);
    rmqr_link_destroy(&link);
    return status;
}
