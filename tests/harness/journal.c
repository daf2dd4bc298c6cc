#include "harness/journal.h"

#include "support/wait.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct call_node {
    journal_call call;
    struct call_node *next;
} call_node;

typedef struct event_node {
    journal_event event;
    struct event_node *next;
} event_node;

struct test_journal {
    rmqr_handler handler;
    void *context;
    pthread_mutex_t lock;
    call_node *calls, **calls_end;
    event_node *events, **events_end;
};

test_journal *journal_new(rmqr_handler handler, void *context) {
    test_journal *journal = must_alloc(sizeof *journal);
    journal->handler = handler;
    journal->context = context;
    journal->calls_end = &journal->calls;
    journal->events_end = &journal->events;
    pthread_mutex_init(&journal->lock, NULL);
    return journal;
}

void journal_free(test_journal *journal) {
    if (!journal)
        return;
    for (call_node *node = journal->calls, *next = NULL; node; node = next) {
        next = node->next;
        free(node);
    }
    for (event_node *node = journal->events, *next = NULL; node; node = next) {
        next = node->next;
        free(node);
    }
    pthread_mutex_destroy(&journal->lock);
    free(journal);
}

static test_name from_bytes(amqp_bytes_t bytes) {
    test_name name = {{0}};
    if (bytes.len > 0)
        memcpy(name.text, bytes.bytes,
               bytes.len < sizeof name.text ? bytes.len : sizeof name.text - 1);
    return name;
}

static test_name from_text(const char *text) {
    return from_bytes(amqp_cstring_bytes(text ? text : ""));
}

int journal_handle(rmqr_message *message, void *journal) {
    test_journal *self = journal;
    call_node *node = must_alloc(sizeof *node);
    node->call = (journal_call){
        .at_ms = now_ms(),
        .body = from_bytes(rmqr_message_body(message)),
        .exchange = from_bytes(rmqr_message_exchange(message)),
        .routing_key = from_bytes(rmqr_message_routing_key(message)),
        .attempt = rmqr_message_attempt(message),
        .last_attempt = rmqr_message_is_last_attempt(message),
        .replayed = rmqr_message_is_replayed(message),
    };
    pthread_mutex_lock(&self->lock);
    *self->calls_end = node;
    self->calls_end = &node->next;
    pthread_mutex_unlock(&self->lock);
    return self->handler ? self->handler(message, self->context) : 0;
}

static void record_event(const rmqr_event *event, void *journal) {
    test_journal *self = journal;
    event_node *node = must_alloc(sizeof *node);
    node->event = (journal_event){
        .at_ms = now_ms(),
        .type = event->type,
        .name = from_text(event->name),
        .text = from_text(event->text),
        .queue = from_text(event->queue),
        .target = from_text(event->target),
        .failure_id = from_text(event->failure_id),
        .failure_class = from_text(event->failure_class),
        .code = event->code,
        .delay_ms = event->delay_ms,
    };
    if (event->message) {
        node->event.body = from_bytes(rmqr_message_body(event->message));
        node->event.reason = from_text(rmqr_message_reason(event->message));
    }
    pthread_mutex_lock(&self->lock);
    *self->events_end = node;
    self->events_end = &node->next;
    pthread_mutex_unlock(&self->lock);
}

void journal_attach(test_journal *journal, rmqr_options *options) {
    rmqr_options_set_handler(options, journal_handle, journal);
    rmqr_options_set_event_callback(options, record_event, journal);
}

/* These two count the matches, and copy out the nth if there is one. */
static int match_calls(test_journal *journal, const char *body, int nth, journal_call *found) {
    int count = 0;
    pthread_mutex_lock(&journal->lock);
    for (const call_node *node = journal->calls; node; node = node->next)
        if ((!body || strcmp(node->call.body.text, body) == 0) && ++count == nth)
            *found = node->call;
    pthread_mutex_unlock(&journal->lock);
    return count;
}

static int match_events(test_journal *journal, rmqr_event_type type, int nth,
                        journal_event *found) {
    int count = 0;
    pthread_mutex_lock(&journal->lock);
    for (const event_node *node = journal->events; node; node = node->next)
        if (node->event.type == type && ++count == nth)
            *found = node->event;
    pthread_mutex_unlock(&journal->lock);
    return count;
}

int journal_calls(test_journal *journal, const char *body) {
    journal_call unused;
    return match_calls(journal, body, 0, &unused);
}

int journal_events(test_journal *journal, rmqr_event_type type) {
    journal_event unused;
    return match_events(journal, type, 0, &unused);
}

/* A failed wait shows what happened instead. */
static void pause_or_fail(test_journal *journal, int64_t since_ms, const char *what, int nth) {
    if (now_ms() - since_ms <= PATIENCE_MS) {
        sleep_ms(5);
        return;
    }
    pthread_mutex_lock(&journal->lock);
    for (const event_node *node = journal->events; node; node = node->next)
        (void)fprintf(stderr, "  %s: %s\n", node->event.name.text, node->event.text.text);
    pthread_mutex_unlock(&journal->lock);
    fail_test("timed out waiting for %s, number %d", what, nth);
}

journal_call journal_await_call(test_journal *journal, const char *body, int nth) {
    journal_call call = {0};
    const int64_t since_ms = now_ms();
    while (match_calls(journal, body, nth, &call) < nth)
        pause_or_fail(journal, since_ms, format_name("a call for %.64s", body ? body : "any").text,
                      nth);
    return call;
}

journal_event journal_await_event(test_journal *journal, rmqr_event_type type, int nth) {
    journal_event event = {0};
    const int64_t since_ms = now_ms();
    while (match_events(journal, type, nth, &event) < nth)
        pause_or_fail(journal, since_ms, format_name("an event of type %d", (int)type).text, nth);
    return event;
}
