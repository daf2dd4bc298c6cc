#include "support/name.h"

#include "support/fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>

test_name unique_name(const char *prefix) {
    unsigned long long suffix;
    if (getrandom(&suffix, sizeof suffix, 0) != sizeof suffix)
        fail_test("getrandom failed");
    return format_name("%s-%012llx", prefix, suffix >> 16);
}

test_name format_name(const char *format, ...) {
    test_name name;
    va_list args;
    va_start(args, format);
    int length = vsnprintf(name.text, sizeof name.text, format, args);
    va_end(args);
    if (length < 0 || (size_t)length >= sizeof name.text)
        fail_test("name too long: %s", name.text);
    return name;
}
