/* Prometheus text. Numbers are written as integers, since a locale could put a comma in a float. */
#include "watch/survey.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "runtime/consuming.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A scrape answers within 3 s, so that the counters arrive even when the broker is silent. */
#define SURVEY_MS 2700
#define SURVEY_STEP_MS 1000

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* What is known of one main queue. */
typedef struct {
    const rmqr_config *config;
    const rmqr_engine *engine; /* NULL if there are only depths */
    rmqr_survey survey;
    const rmqr_survey *plain; /* NULL, or the retry queues that do not keep the routing key */
    bool surveyed;
    /* If the library consumes for it. */
    rmqr_state state;
    const char *hold;
    int64_t oldest_handler_ms, progress_unix_ms;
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
    } samples[8];
} counted[] = {
    {"messages_total",
     "counter",
     "Deliveries that ended other than as dead letters.",
     "outcome",
     {{RMQR_COUNT_SUCCEEDED, "succeeded"},
      {RMQR_COUNT_RETRIED, "retried"},
      {RMQR_COUNT_DEFERRED, "deferred"},
      {RMQR_COUNT_SUSPECTED, "suspected"},
      {RMQR_COUNT_DISCARDED, "discarded"}}},
    {"dead_letters_total",
     "counter",
     "Messages put in the DLQ.",
     "class",
     {{RMQR_COUNT_DEAD_POISON, "poison"},
      {RMQR_COUNT_DEAD_EXHAUSTED, "exhausted"},
      {RMQR_COUNT_DEAD_CRASH, "crash"},
      {RMQR_COUNT_DEAD_OVERSIZE, "oversize"},
      {RMQR_COUNT_DEAD_UNROUTABLE, "unroutable"},
      {RMQR_COUNT_DEAD_EXPIRED, "expired"}}},
    {"copy_refusals_total",
     "counter",
     "Times that the broker did not take a copy.",
     NULL,
     {{RMQR_COUNT_REFUSALS, NULL}}},
    {"follow_ups_total",
     "counter",
     "Follow-up messages that the broker has confirmed.",
     NULL,
     {{RMQR_COUNT_FOLLOW_UPS, NULL}}},
    {"queues_vanished_total",
     "counter",
     "Times that one of the library's queues was deleted under it.",
     NULL,
     {{RMQR_COUNT_QUEUES_VANISHED, NULL}}},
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
    {"keys_held",
     "gauge",
     "Keys of an ordered queue that wait for a message that has failed.",
     NULL,
     {{RMQR_COUNT_KEYS_HELD, NULL}}},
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
                end_sample(text, of->engine->context.counters[counted[family].samples[i].counter]);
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
            runs += of->engine->handler_times.runs[bucket];
            begin_sample(text, of, "_bucket");
            write_label(text, ',', "le",
                        bucket < RMQR_TIME_BOUND_COUNT
                            ? seconds(number, (uint64_t)rmqr_time_bounds_ns[bucket])
                            : "+Inf");
            end_sample(text, runs);
        }
        begin_sample(text, of, "_sum");
        (void)fprintf(text->out, "} %s\n", seconds(number, of->engine->handler_times.total_ns));
        begin_sample(text, of, "_count");
        end_sample(text, runs);
    }
}

static void write_ms(page *text, const subject *of, int64_t ms) {
    char number[32];
    if (!of->engine->inbox)
        return;
    begin_sample(text, of, "");
    (void)fprintf(text->out, "} %s\n", seconds(number, (uint64_t)ms * 1000000));
}

static void write_health(page *text) {
    begin_family(text, "state", "gauge", "1 for the state that the work on a queue is in.");
    for (const subject *of = text->subjects; of < text->subjects + text->count; of++)
        for (rmqr_state state = 0; of->engine->inbox && state <= RMQR_STATE_STOPPING; state++) {
            begin_sample(text, of, "");
            write_label(text, ',', "state", rmqr_state_name(state));
            end_sample(text, state == of->state);
        }
    begin_family(text, "hold", "gauge", "1 for the reason why no further message starts.");
    for (const subject *of = text->subjects; of < text->subjects + text->count; of++)
        if (of->hold) {
            begin_sample(text, of, "");
            write_label(text, ',', "reason", of->hold);
            end_sample(text, 1);
        }
    begin_family(text, "oldest_handler_seconds", "gauge",
                 "How long the oldest running handler has had its message.");
    for (const subject *of = text->subjects; of < text->subjects + text->count; of++)
        write_ms(text, of, of->oldest_handler_ms);
    begin_family(text, "oldest_held_key_seconds", "gauge",
                 "How long the oldest held key has waited for a message that has failed.");
    for (const subject *of = text->subjects; of < text->subjects + text->count; of++)
        write_ms(text, of, (int64_t)rmqr_engine_count(of->engine, RMQR_COUNT_KEY_HELD_MS));
    begin_family(text, "last_progress_timestamp_seconds", "gauge",
                 "When a handler last finished, or a message was last acked.");
    for (const subject *of = text->subjects; of < text->subjects + text->count; of++)
        write_ms(text, of, of->progress_unix_ms);
}

static void write_survey(page *text, const subject *of, const rmqr_survey *survey, bool consumers) {
    for (size_t queue = 0; survey->taken && queue < survey->config->name_count; queue++) {
        /* No sample is better than one that calls a held DLQ empty. */
        if (!survey->exists[queue] || (queue == RMQR_DLQ && survey->scanning))
            continue;
        const rmqr_depth *depth = &survey->depths[queue];
        begin_sample(text, of, "");
        write_label(text, ',', "role", rmqr_queue_role(survey->config, queue));
        write_label(text, ',', "name", survey->config->queues[queue]);
        end_sample(text, consumers ? depth->consumers : depth->messages);
    }
}

static void write_queues(page *text, bool consumers) {
    for (const subject *of = text->subjects; of < text->subjects + text->count; of++) {
        write_survey(text, of, &of->survey, consumers);
        if (of->plain)
            write_survey(text, of, of->plain, consumers);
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
    if (subjects->engine) {
        write_counters(&text);
        write_histogram(&text);
        write_health(&text);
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
    rmqr_inspection *inspection = rmqr_inspection_new(options, false, error);
    if (!inspection)
        return NULL;
    subject only = {
        .config = &inspection->config, .survey = inspection->survey, .plain = &inspection->plain};
    char *text = render(&only, 1, error);
    rmqr_inspection_free(inspection);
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
    of->oldest_handler_ms = rmqr_core_oldest_handler_ms(inbox);
    of->progress_unix_ms = rmqr_unix_ms() - (inbox->core->now_ms - inbox->progress_at_ms);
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
