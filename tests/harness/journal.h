/* A record of handler calls and events. Any thread may use it, except where it fails the test. */
#ifndef HARNESS_JOURNAL_H
#define HARNESS_JOURNAL_H

#include "support/name.h"

#include <rmqretry.h>

typedef struct test_journal test_journal;

/* Texts are cut to fit, and are "" where the library gave NULL. Times are those of now_ms(). */
typedef struct {
    int64_t at_ms; /* when the call began */
    test_name body, exchange, routing_key;
    int attempt;
    bool last_attempt, replayed;
} journal_call;

typedef struct {
    int64_t at_ms;
    rmqr_event_type type;
    test_name name, text, queue, target, failure_id, failure_class;
    test_name body, reason; /* of the event's message */
    int code;
    int64_t delay_ms;
} journal_event;

/* Records each call of `handler` as it begins. A NULL handler always succeeds. */
test_journal *journal_new(rmqr_handler handler, void *context);
void journal_free(test_journal *journal);

/* Sets the options' handler and event callback. The journal must outlive what is made of them. */
void journal_attach(test_journal *journal, rmqr_options *options);

/* The recording handler; `journal` is a test_journal. */
int journal_handle(rmqr_message *message, void *journal);

/* How many so far. A NULL body matches every call. */
int journal_calls(test_journal *journal, const char *body);
int journal_events(test_journal *journal, rmqr_event_type type);

/* These wait for a match, counted from 1, and fail the test if it does not come. */
journal_call journal_await_call(test_journal *journal, const char *body, int nth);
journal_event journal_await_event(test_journal *journal, rmqr_event_type type, int nth);

#endif
