/* Ids or other names, and which of them a scan has met. */
#ifndef CLI_DLQ_NAMES_H
#define CLI_DLQ_NAMES_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    bool met;
    char text[];
} dlq_name;

/* Start it zeroed. */
typedef struct {
    dlq_name **list; /* with repeats */
    size_t count, capacity;
} dlq_names;

void dlq_names_add(dlq_names *names, const char *text);

/* Before each scan that meets them: sorts the names, and marks none as met. */
void dlq_names_rewind(dlq_names *names);

/* Of several equal names, the first is the first to be met. */
bool dlq_names_is_first(const dlq_names *names, size_t index);

/* Marks one more name that is equal to `text`. False if none is left. */
bool dlq_names_meet(dlq_names *names, const char *text);

void dlq_names_release(dlq_names *names);

#endif
