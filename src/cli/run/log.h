/* The log of `run`: one line on stderr for each event. Any thread may write to it. */
#ifndef CLI_RUN_LOG_H
#define CLI_RUN_LOG_H

#include "cli/flags/command.h"

/* About the worker as a whole. */
#define run_log(args, name, ...) run_log_about(args, NULL, NULL, name, __VA_ARGS__)

/* `queue` and `message` may be NULL. */
void run_log_about(const cli_args *args, const char *queue, const rmqr_message *message,
                   const char *name, const char *format, ...) __attribute__((format(printf, 5, 6)));

void run_log_event(const cli_args *args, rmqr_event event);

#endif
