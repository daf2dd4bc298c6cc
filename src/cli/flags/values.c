#include "cli/flags/values.h"

#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

static const struct {
    const char *name;
    int64_t ms;
} units[] = {{"d", CLI_DAY_MS}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}};
enum { UNIT_COUNT = sizeof units / sizeof *units };

bool cli_parse_number(const char *text, double *number) {
    /* strtod alone would also take spaces, hexadecimal, "inf" and "nan". */
    if (!*text || text[strspn(text, DIGITS ".-+eE")])
        return false;
    char *end = NULL;
    *number = strtod(text, &end);
    return !*end;
}

cli_duration_text cli_format_duration(int64_t duration_ms) {
    cli_duration_text out = {"0s"};
    size_t used = 0;
    for (size_t unit = 0; unit < UNIT_COUNT; unit++) {
        if (duration_ms >= units[unit].ms)
            used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%" PRId64 "%s",
                                     duration_ms / units[unit].ms, units[unit].name);
        duration_ms %= units[unit].ms;
    }
    return out;
}

cli_address_text cli_format_address(int socket, bool of_peer) {
    struct sockaddr_storage storage;
    struct sockaddr *address = (struct sockaddr *)&storage;
    socklen_t length = sizeof storage;
    int failure =
        of_peer ? getpeername(socket, address, &length) : getsockname(socket, address, &length);
    cli_address_text out = {""};
    char host[64];
    char port[8];
    if (!failure && !getnameinfo(address, length, host, sizeof host, port, sizeof port,
                                 NI_NUMERICHOST | NI_NUMERICSERV))
        snprintf(out.text, sizeof out.text, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
    return out;
}
