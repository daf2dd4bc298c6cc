#include "cli/run/reason.h"

#include <stdio.h>
#include <string.h>

/* More lines than this after a traceback are the program's own, and not the error's message. */
enum { MAX_MESSAGE_LINES = 40, PYTHON_UNCAUGHT_CODE = 1 };

/* What follows `start`, or NULL if the line begins otherwise. */
static const char *after(const char *line, const char *start) {
    return strncmp(line, start, strlen(start)) == 0 ? line + strlen(start) : NULL;
}

static const char *unindented(const char *line) { return line + strspn(line, " \t"); }

static bool is_indented(const char *line) { return unindented(line) != line; }

/* Of Node or Java. */
static bool is_frame(const char *line) {
    return is_indented(line) && (after(unindented(line), "at ") || after(unindented(line), "... "));
}

static bool is_go_frame(const char *line) {
    return *line == '\t' && (strstr(line, ".go:") || strstr(line, ".s:"));
}

static bool ends_report(const char *line) {
    return is_frame(line) || is_go_frame(line) || after(line, "Node.js v") ||
           after(line, "exit status ") || after(unindented(line), "+-----") ||
           strcmp(line, "}") == 0;
}

static void name_error(run_reason *reason, const char *line) {
    snprintf(reason->error, sizeof reason->error, "%s", line);
    reason->at = RUN_IN_MESSAGE;
}

static void add_to_error(run_reason *reason, const char *separator, const char *line) {
    /* The dead letter keeps 1 KiB, and both parts should be in it. */
    size_t used = strnlen(reason->error, 500);
    while ((reason->error[used] & 0xc0) == 0x80)
        used++;
    snprintf(reason->error + used, sizeof reason->error - used, "%s%.1000s", separator, line);
}

/* The error is the first line that is not indented. A group of errors has a margin drawn. */
static void read_traceback(run_reason *reason, const char *line) {
    line = after(line, "  | ") ? after(line, "  | ") : line;
    if (is_indented(line))
        return;
    name_error(reason, line);
    reason->at = RUN_IN_PYTHON_MESSAGE;
    reason->message_lines = 0;
}

static void read_line(run_reason *reason, const char *line) {
    const char *thread = after(line, "Exception in thread \"");
    if (after(line, "Traceback (most recent") || after(line, "  + Exception Group Traceback")) {
        reason->at = RUN_IN_TRACEBACK;
    } else if (reason->at == RUN_IN_TRACEBACK) {
        read_traceback(reason, line);
    } else if (thread && strstr(thread, "\" ")) {
        name_error(reason, strstr(thread, "\" ") + 2);
    } else if (reason->at == RUN_AFTER_CARET || after(line, "panic: ") ||
               after(line, "fatal error: ")) {
        name_error(reason, line);
    } else if (reason->at == RUN_IN_PYTHON_MESSAGE) {
        if (++reason->message_lines > MAX_MESSAGE_LINES)
            reason->at = RUN_PLAIN;
    } else if (!line[strspn(line, " \t^")]) {
        /* Node underlines the source, and then prints what was thrown. */
        reason->at = RUN_AFTER_CARET;
    } else if (after(line, "Caused by: ") && *reason->error) {
        char *earlier_cause = strstr(reason->error, "; caused by ");
        if (earlier_cause)
            *earlier_cause = '\0';
        add_to_error(reason, "; caused by ", after(line, "Caused by: "));
        reason->at = RUN_IN_MESSAGE;
    } else if (ends_report(line)) {
        /* A trace that the program printed itself has only its message before it. */
        if (reason->at == RUN_PLAIN && is_frame(line) && !is_indented(reason->last))
            name_error(reason, reason->last);
        reason->at = RUN_PLAIN;
    } else if (reason->at == RUN_PLAIN && !is_indented(line) && line[strlen(line) - 1] != ')' &&
               !after(line, "goroutine ") && !after(line, "created by ")) {
        /* The program has gone on, so that error was not its end. */
        *reason->error = '\0';
    }
}

void run_reason_add(run_reason *reason, const char *line) {
    read_line(reason, line);
    snprintf(reason->last, sizeof reason->last, "%s", line);
}

const char *run_reason_finish(run_reason *reason, int exit_code) {
    if (*reason->error && ends_report(reason->last))
        return reason->error;
    if (reason->at != RUN_IN_PYTHON_MESSAGE || reason->message_lines == 0 ||
        exit_code != PYTHON_UNCAUGHT_CODE)
        return reason->last;
    /* The rest of a message of several lines, or the program's own last words: keep both. */
    add_to_error(reason, " ... ", unindented(reason->last));
    return reason->error;
}
