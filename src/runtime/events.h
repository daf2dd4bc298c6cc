/* The thread that calls the event callback, so that one which blocks stops no heartbeat. */
#ifndef RMQR_RUNTIME_EVENTS_H
#define RMQR_RUNTIME_EVENTS_H

#include "runtime/engine.h"

/* Does nothing if the thread runs already. */
rmqr_status rmqr_events_start(rmqr_publishing *publishing, rmqr_error *error);
/* Waits until the program has heard of everything so far, or until the deadline. */
void rmqr_events_flush(rmqr_publishing *publishing, int64_t deadline_ms);
/* Tells the rest, and ends the thread. */
void rmqr_events_stop(rmqr_publishing *publishing);

/* For rmqr_context.notify. Not under the lock. */
void rmqr_events_notify(rmqr_context *context, rmqr_event_type type, const char *text);

void rmqr_report_link(rmqr_context *context, const rmqr_link *link, rmqr_link_change change);

#endif
