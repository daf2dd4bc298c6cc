/* Prometheus text. Numbers are written as integers, since a locale could put a comma in a float. */
#include "watch/survey.h"

#include "base/clock.h"
#include "base/text.h"
#include "runtime/consuming.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A scrape answers within 3 s, so that the counters arrive even when the broker is silent. */
#define SURVEY_MS 2700
#define SURVEY_STEP_MS 1000

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { OLDEST_HANDLER, OLDEST_KEY, LAST_PROGRESS, TIME_COUNT };
enum { MESSAGES, CONSUMERS };

/* What is known of one main queue. */
typedef struct {
    const rmqr_config *config;
    const rmqr_engine *engine; /* NULL if there are only depths */
    rmqr_survey survey;
    rmqr_survey plain; /* the retry queues that do not keep the routing key */
    bool surveyed;
    /* If the library consumes for it. */
    rmqr_state state;
    const char *hold;
    int64_t times_ms[TIME_COUNT];
} subject;

/* One subject's part of one family of metrics. */
typedef struct {
    FILE *out;
    const char *family;
    const subject *of;
    int which;
} page;

static void write_label(const page *text, char separator, const char *name, const char *value) {
    char line[3 * RMQR_NAME_SIZE];
    rmqr_text_line(line, sizeof line, amqp_cstring_bytes(value));
    (void)fprintf(text->out, "%c%s=\"", separator, name);
    for (const char *c = line; *c; c++)
        (void)fprintf(text->out, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    (void)fputc('"', text->out);
}

static void begin_sample(const page *text, const char *suffix) {
    (void)fprintf(text->out, "rmqretry_%s%s", text->family, suffix);
    write_label(text, '{', "queue", text->of->config->options.queue);
}

static void end_sample(const page *text, uint64_t value) {
    (void)fprintf(text->out, "} %" PRIu64 "\n", value);
}

/* `label` may be NULL. */
static void write_sample(const page *text, const char *suffix, const char *label, const char *name,
                         uint64_t value) {
    begin_sample(text, suffix);
    if (label)
        write_label(text, ',', label, name);
    end_sample(text, value);
}

static void write_count(const page *text, const char *label, const char *name,
                        rmqr_counter counter) {
    write_sample(text, "", label, name, rmqr_engine_count(text->of->engine, counter));
}

static void write_counter(const page *text) {
    write_count(text, NULL, NULL, (rmqr_counter)text->which);
}

static void write_outcomes(const page *text) {
    write_count(text, "outcome", "succeeded", RMQR_COUNT_SUCCEEDED);
    write_count(text, "outcome", "retried", RMQR_COUNT_RETRIED);
    write_count(text, "outcome", "deferred", RMQR_COUNT_DEFERRED);
    write_count(text, "outcome", "suspected", RMQR_COUNT_SUSPECTED);
    write_count(text, "outcome", "discarded", RMQR_COUNT_DISCARDED);
}

static void write_classes(const page *text) {
    write_count(text, "class", "poison", RMQR_COUNT_DEAD_POISON);
    write_count(text, "class", "exhausted", RMQR_COUNT_DEAD_EXHAUSTED);
    write_count(text, "class", "crash", RMQR_COUNT_DEAD_CRASH);
    write_count(text, "class", "oversize", RMQR_COUNT_DEAD_OVERSIZE);
    write_count(text, "class", "unroutable", RMQR_COUNT_DEAD_UNROUTABLE);
    write_count(text, "class", "expired", RMQR_COUNT_DEAD_EXPIRED);
}

static const char *seconds(char out[32], uint64_t ns) {
    int length = snprintf(out, 32, "%" PRIu64 ".%09" PRIu64, ns / 1000000000, ns % 1000000000);
    while (out[length - 1] == '0')
        length--;
    out[out[length - 1] == '.' ? length - 1 : length] = '\0';
    return out;
}

static void write_seconds(const page *text, const char *suffix, uint64_t ns) {
    char number[32];
    begin_sample(text, suffix);
    (void)fprintf(text->out, "} %s\n", seconds(number, ns));
}

static void write_histogram(const page *text) {
    const rmqr_histogram *times = &text->of->engine->handler_times;
    uint64_t runs = 0;
    for (size_t bucket = 0; bucket < RMQR_TIME_BOUND_COUNT; bucket++) {
        char bound[32];
        runs += times->runs[bucket];
        write_sample(text, "_bucket", "le", seconds(bound, (uint64_t)rmqr_time_bounds_ns[bucket]),
                     runs);
    }
    runs += times->runs[RMQR_TIME_BOUND_COUNT];
    write_sample(text, "_bucket", "le", "+Inf", runs);
    write_seconds(text, "_sum", times->total_ns);
    write_sample(text, "_count", NULL, NULL, runs);
}

static void write_state(const page *text) {
    for (rmqr_state state = 0; text->of->engine->inbox && state <= RMQR_STATE_STOPPING; state++)
        write_sample(text, "", "state", rmqr_state_name(state), state == text->of->state);
}

static void write_hold(const page *text) {
    if (text->of->hold)
        write_sample(text, "", "reason", text->of->hold, 1);
}

static void write_time(const page *text) {
    if (text->of->engine->inbox)
        write_seconds(text, "", (uint64_t)text->of->times_ms[text->which] * 1000000);
}

static void write_survey(const page *text, const rmqr_survey *survey) {
    for (size_t queue = 0; survey->taken && queue < survey->config->name_count; queue++) {
        /* No sample is better than one that calls a held DLQ empty. */
        if (!survey->exists[queue] || (queue == RMQR_DLQ && survey->scanning))
            continue;
        const rmqr_depth *depth = &survey->depths[queue];
        begin_sample(text, "");
        write_label(text, ',', "role", rmqr_role_names[rmqr_role_of(survey->config, queue)]);
        write_label(text, ',', "name", survey->config->queues[queue]);
        end_sample(text, text->which == CONSUMERS ? depth->consumers : depth->messages);
    }
}

static void write_depths(const page *text) {
    write_survey(text, &text->of->survey);
    write_survey(text, &text->of->plain);
}

static void write_scanning(const page *text) {
    write_sample(text, "", NULL, NULL, text->of->survey.scanning);
}

static void write_up(const page *text) {
    write_sample(text, "", NULL, NULL, text->of->survey.taken);
}

typedef struct {
    const char *name, *type;
    void (*write)(const page *text);
    int which; /* for a function that writes several families */
    const char *help;
} family;

static const family of_engines[] = {
    {"messages_total", "counter", write_outcomes, 0,
     "Deliveries that ended other than as dead letters."},
    {"dead_letters_total", "counter", write_classes, 0, "Messages put in the DLQ."},
    {"copy_refusals_total", "counter", write_counter, RMQR_COUNT_REFUSALS,
     "Times that the broker did not take a copy."},
    {"follow_ups_total", "counter", write_counter, RMQR_COUNT_FOLLOW_UPS,
     "Follow-up messages that the broker has confirmed."},
    {"queues_vanished_total", "counter", write_counter, RMQR_COUNT_QUEUES_VANISHED,
     "Times that one of the library's queues was deleted under it."},
    {"reconnects_total", "counter", write_counter, RMQR_COUNT_RECONNECTS, "Connections restored."},
    {"copies_in_flight", "gauge", write_counter, RMQR_COUNT_COPIES_IN_FLIGHT,
     "Copies that are not yet safe."},
    {"blocked", "gauge", write_counter, RMQR_COUNT_BLOCKED,
     "1 while a broker alarm pauses the copies."},
    {"breaker_open", "gauge", write_counter, RMQR_COUNT_BREAKER_OPEN,
     "1 while the circuit breaker is open."},
    {"keys_held", "gauge", write_counter, RMQR_COUNT_KEYS_HELD,
     "Keys of an ordered queue that wait for a message that has failed."},
    {"handler_duration_seconds", "histogram", write_histogram, 0, "How long the handler ran."},
    {"state", "gauge", write_state, 0, "1 for the state that the work on a queue is in."},
    {"hold", "gauge", write_hold, 0, "1 for the reason why no further message starts."},
    {"oldest_handler_seconds", "gauge", write_time, OLDEST_HANDLER,
     "How long the oldest running handler has had its message."},
    {"oldest_held_key_seconds", "gauge", write_time, OLDEST_KEY,
     "How long the oldest held key has waited for a message that has failed."},
    {"last_progress_timestamp_seconds", "gauge", write_time, LAST_PROGRESS,
     "When a handler last finished, or a message was last acked."},
};

static const family of_depths[] = {
    {"queue_messages", "gauge", write_depths, MESSAGES, "Messages that are ready in a queue."},
    {"queue_consumers", "gauge", write_depths, CONSUMERS, "Consumers of a queue."},
    {"dlq_scanning", "gauge", write_scanning, 0,
     "1 while a scan or a consumer holds the DLQ's letters, so its depth is unknown."},
    {"depths_up", "gauge", write_up, 0, "1 if the depths could be read from the broker."},
};

static void write_family(FILE *out, const family *kind, const subject *subjects, size_t count) {
    (void)fprintf(out, "# HELP rmqretry_%s %s\n# TYPE rmqretry_%s %s\n", kind->name, kind->help,
                  kind->name, kind->type);
    for (size_t i = 0; i < count; i++)
        kind->write(&(page){out, kind->name, &subjects[i], kind->which});
}

static char *render(const subject *subjects, size_t count, rmqr_error *error) {
    char *result = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&result, &size);
    if (!out) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    for (size_t i = 0; subjects->engine && i < COUNT(of_engines); i++)
        write_family(out, &of_engines[i], subjects, count);
    for (size_t i = 0; i < COUNT(of_depths); i++)
        write_family(out, &of_depths[i], subjects, count);
    bool failed = ferror(out);
    if (fclose(out) != 0 || failed || !result) {
        free(result);
        rmqr_error_no_memory(error);
        return NULL;
    }
    return result;
}

char *rmqr_queues_metrics(const rmqr_options *options, rmqr_error *error) {
    rmqr_visit *visit;
    char *text = NULL;
    if (!rmqr_visit_begin(&visit, options, "watching", error) &&
        !rmqr_visit_survey(visit, false, error))
        text = render(
            &(subject){.config = &visit->config, .survey = visit->survey, .plain = visit->plain}, 1,
            error);
    rmqr_visit_end(visit);
    return text;
}

static rmqr_status check_distinct(const rmqr_engine *const *engines, size_t count,
                                  rmqr_error *error) {
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < i; j++)
            if (strcmp(engines[i]->context.config.options.queue,
                       engines[j]->context.config.options.queue) == 0)
                return rmqr_error_set(error, RMQR_E_INVALID,
                                      "two engines serve a queue named '%s', so their metrics "
                                      "would have the same labels",
                                      engines[i]->context.config.options.queue);
    return RMQR_OK;
}

static void read_health(subject *of) {
    const rmqr_inbox *inbox = of->engine->inbox;
    if (!inbox)
        return;
    rmqr_consuming *consuming = rmqr_consuming_of(inbox->core);
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    of->state = rmqr_core_state(inbox);
    of->hold = rmqr_core_hold_name(inbox);
    of->times_ms[OLDEST_KEY] = (int64_t)rmqr_engine_count(of->engine, RMQR_COUNT_KEY_HELD_MS);
    of->times_ms[OLDEST_HANDLER] = rmqr_core_oldest_handler_ms(inbox);
    of->times_ms[LAST_PROGRESS] = rmqr_unix_ms() - (inbox->core->now_ms - inbox->progress_at_ms);
    rmqr_consuming_leave(consuming);
}

/* One brief connection serves the first subject, and those that share its worker. */
static void survey_together(subject *subjects, size_t count, int64_t deadline_ms) {
    const rmqr_publishing *publishing = subjects->engine->publishing;
    rmqr_options options = *publishing->link.options;
    options.network_timeout_ms = rmqr_min(options.network_timeout_ms, SURVEY_STEP_MS);
    rmqr_link link;
    rmqr_link_init(&link, &options, "watching", (rmqr_listener){0});
    link.deadline_ms = deadline_ms;
    link.next_address = publishing->address;
    rmqr_link_open(&link);
    for (subject *of = subjects; of < subjects + count; of++) {
        if (of->engine->publishing != publishing)
            continue;
        of->surveyed = true;
        /* The roster is made for sharing, whatever may be done with the rest of the engine. */
        rmqr_roster *roster = (rmqr_roster *)&of->engine->setup.roster;
        if (rmqr_link_ok(&link))
            rmqr_survey_roster(&of->survey, roster, &link);
    }
    rmqr_link_destroy(&link);
}

char *rmqr_metrics(const rmqr_engine *const *engines, size_t count, rmqr_error *error) {
    if (count == 0) {
        rmqr_error_set(error, RMQR_E_INVALID, "metrics need at least one engine");
        return NULL;
    }
    if (check_distinct(engines, count, error))
        return NULL;
    subject *subjects = calloc(count, sizeof *subjects);
    if (!subjects) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    int64_t deadline_ms = rmqr_now_ms() + SURVEY_MS;
    for (size_t i = 0; i < count; i++) {
        subjects[i].config = &engines[i]->context.config;
        subjects[i].engine = engines[i];
    }
    for (size_t i = 0; i < count; i++) {
        if (!subjects[i].surveyed)
            survey_together(&subjects[i], count - i, deadline_ms);
        read_health(&subjects[i]);
    }
    char *text = render(subjects, count, error);
    free(subjects);
    return text;
}

char *rmqr_worker_metrics(const rmqr_worker *worker, rmqr_error *error) {
    const rmqr_inbox *first = rmqr_worker_engine(worker)->inbox;
    const rmqr_engine **engines =
        calloc((size_t)rmqr_consuming_of(first->core)->queue_count, sizeof(rmqr_engine *));
    if (!engines) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    size_t count = 0;
    for (const rmqr_inbox *inbox = first; inbox; inbox = inbox->next)
        engines[count++] = rmqr_engine_of(inbox->context);
    char *text = rmqr_metrics(engines, count, error);
    free((void *)engines);
    return text;
}
