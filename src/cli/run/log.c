#include "cli/run/log.h"

#include "cli/output/output.h"

#include <stdlib.h>

void run_log_event(const cli_args *args, rmqr_event event) {
    bool several = args->operands[1];
    bool json = cli_has(args, "json");
    /* With one queue, a line of text need not say which. */
    if (!several)
        event.queue = json ? args->operands[0] : NULL;
    (json ? rmqr_log_json : rmqr_log_text)(&event, stderr);
}

void run_log_about(const cli_args *args, const char *queue, const rmqr_message *message,
                   const char *name, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = cli_vformat(format, arguments);
    va_end(arguments);
    run_log_event(args,
                  (rmqr_event){.name = name, .queue = queue, .message = message, .text = text});
    free(text);
}
