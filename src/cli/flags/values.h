/* Numbers, durations and addresses as people type them. */
#ifndef CLI_VALUES_H
#define CLI_VALUES_H

#include <stdbool.h>
#include <stdint.h>

#define CLI_DAY_MS INT64_C(86400000)
#define CLI_YEAR_MS (365 * CLI_DAY_MS)

/* Decimal, with nothing around it. One that is too large to hold reads as infinite. */
bool cli_parse_number(const char *text, double *number);

typedef struct {
    char text[48];
} cli_duration_text;

/* Exact, such as "1m30s". The duration is not negative. */
cli_duration_text cli_format_duration(int64_t duration_ms);

typedef struct {
    char text[80];
} cli_address_text;

/* Of a socket's own end or its peer's, as HOST:PORT or [HOST]:PORT. "" if it has none. */
cli_address_text cli_format_address(int socket, bool of_peer);

#endif
