#include "cli/publish/tally.h"

#include "cli/dlq/scan.h"
#include "cli/output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A refusal may be one line's own fault, such as its size. This many are not. */
#define MOST_REFUSALS 100

/* So that no list of lines is cut short in a message. */
#define RANGES_IN_A_MESSAGE 16

typedef struct {
    publish_tally *tally;
    uint64_t line;
} sent_line;

void *publish_tally_context(publish_tally *tally, uint64_t line) {
    sent_line *sent = cli_must(malloc(sizeof *sent));
    *sent = (sent_line){tally, line};
    return sent;
}

void publish_tally_result(const rmqr_error *result, void *context) {
    sent_line sent = *(sent_line *)context;
    publish_tally *tally = sent.tally;
    free(context);
    if (result->status == RMQR_OK) {
        tally->confirmed++;
        return;
    }
    pthread_mutex_lock(&tally->lock);
    tally->failures =
        cli_must(reallocarray(tally->failures, tally->failure_count + 1, sizeof(publish_failure)));
    tally->failures[tally->failure_count++] =
        (publish_failure){sent.line, cli_must(strdup(result->text))};
    pthread_mutex_unlock(&tally->lock);
    if (++tally->failed >= MOST_REFUSALS || result->status != RMQR_E_REFUSED)
        tally->hopeless = true;
}

void publish_tally_event(const rmqr_event *event, void *context) {
    publish_tally *tally = context;
    pthread_mutex_lock(&tally->lock);
    dlq_progress_clear();
    cli_message("%s", event->text);
    pthread_mutex_unlock(&tally->lock);
}

static int by_cause_and_line(const void *first, const void *second) {
    const publish_failure *a = first;
    const publish_failure *b = second;
    int order = strcmp(a->cause, b->cause);
    return order ? order : (a->line > b->line) - (a->line < b->line);
}

/* Prints one message, as in "lines 3, 7-9: CAUSE". Returns the first failure that it left out. */
static const publish_failure *print_lines(const publish_failure *first,
                                          const publish_failure *end) {
    char list[RANGES_IN_A_MESSAGE * 48] = "";
    const publish_failure *next = first;
    for (int ranges = 0;
         ranges < RANGES_IN_A_MESSAGE && next < end && strcmp(next->cause, first->cause) == 0;
         ranges++) {
        uint64_t from = next->line;
        uint64_t to = from;
        for (next++; next < end && next->line == to + 1 && strcmp(next->cause, first->cause) == 0;
             next++)
            to++;
        size_t used = strlen(list);
        used +=
            (size_t)snprintf(list + used, sizeof list - used, "%s%" PRIu64, used ? ", " : "", from);
        if (to > from)
            snprintf(list + used, sizeof list - used, "-%" PRIu64, to);
    }
    cli_message("line%s %s: %s", dlq_plural((uint64_t)(next - first)), list, first->cause);
    return next;
}

void publish_tally_print_failures(publish_tally *tally) {
    pthread_mutex_lock(&tally->lock);
    if (tally->failure_count > 0) {
        dlq_progress_clear();
        qsort(tally->failures, tally->failure_count, sizeof(publish_failure), by_cause_and_line);
        const publish_failure *end = tally->failures + tally->failure_count;
        for (const publish_failure *next = tally->failures; tally->by_lines && next < end;)
            next = print_lines(next, end);
        if (!tally->by_lines)
            cli_message("the message is not confirmed: %s", tally->failures->cause);
    }
    while (tally->failure_count > 0)
        free(tally->failures[--tally->failure_count].cause);
    free(tally->failures);
    tally->failures = NULL;
    pthread_mutex_unlock(&tally->lock);
}

void publish_tally_print_progress(publish_tally *tally, uint64_t sent) {
    pthread_mutex_lock(&tally->lock);
    uint64_t confirmed = tally->confirmed;
    if (tally->by_lines && sent > 0)
        dlq_progress("Published %" PRIu64 " of %" PRIu64 " read", confirmed, sent);
    pthread_mutex_unlock(&tally->lock);
}
