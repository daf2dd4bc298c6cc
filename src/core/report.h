/* The events, and their words. */
#ifndef RMQR_CORE_REPORT_H
#define RMQR_CORE_REPORT_H

#include "core/message.h"

#define RMQR_EVENT_TEXT_SIZE 2040

/* Fills in the name and the queue, and calls the program's callback on this thread. */
void rmqr_tell(const rmqr_options *options, rmqr_event event);

/* Passes an event about no message in particular to context->notify. */
void rmqr_report(rmqr_context *context, rmqr_event_type type, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* True if the program wants to hear of this message, which the outbox has handed back. */
bool rmqr_has_news(const rmqr_message *message);
/* Tells it, on this thread. */
void rmqr_tell_of(const rmqr_message *message);

#endif
