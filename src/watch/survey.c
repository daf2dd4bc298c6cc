#include "watch/survey.h"

#include "topology/keys.h"

#include <stdlib.h>
#include <string.h>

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

/* At the longest, since only a worker adds a short one. */
rmqr_status rmqr_lanes_look(rmqr_link *link, const rmqr_config *config) {
    if (!config || config->lanes.count == 0)
        return RMQR_E_INVALID;
    return rmqr_queue_look(link, config->queues[rmqr_suspect_queue(config) - 1], NULL, NULL);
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

rmqr_status rmqr_visit_survey(rmqr_visit *visit, bool looks_for_lock, rmqr_error *error) {
    rmqr_link *link = &visit->link;
    rmqr_survey *survey = &visit->survey;
    bool keyed = !rmqr_lanes_look(link, visit->keyed);
    survey->config = keyed ? visit->keyed : &visit->config;
    visit->plain.config = &visit->config;
    rmqr_status status = read_all(survey, link, false, error);
    if (!status && looks_for_lock && !survey->scanning)
        survey->scanning = rmqr_is_locked(link, survey->config->queues[RMQR_DLQ]);
    if (!status && keyed && !rmqr_lanes_look(link, &visit->config))
        status = read_all(&visit->plain, link, true, error);
    rmqr_link_close(link);
    return status ? status : check_names(survey, error);
}

rmqr_status rmqr_visit_begin(rmqr_visit **visit, const rmqr_options *options, const char *purpose,
                             rmqr_error *error) {
    rmqr_visit *fresh = *visit = calloc(1, sizeof *fresh);
    if (!fresh)
        return rmqr_error_no_memory(error);
    rmqr_link_init(&fresh->link, &fresh->config.options, purpose, (rmqr_listener){0});
    rmqr_status status = rmqr_config_init(&fresh->config, options, true, error);
    if (status)
        return status;
    if (!options->keep_routing_key_given && !*options->retry_queue)
        fresh->keyed = rmqr_keyed_config_new(&fresh->config, NULL);
    rmqr_link_open(&fresh->link);
    return rmqr_link_status(&fresh->link, error);
}

void rmqr_visit_end(rmqr_visit *visit) {
    if (!visit)
        return;
    rmqr_link_destroy(&visit->link);
    free(visit->keyed);
    free(visit);
}
