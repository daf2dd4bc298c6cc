#include "cli/publish/tally.h"

#include "cli/output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A refusal may be one line's own fault, such as its size. This many are not. */
#define MOST_REFUSALS 100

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

static int by_line(const void *first, const void *second) {
    const publish_failure *a = first;
    const publish_failure *b = second;
    return (a->line > b->line) - (a->line < b->line);
}

static void print_lines(const publish_tally *tally, uint64_t first, const publish_failure *last) {
    if (!tally->by_lines)
        cli_message("the message is not confirmed: %s", last->cause);
    else if (first == last->line)
        cli_message("line %" PRIu64 ": %s", first, last->cause);
    else
        cli_message("lines %" PRIu64 "-%" PRIu64 ": %s", first, last->line, last->cause);
}

void publish_tally_print_failures(publish_tally *tally) {
    pthread_mutex_lock(&tally->lock);
    publish_failure *list = tally->failures;
    size_t count = tally->failure_count;
    tally->failures = NULL;
    tally->failure_count = 0;
    pthread_mutex_unlock(&tally->lock);
    if (count > 0)
        qsort(list, count, sizeof *list, by_line);
    for (size_t first = 0, i = 0; i < count; i++) {
        bool goes_on = i + 1 < count && list[i + 1].line == list[i].line + 1 &&
                       strcmp(list[i + 1].cause, list[i].cause) == 0;
        if (!goes_on) {
            print_lines(tally, list[first].line, &list[i]);
            first = i + 1;
        }
        free(list[i].cause);
    }
    free(list);
}
