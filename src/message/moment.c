#include "message/moment.h"

#include "base/numbers.h"

#include <string.h>
#include <time.h>

/* Each 0 stands for a digit. */
static const char shape[] = "0000-00-00T00:00:00.000Z";

/* The end of the year 9999. */
#define LAST_MS INT64_C(253402300799999)

/* Every failure takes this path, so it does without strftime and snprintf. */
static void write_digits(char *at, int count, int number) {
    for (int i = count - 1; i >= 0; i--, number /= 10)
        at[i] = (char)('0' + number % 10);
}

void rmqr_moment_write(char text[RMQR_MOMENT_SIZE], int64_t unix_ms) {
    unix_ms = rmqr_max(0, rmqr_min(unix_ms, LAST_MS));
    time_t seconds = (time_t)(unix_ms / 1000);
    struct tm utc = {0};
    gmtime_r(&seconds, &utc);
    memcpy(text, shape, sizeof shape);
    write_digits(text, 4, utc.tm_year + 1900);
    write_digits(text + 5, 2, utc.tm_mon + 1);
    write_digits(text + 8, 2, utc.tm_mday);
    write_digits(text + 11, 2, utc.tm_hour);
    write_digits(text + 14, 2, utc.tm_min);
    write_digits(text + 17, 2, utc.tm_sec);
    write_digits(text + 20, 3, (int)(unix_ms % 1000));
}

static int read_digits(const char *at, int count) {
    int number = 0;
    for (int i = 0; i < count; i++)
        number = number * 10 + (at[i] - '0');
    return number;
}

int64_t rmqr_moment_read(amqp_bytes_t text) {
    const char *at = text.bytes;
    if (text.len != strlen(shape))
        return 0;
    for (size_t i = 0; i < text.len; i++)
        if (shape[i] == '0' ? at[i] < '0' || at[i] > '9' : at[i] != shape[i])
            return 0;
    struct tm utc = {.tm_year = read_digits(at, 4) - 1900,
                     .tm_mon = read_digits(at + 5, 2) - 1,
                     .tm_mday = read_digits(at + 8, 2),
                     .tm_hour = read_digits(at + 11, 2),
                     .tm_min = read_digits(at + 14, 2),
                     .tm_sec = read_digits(at + 17, 2)};
    int64_t unix_ms = (int64_t)timegm(&utc) * 1000 + read_digits(at + 20, 3);
    return unix_ms > 0 && unix_ms <= LAST_MS ? unix_ms : 0;
}
