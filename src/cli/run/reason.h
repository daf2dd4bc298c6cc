/*
 * The reason for a failure, from the program's stderr. It is the last line, unless that only ends
 * the report of an uncaught error in Node, Python, Java or Go. Then it is the line that names it.
 */
#ifndef CLI_RUN_REASON_H
#define CLI_RUN_REASON_H

#include <stdbool.h>

enum { RUN_REASON_SIZE = 2048 };

/* Starts as all zeros. */
typedef struct {
    char last[RUN_REASON_SIZE];
    char error[RUN_REASON_SIZE]; /* the line that names the latest error */
    enum { RUN_PLAIN, RUN_AFTER_CARET, RUN_IN_TRACEBACK, RUN_IN_MESSAGE, RUN_IN_PYTHON_MESSAGE } at;
    int message_lines; /* since Python named its error */
} run_reason;

/* The line is not empty, and has no space at its end. */
void run_reason_add(run_reason *reason, const char *line);

/* Once, at the end. "" if there was no line. */
const char *run_reason_finish(run_reason *reason, int exit_code);

#endif
