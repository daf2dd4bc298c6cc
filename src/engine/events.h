/* Telling the host what happened. */
#ifndef RMQR_ENGINE_EVENTS_H
#define RMQR_ENGINE_EVENTS_H

#include "engine/engine.h"

/* Fills in the name and the queue, and calls the host. */
void rmqr_tell(const rmqr_options *options, rmqr_event event);

/* An event about no message in particular. */
void rmqr_report(rmqr_engine *engine, rmqr_event_type type, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Counts and reports a copy that the broker has confirmed. */
void rmqr_report_safe(rmqr_engine *engine, const rmqr_copy *copy);

/* Reports why a link failed, closes it, and returns when to open it again. */
int64_t rmqr_report_lost(rmqr_engine *engine, rmqr_link *link);

void rmqr_report_reconnected(rmqr_engine *engine, const rmqr_link *link);

#endif
