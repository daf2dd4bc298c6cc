/* Times as headers and people write them. */
#include "base/error.h"

#include <ctype.h>
#include <string.h>
#include <time.h>

/* By hand, because musl's strptime has no "%z". NULL unless it is "Z", "+01", "+0100" or "+01:00".
 */
static const char *read_zone(const char *text, int64_t *offset_s) {
    text += *text == ' ';
    if (*text == 'Z' || *text == 'z')
        return text + 1;
    if (*text != '+' && *text != '-')
        return NULL;
    struct tm zone = {0};
    const char *rest = strptime(text + 1, "%H", &zone);
    if (rest && *rest)
        rest = strptime(rest + (*rest == ':'), "%M", &zone);
    *offset_s = (int64_t)(*text == '-' ? -60 : 60) * (zone.tm_hour * 60 + zone.tm_min);
    return rest;
}

/* NServiceBus puts a colon before the fraction. */
static const char *read_time_of_day(const char *text, struct tm *parts, int *ms) {
    const char *rest = strptime(text, "%H:%M", parts);
    if (!rest || *rest != ':')
        return rest;
    rest = strptime(rest + 1, "%S", parts);
    if (rest && (*rest == '.' || *rest == ':'))
        for (int weight = 100; isdigit((unsigned char)*++rest); weight /= 10)
            *ms += weight * (*rest - '0');
    return rest;
}

static bool read_moment(const char *text, int64_t *unix_ms) {
    struct tm parts = {0};
    int ms = 0;
    int64_t offset_s = 0;
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    if (rest && *rest) {
        rest = strchr("Tt ", *rest) ? read_time_of_day(rest + 1, &parts, &ms) : NULL;
        rest = rest ? read_zone(rest, &offset_s) : NULL;
    }
    if (!rest || *rest)
        return false;
    int month = parts.tm_mon;
    int64_t seconds = timegm(&parts) - offset_s;
    /* timegm takes February 30 for a day in March. */
    if (seconds < 0 || parts.tm_mon != month)
        return false;
    *unix_ms = seconds * 1000 + ms;
    return true;
}

rmqr_status rmqr_parse_time(const char *text, int64_t *unix_ms, rmqr_error *error) {
    if (read_moment(text, unix_ms))
        return RMQR_OK;
    return rmqr_error_set(error, RMQR_E_INVALID,
                          "'%.100s': write a time with its zone, such as 2026-01-02T03:04:05Z or "
                          "'2026-01-02 03:04+01:00'",
                          text);
}
