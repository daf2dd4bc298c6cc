/* Names and other short texts, returned by value so that nothing needs freeing. */
#ifndef SUPPORT_NAME_H
#define SUPPORT_NAME_H

typedef struct {
    char text[512];
} test_name;

/* "<prefix>-<suffix>", unlike that of any other call or process. Test programs share a broker, so
 * name every queue, exchange, user, vhost and policy this way. */
test_name unique_name(const char *prefix);

/* For example format_name("%s.dlq", queue.text). */
test_name format_name(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
