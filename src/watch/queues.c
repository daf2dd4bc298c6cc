/* Describing, declaring and inspecting a worker's queues without running one. */
#include "watch/survey.h"

#include "base/error.h"
#include "engine/events.h"

static void call_for_each(const rmqr_config *config, const rmqr_survey *survey,
                          rmqr_queue_callback callback, void *context) {
    for (size_t queue = 0; queue < config->queue_count; queue++) {
        rmqr_arguments arguments;
        rmqr_queue_arguments(&arguments, config, queue);
        callback(&(rmqr_queue){.name = config->queues[queue],
                               .role = rmqr_queue_role(config, queue),
                               .arguments = &arguments.table,
                               .exchange = config->options.exchange,
                               .exists = survey->exists[queue],
                               .scanning = queue == RMQR_DLQ && survey->scanning,
                               .messages = survey->depths[queue].messages,
                               .consumers = survey->depths[queue].consumers},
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

static rmqr_status declare_all(const rmqr_config *config, rmqr_link *link, rmqr_error *error) {
    for (size_t queue = 0; queue < config->queue_count; queue++) {
        rmqr_error outcome;
        if (rmqr_queue_ensure(link, config, queue, true, &outcome))
            return rmqr_error_copy(error, &outcome);
        if (*outcome.text)
            rmqr_tell(&config->options,
                      (rmqr_event){.type = RMQR_EVENT_WARNING, .text = outcome.text});
    }
    return RMQR_OK;
}

rmqr_status rmqr_queues_declare(const rmqr_options *options, rmqr_error *error) {
    rmqr_config config;
    rmqr_status status = rmqr_config_init(&config, options, true, error);
    if (status)
        return status;
    if (!options->declare)
        return rmqr_error_set(error, RMQR_E_INVALID, "option declare is off");
    rmqr_link link;
    rmqr_link_init(&link, &config.options, "declaring", (rmqr_listener){0});
    status = rmqr_link_open(&link) ? rmqr_error_copy(error, &link.error)
                                   : declare_all(&config, &link, error);
    rmqr_link_destroy(&link);
    return status;
}
