/* Printing. Whatever came from a message, a broker or an argument goes through here. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "rmqretry.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

/* Once, first. */
void cli_output_init(void);

/*
 * Returns `pointer`, or exits if it is NULL: the broker then gives back what we held. jansson
 * allocates through this too, so its calls fail only on bad input.
 */
void *cli_must(void *pointer);

/* Formats into new memory, which you free. */
char *cli_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
char *cli_vformat(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));

bool cli_ends_with(const char *text, const char *ending);

static inline const char *cli_plural(uint64_t count) { return count == 1 ? "" : "s"; }

int64_t cli_clock_ms(clockid_t clock);
static inline int64_t cli_now_ms(void) { return cli_clock_ms(CLOCK_MONOTONIC); }

/* Rewrites one line on a terminal's stderr, unless it has just done so. A message clears it. */
void cli_progress(const char *format, ...) __attribute__((format(printf, 1, 2)));
void cli_progress_clear(void);

/* Prints "rmqretry: TEXT" to stderr as one safe line, with any URL's password hidden. */
void cli_message(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, and returns CLI_FAILED. */
int cli_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * False once a write to stdout has failed. A long listing checks it after each item and stops.
 * main reports the failure and sets the exit code. SIGPIPE is ignored.
 */
bool cli_stdout_ok(void);

/* It stops at the first failure, which ferror tells of. */
void cli_copy_stream(FILE *from, FILE *to);

/* Flushes stdout, and returns `exit_code` unless that is CLI_OK and output was lost. */
int cli_stdout_finish(int exit_code);

/* Writes any bytes as one line that cannot drive a terminal: \n, \x1b and so on for the unsafe. */
void cli_print_safe(FILE *stream, amqp_bytes_t bytes);

/* The same, but line feeds and tabs are kept. */
void cli_print_safe_lines(FILE *stream, amqp_bytes_t bytes);

/* What cli_print_safe writes, cut with "..." to `max_columns` unless that is 0. You free it. */
char *cli_safe_text(amqp_bytes_t bytes, size_t max_columns);

/* One word for a shell, quoted if need be, and safe to print as it is. You free it. */
char *cli_shell_word(const char *text);

/* The terminal columns that a safe text takes. */
size_t cli_columns(const char *safe_text);

/* Never NULL: bytes that are not UTF-8 become U+FFFD. (json_stringn is exact, or NULL.) */
json_t *cli_json_string(amqp_bytes_t bytes);

/* The same for a C string; NULL becomes null. */
json_t *cli_json_text(const char *text);

/* Writes one line that is safe on a terminal too, in one piece, and releases `value`. */
void cli_print_json(FILE *stream, json_t *value);

#endif
