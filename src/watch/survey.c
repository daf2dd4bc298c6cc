#include "watch/survey.h"

#include "base/error.h"
#include "topology/keys.h"

#include <stdlib.h>
#include <string.h>

const char *rmqr_queue_role(const rmqr_config *config, size_t queue) {
    if (queue < RMQR_FIRST_LANE)
        return queue == RMQR_MAIN_QUEUE ? "main" : "dlq";
    return rmqr_ttl_of(config, queue) > 0 ? "retry" : "suspect";
}

/*
 * Two queues are asked to prove a depth of 0, and speak for the rest. A question to a queue with no
 * majority stays in its log, and can take a message later. So the shortest retry queue, where that
 * loses nothing, is read first, and the DLQ only if that has answered.
 */
static bool must_prove(const rmqr_config *config, size_t queue) {
    return queue == RMQR_DLQ || (queue == RMQR_FIRST_LANE && rmqr_is_lane(config, queue));
}

static size_t queue_at(const rmqr_config *config, size_t turn) {
    if (config->lanes.count == 0 || turn > RMQR_FIRST_LANE)
        return turn;
    return turn == 0 ? RMQR_FIRST_LANE : turn - 1;
}

static rmqr_status count(rmqr_survey *survey, rmqr_roster *roster, rmqr_link *link, size_t queue,
                         rmqr_error *error) {
    const char *name = survey->config->queues[queue];
    rmqr_depth *depth = &survey->depths[queue];
    rmqr_status status = queue == RMQR_DLQ ? rmqr_queue_count_settled(link, name, depth, error)
                                           : rmqr_queue_count(link, name, depth, error);
    if (status || !must_prove(survey->config, queue) || (roster && roster->unreadable[queue]))
        return status;
    status = rmqr_queue_prove_depth(link, name, depth, error);
    /* A user who may only look must still be able to. */
    if (status != RMQR_E_ACCESS || !rmqr_link_ok(link))
        return status;
    if (roster)
        roster->unreadable[queue] = true;
    return RMQR_OK;
}

/* `roster` may be NULL. A queue that is missing is no failure. */
static rmqr_status read_queue(rmqr_survey *survey, rmqr_roster *roster, rmqr_link *link,
                              size_t queue, rmqr_error *error) {
    const char *name = survey->config->queues[queue];
    rmqr_error cause;
    rmqr_status status = count(survey, roster, link, queue, &cause);
    survey->exists[queue] = status == RMQR_OK;
    if (queue == RMQR_DLQ)
        survey->scanning = survey->depths[queue].consumers > 0;
    if (status == RMQR_E_ACCESS && rmqr_link_ok(link))
        return rmqr_error_set(error, status,
                              "could not read queue '%s': from RabbitMQ 4.2.6 that takes a "
                              "permission on it, so grant read (configure on 4.2.6 and 4.3.0) "
                              "on the main queue, its retry queues and its DLQ: %s",
                              name, cause.text);
    if (!status || rmqr_says_deleted(status, &cause))
        return RMQR_OK;
    /* A classic queue whose node is down is "not found", but it is not missing. */
    return rmqr_error_set(error, status == RMQR_E_NOT_FOUND ? RMQR_E_CONNECTION : status,
                          "could not read queue '%s': %s", name, cause.text);
}

void rmqr_survey_roster(rmqr_survey *survey, rmqr_roster *roster, rmqr_link *link) {
    *survey = (rmqr_survey){.config = roster->config};
    for (size_t turn = 0; turn < survey->config->name_count; turn++) {
        size_t queue = queue_at(survey->config, turn);
        rmqr_presence presence = roster->presence[queue];
        if (presence == RMQR_HIDDEN ||
            (presence == RMQR_PRESENT && read_queue(survey, roster, link, queue, NULL)))
            return;
    }
    survey->taken = true;
}

static rmqr_status read_all(rmqr_survey *survey, rmqr_link *link, bool only_retries,
                            rmqr_error *error) {
    const rmqr_config *config = survey->config;
    size_t in_use = rmqr_queues_in_use(link, config);
    rmqr_status status = RMQR_OK;
    for (size_t turn = 0; !status && turn < in_use; turn++) {
        size_t queue = queue_at(config, turn);
        if (!only_retries || rmqr_ttl_of(config, queue) > 0)
            status = read_queue(survey, NULL, link, queue, error);
    }
    survey->taken = !status;
    return status;
}

/* By the longest, since only a worker adds a short one. */
static bool has_lanes(rmqr_link *link, const rmqr_config *config) {
    return config && config->lanes.count > 0 &&
           !rmqr_queue_look(link, config->queues[rmqr_suspect_queue(config) - 1], NULL, NULL);
}

static rmqr_status inspect(rmqr_inspection *inspection, rmqr_link *link, bool looks_for_lock,
                           rmqr_error *error) {
    const rmqr_config *config = &inspection->config;
    rmqr_survey *survey = &inspection->survey;
    if (!config->options.keep_routing_key_given && !*config->options.retry_queue)
        inspection->keyed_config = rmqr_keyed_config_new(config, NULL);
    bool keyed = has_lanes(link, inspection->keyed_config);
    survey->config = keyed ? inspection->keyed_config : config;
    inspection->plain.config = config;
    rmqr_status status = read_all(survey, link, false, error);
    if (!status && looks_for_lock && !survey->scanning)
        survey->scanning = rmqr_scan_is_locked(link, config->queues[RMQR_DLQ]);
    if (!status && keyed && has_lanes(link, config))
        status = read_all(&inspection->plain, link, true, error);
    return status;
}

static rmqr_status check_names(const rmqr_survey *survey, rmqr_error *error) {
    const rmqr_options *options = &survey->config->options;
    if (!survey->exists[RMQR_MAIN_QUEUE])
        return rmqr_error_set(error, RMQR_E_NOT_FOUND,
                              "there is no queue '%s': check its name, and the vhost in the URL",
                              options->queue);
    const char *ending = strrchr(options->queue, '.');
    if (!survey->exists[RMQR_DLQ] && !*options->dlq && ending &&
        strcmp(ending, RMQR_DLQ_SUFFIX) == 0)
        return rmqr_error_set(error, RMQR_E_INVALID, "'%s' is a DLQ: name its main queue, '%.*s'",
                              options->queue, (int)(ending - options->queue), options->queue);
    return RMQR_OK;
}

static rmqr_status take(rmqr_inspection *inspection, bool looks_for_lock, rmqr_error *error) {
    rmqr_link link;
    rmqr_link_init(&link, &inspection->config.options, "watching", (rmqr_listener){0});
    rmqr_status status = rmqr_link_open(&link) ? rmqr_error_copy(error, &link.error)
                                               : inspect(inspection, &link, looks_for_lock, error);
    rmqr_link_destroy(&link);
    return status ? status : check_names(&inspection->survey, error);
}

rmqr_inspection *rmqr_inspection_new(const rmqr_options *options, bool looks_for_lock,
                                     rmqr_error *error) {
    rmqr_inspection *inspection = calloc(1, sizeof *inspection);
    if (!inspection) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    if (!rmqr_config_init(&inspection->config, options, true, error) &&
        !take(inspection, looks_for_lock, error))
        return inspection;
    rmqr_inspection_free(inspection);
    return NULL;
}

void rmqr_inspection_free(rmqr_inspection *inspection) {
    free(inspection->keyed_config);
    free(inspection);
}
