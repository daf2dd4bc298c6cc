#include "watch/survey.h"

#include "base/clock.h"
#include "base/error.h"

#include <stdio.h>
#include <string.h>

const char *rmqr_queue_role(const rmqr_config *config, size_t queue) {
    if (queue < RMQR_FIRST_LANE)
        return queue == RMQR_MAIN_QUEUE ? "main" : "dlq";
    return rmqr_ttl_of(config, queue) > 0 ? "retry" : "suspect";
}

static bool is_scanned(rmqr_link *link, const char *dlq) {
    char lock[RMQR_NAME_SIZE];
    return snprintf(lock, sizeof lock, "%s" RMQR_SCAN_SUFFIX, dlq) < (int)sizeof lock &&
           rmqr_queue_look(link, lock, NULL, NULL) == RMQR_E_BUSY;
}

rmqr_status rmqr_survey_look(rmqr_survey *survey, const rmqr_config *config, rmqr_link *link,
                             rmqr_error *error) {
    *survey = (rmqr_survey){0};
    /* Before and after, since a scan may begin or end while the depths are read. */
    survey->scanning = is_scanned(link, config->queues[RMQR_DLQ]);
    size_t count = rmqr_queues_in_use(link, config);
    for (size_t queue = 0; queue < count; queue++) {
        rmqr_error cause;
        const char *name = config->queues[queue];
        rmqr_depth *depth = &survey->depths[queue];
        rmqr_status status = queue == RMQR_DLQ && !survey->scanning
                                 ? rmqr_queue_count_settled(link, name, depth, &cause)
                                 : rmqr_queue_count(link, name, depth, &cause);
        if (status == RMQR_E_ACCESS && rmqr_link_ok(link))
            return rmqr_error_set(error, status,
                                  "cannot look at queue '%s': from RabbitMQ 4.2.6 that takes a "
                                  "permission on it, so grant read (configure on 4.2.6 and 4.3.0) "
                                  "on the main queue, its retry queues and its DLQ: %s",
                                  name, cause.text);
        if (status && status != RMQR_E_NOT_FOUND)
            return rmqr_error_set(error, status, "cannot look at queue '%s': %s", name, cause.text);
        survey->exists[queue] = status == RMQR_OK;
        /* A scan without configure permission has no lock, and shows only as a consumer. */
        if (queue == RMQR_DLQ && !survey->scanning)
            survey->scanning = depth->consumers > 0 || is_scanned(link, name);
    }
    survey->taken = true;
    return RMQR_OK;
}

static rmqr_status take(rmqr_survey *survey, const rmqr_config *config, rmqr_error *error) {
    rmqr_link link;
    rmqr_link_init(&link, &config->options, "watching", (rmqr_listener){0});
    rmqr_status status = rmqr_link_open(&link) ? rmqr_error_copy(error, &link.error)
                                               : rmqr_survey_look(survey, config, &link, error);
    rmqr_link_destroy(&link);
    return status;
}

rmqr_status rmqr_survey_options(rmqr_survey *survey, rmqr_config *config,
                                const rmqr_options *options, rmqr_error *error) {
    rmqr_status status = rmqr_config_init(config, options, true, error);
    if (!status)
        status = take(survey, config, error);
    if (!status && !survey->exists[RMQR_MAIN_QUEUE])
        return rmqr_error_set(error, RMQR_E_NOT_FOUND,
                              "there is no queue '%s': check its name, and the vhost in the URL",
                              options->queue);
    const char *ending = strrchr(options->queue, '.');
    if (!status && !survey->exists[RMQR_DLQ] && !*options->dlq && ending &&
        strcmp(ending, RMQR_DLQ_SUFFIX) == 0)
        return rmqr_error_set(error, RMQR_E_INVALID, "'%s' is a DLQ: name its main queue, '%.*s'",
                              options->queue, (int)(ending - options->queue), options->queue);
    return status;
}
