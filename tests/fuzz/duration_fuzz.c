/* Durations and numbers from the command line: what is accepted means what it says. */
#include "cli/flags/values.h"
#include "rmqretry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A second reading, in floating point, of a text that is known to be well formed. */
static long double roughly_ms(const char *text) {
    long double total = 0;
    while (*text) {
        char *unit = NULL;
        long double number = strtold(text, &unit);
        bool milli = strncmp(unit, "ms", 2) == 0;
        total += number * (milli          ? 1
                           : *unit == 's' ? 1e3
                           : *unit == 'm' ? 6e4
                           : *unit == 'h' ? 36e5
                                          : 864e5);
        text = unit + strspn(unit, "dhms");
    }
    return total;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    int64_t duration_ms = 0;
    int64_t again_ms = 0;
    if (rmqr_parse_duration(text, &duration_ms, NULL) == RMQR_OK) {
        if (duration_ms < 0 || text[strspn(text, "0123456789.dhms")] ||
            fabsl(roughly_ms(text) - duration_ms) > 1e-15L * duration_ms)
            abort();
        if (rmqr_parse_duration(cli_format_duration(duration_ms).text, &again_ms, NULL) ||
            again_ms != duration_ms)
            abort();
    }
    int64_t unix_ms = -1;
    if ((rmqr_parse_time(text, &unix_ms, NULL) == RMQR_OK) != (unix_ms >= 0))
        abort();
    double number = 0;
    if (cli_parse_number(text, &number) && (isnan(number) || !strpbrk(text, "0123456789")))
        abort();
    free(text);
    return 0;
}
