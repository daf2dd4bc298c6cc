/* Ids or classes that the user asked for, and which of them a scan has met. */
#ifndef CLI_DLQ_NAMES_H
#define CLI_DLQ_NAMES_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char *text;
    bool met;
} dlq_name;

/* Start it zeroed. */
typedef struct {
    dlq_name *list; /* with repeats */
    size_t count, capacity;
    bool sorted;
} dlq_names;

void dlq_names_add(dlq_names *names, const char *text);

/* Makes equal names neighbours. */
void dlq_names_sort(dlq_names *names);

/* Marks each name that is equal to `text`. It may reorder the list. */
void dlq_names_meet(dlq_names *names, const char *text);

/* Marks one more such name. False if none is left. */
bool dlq_names_meet_one(dlq_names *names, const char *text);

void dlq_names_release(dlq_names *names);

#endif
