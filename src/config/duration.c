/* Durations as people type them. */
#include "base/error.h"
#include "config/table.h"

#include <string.h>

#define DURATION_DIGITS "0123456789."

static const struct {
    const char *name;
    int64_t ms;
} units[] = {{"d", RMQR_DAY_MS}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}};
enum { UNIT_COUNT = sizeof units / sizeof *units };

static const char *const malformed = "write a duration such as 250ms, 5s, 10m, 1h30m or 7d";
static const char *const too_long = "that is too long";
static const char *const too_fine = "the smallest step is 1ms";

/* In whole numbers, because 1.1 times 1000 is not 1100 in floating point. */
static const char *add_part(int64_t *total_ms, const char *number, size_t length, int64_t unit_ms) {
    int64_t scaled = 0;
    int64_t divisor = 1;
    bool in_fraction = false;
    for (size_t i = 0; i < length; i++) {
        if (number[i] == '.') {
            if (in_fraction || i == length - 1)
                return malformed;
            in_fraction = true;
        } else if (__builtin_mul_overflow(scaled, 10, &scaled) ||
                   __builtin_add_overflow(scaled, number[i] - '0', &scaled) ||
                   (in_fraction && __builtin_mul_overflow(divisor, 10, &divisor))) {
            return in_fraction ? "it has too many digits" : too_long;
        }
    }
    if (__builtin_mul_overflow(scaled, unit_ms, &scaled))
        return too_long;
    if (scaled % divisor != 0)
        return too_fine;
    return __builtin_add_overflow(*total_ms, scaled / divisor, total_ms) ? too_long : NULL;
}

const char *rmqr_read_duration(const char *text, int64_t *duration_ms) {
    *duration_ms = 0;
    if (strcmp(text, "0") == 0)
        return NULL;
    size_t unit = 0;
    do {
        size_t length = strspn(text, DURATION_DIGITS);
        const char *name = text + length;
        size_t name_length = strcspn(name, DURATION_DIGITS);
        if (length > 0 && name_length == 0)
            return "it needs a unit: ms, s, m, h or d";
        /* Units only get smaller, so that "5s5s" and "1s5m" are taken for the slips they are. */
        while (unit < UNIT_COUNT && (strlen(units[unit].name) != name_length ||
                                     strncmp(units[unit].name, name, name_length) != 0))
            unit++;
        if (length == 0 || unit == UNIT_COUNT)
            return malformed;
        const char *problem = add_part(duration_ms, text, length, units[unit++].ms);
        if (problem)
            return problem;
        text = name + name_length;
    } while (*text);
    return NULL;
}

rmqr_status rmqr_parse_duration(const char *text, int64_t *duration_ms, rmqr_error *error) {
    int64_t read_ms = 0;
    const char *problem = rmqr_read_duration(text, &read_ms);
    if (problem)
        return rmqr_error_set(error, RMQR_E_INVALID, "'%.100s': %s", text, problem);
    *duration_ms = read_ms;
    return RMQR_OK;
}
