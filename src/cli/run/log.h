/* The log of `run`: one line on stderr for each event. Any thread may write to it. */
#ifndef CLI_RUN_LOG_H
#define CLI_RUN_LOG_H

#include "cli/flags/command.h"

/* `message` may be NULL. */
void run_log(const cli_args *args, const char *name, const rmqr_message *message,
             const char *format, ...) __attribute__((format(printf, 4, 5)));

/* An rmqr_event_callback, whose context is the cli_args. */
void run_log_event(const rmqr_event *event, void *args);

/* The property if `flag` is set for it, else empty. */
#define RUN_PROPERTY(message, flag, field)                                                         \
    (rmqr_message_properties(message)->_flags & (flag) ? rmqr_message_properties(message)->field   \
                                                       : amqp_empty_bytes)

#endif
