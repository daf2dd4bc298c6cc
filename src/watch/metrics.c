/* Prometheus text. Numbers are written as integers, since a locale could put a comma in a float. */
#include "watch/survey.h"

#include "base/error.h"
#include "base/text.h"
#include "engine/engine.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Well inside a scrape's usual limit, so that the counters arrive even when the broker is down. */
#define SURVEY_TIMEOUT_MS 2000

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* What is known of one main queue. */
typedef struct {
    const rmqr_config *config;
    const rmqr_stats *stats;
    rmqr_survey survey;
} subject;

typedef struct {
    FILE *out;
    const subject *subjects;
    size_t count;
    const char *family;
} page;

static const struct {
    const char *name, *type, *help, *label;
    struct {
        rmqr_counter counter;
        const char *value; /* of the label; NULL ends a family that has one */
    } samples[5];
} counted[] = {
    {"messages_total",
     "counter",
     "Deliveries that ended other than as dead letters.",
     "outcome",
     {{RMQR_COUNT_SUCCEEDED, "succeeded"},
      {RMQR_COUNT_RETRIED, "retried"},
      {RMQR_COUNT_DEFERRED, "deferred"},
      {RMQR_COUNT_SUSPECTED, "suspected"}}},
    {"dead_letters_total",
     "counter",
     "Messages put in the DLQ.",
     "class",
     {{RMQR_COUNT_DEAD_POISON, "poison"},
      {RMQR_COUNT_DEAD_EXHAUSTED, "exhausted"},
      {RMQR_COUNT_DEAD_CRASH, "crash"},
      {RMQR_COUNT_DEAD_OVERSIZE, "oversize"}}},
    {"copy_refusals_total",
     "counter",
     "Times that the broker did not take a copy.",
     NULL,
     {{RMQR_COUNT_REFUSALS, NULL}}},
    {"reconnects_total", "counter", "Connections restored.", NULL, {{RMQR_COUNT_RECONNECTS, NULL}}},
    {"copies_in_flight",
     "gauge",
     "Copies that are not yet safe.",
     NULL,
     {{RMQR_COUNT_COPIES_IN_FLIGHT, NULL}}},
    {"blocked",
     "gauge",
     "1 while a broker alarm pauses the copies.",
     NULL,
     {{RMQR_COUNT_BLOCKED, NULL}}},
    {"breaker_open",
     "gauge",
     "1 while the circuit breaker is open.",
     NULL,
     {{RMQR_COUNT_BREAKER_OPEN, NULL}}},
};

static void begin_family(page *text, const char *name, const char *type, const char *help) {
    text->family = name;
    (void)fprintf(text->out, "# HELP rmqretry_%s %s\n# TYPE rmqretry_%s %s\n", name, help, name,
                  type);
}

static void write_label(page *text, char separator, const char *name, const char *value) {
    char line[3 * RMQR_NAME_SIZE];
    rmqr_text_line(line, sizeof line, amqp_cstring_bytes(value));
    (void)fprintf(text->out, "%c%s=\"", separator, name);
    for (const char *c = line; *c; c++)
        (void)fprintf(text->out, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    (void)fputc('"', text->out);
}

static void begin_sample(page *text, const subject *of, const char *suffix) {
    (void)fprintf(text->out, "rmqretry_%s%s", text->family, suffix);
    write_label(text, '{', "queue", of->config->options.queue);
}

static void end_sample(page *text, uint64_t value) {
    (void)fprintf(text->out, "} %" PRIu64 "\n", value);
}

static void write_counters(page *text) {
    for (size_t family = 0; family < COUNT(counted); family++) {
        const char *label = counted[family].label;
        begin_family(text, counted[family].name, counted[family].type, counted[family].help);
        for (const subject *of = text->subjects; of < text->subjects + text->count; of++)
            for (size_t i = 0; i == 0 || counted[family].samples[i].value; i++) {
                begin_sample(text, of, "");
                if (label)
                    write_label(text, ',', label, counted[family].samples[i].value);
                end_sample(text, of->stats->counters[counted[family].samples[i].counter]);
            }
    }
}

static const char *seconds(char out[32], uint64_t ns) {
    int length = snprintf(out, 32, "%" PRIu64 ".%09" PRIu64, ns / 1000000000, ns % 1000000000);
    while (out[length - 1] == '0')
        length--;
    out[out[length - 1] == '.' ? length - 1 : length] = '\0';
    return out;
}

static void write_histogram(page *text) {
    begin_family(text, "handler_duration_seconds", "histogram", "How long the handler ran.");
    for (const subject *of = text->subjects; of < text->subjects + text->count; of++) {
        char number[32];
        uint64_t runs = 0;
        for (size_t bucket = 0; bucket <= RMQR_TIME_BOUND_COUNT; bucket++) {
            runs += of->stats->handler_runs[bucket];
            begin_sample(text, of, "_bucket");
            write_label(text, ',', "le",
                        bucket < RMQR_TIME_BOUND_COUNT
                            ? seconds(number, (uint64_t)rmqr_time_bounds_ns[bucket])
                            : "+Inf");
            end_sample(text, runs);
        }
        begin_sample(text, of, "_sum");
        (void)fprintf(text->out, "} %s\n", seconds(number, of->stats->handler_ns));
        begin_sample(text, of, "_count");
        end_sample(text, runs);
    }
}

static void write_queues(page *text, bool consumers) {
    for (const subject *of = text->subjects; of < text->subjects + text->count; of++)
        for (size_t queue = 0; of->survey.taken && queue < of->config->queue_count; queue++) {
            /* No sample is better than one that calls a held DLQ empty. */
            if (!of->survey.exists[queue] || (queue == RMQR_DLQ && of->survey.scanning))
                continue;
            const rmqr_depth *depth = &of->survey.depths[queue];
            begin_sample(text, of, "");
            write_label(text, ',', "role", rmqr_queue_role(of->config, queue));
            write_label(text, ',', "name", of->config->queues[queue]);
            end_sample(text, consumers ? depth->consumers : depth->messages);
        }
}

static void write_depths(page *text) {
    begin_family(text, "queue_messages", "gauge", "Messages that are ready in a queue.");
    write_queues(text, false);
    begin_family(text, "queue_consumers", "gauge", "Consumers of a queue.");
    write_queues(text, true);
    begin_family(text, "dlq_scanning", "gauge",
                 "1 while a scan or a consumer holds the DLQ's letters, so its depth is unknown.");
    for (const subject *of = text->subjects; of < text->subjects + text->count; of++) {
        begin_sample(text, of, "");
        end_sample(text, of->survey.scanning);
    }
    begin_family(text, "depths_up", "gauge", "1 if the depths could be read from the broker.");
    for (const subject *of = text->subjects; of < text->subjects + text->count; of++) {
        begin_sample(text, of, "");
        end_sample(text, of->survey.taken);
    }
}

static char *render(const subject *subjects, size_t count, rmqr_error *error) {
    char *result = NULL;
    size_t size = 0;
    page text = {open_memstream(&result, &size), subjects, count, NULL};
    if (!text.out) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    if (subjects->stats) {
        write_counters(&text);
        write_histogram(&text);
    }
    write_depths(&text);
    bool failed = ferror(text.out);
    if (fclose(text.out) != 0 || failed || !result) {
        free(result);
        rmqr_error_no_memory(error);
        return NULL;
    }
    return result;
}

char *rmqr_queues_metrics(const rmqr_options *options, rmqr_error *error) {
    rmqr_config config;
    subject only = {.config = &config};
    return rmqr_survey_options(&only.survey, &config, options, error) ? NULL
                                                                      : render(&only, 1, error);
}

static rmqr_status check_distinct(const rmqr_engine *const *engines, size_t count,
                                  rmqr_error *error) {
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < i; j++)
            if (strcmp(engines[i]->config.options.queue, engines[j]->config.options.queue) == 0)
                return rmqr_error_set(error, RMQR_E_INVALID,
                                      "two engines serve a queue named '%s', so their metrics "
                                      "would have the same labels",
                                      engines[i]->config.options.queue);
    return RMQR_OK;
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
    for (size_t i = 0; i < count; i++) {
        subjects[i].config = &engines[i]->config;
        subjects[i].stats = &engines[i]->stats;
        rmqr_survey_take(&subjects[i].survey, subjects[i].config, SURVEY_TIMEOUT_MS, NULL);
    }
    char *text = render(subjects, count, error);
    free(subjects);
    return text;
}
