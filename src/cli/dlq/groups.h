/* Counts dead letters by queue, class and reason, or by a value, in bounded memory. */
#ifndef CLI_DLQ_GROUPS_H
#define CLI_DLQ_GROUPS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

enum { DLQ_MAX_GROUPS = 4096 };

typedef struct {
    uint64_t count;
    int64_t oldest_ms, newest_ms; /* 0 if no letter has a time */
} dlq_tally;

typedef struct {
    const char *queue;
    const char *failure_class;
    const char *pattern; /* the reason, with '#' for each number and id */
    const char *example; /* the first letter's reason */
    bool varied;         /* some letter's reason differs from the example */
    dlq_tally tally;
} dlq_group;

/*
 * Start with all zeroes. When it is full, the smaller half of the groups moves to `other`, so a
 * common reason stands out even behind a million rare ones.
 */
typedef struct {
    dlq_group *list[DLQ_MAX_GROUPS];
    size_t count;
    dlq_tally other;
    void *index;
    dlq_group *last; /* that was added to */
} dlq_groups;

/* The group of a value has the exact text as its pattern, and nothing else. */
void dlq_groups_add(dlq_groups *groups, const char *queue, const char *failure_class,
                    const char *reason, int64_t failed_at_ms);
void dlq_groups_add_value(dlq_groups *groups, const char *value, dlq_tally tally);

/* Sorts the largest first, and moves those past `most` to `other`. With 0 it frees them all. */
void dlq_groups_keep(dlq_groups *groups, size_t most);

/* For a few keys, a JSON object of counts will do. */
void dlq_count_up(json_t *counts, const char *key, uint64_t more);

#endif
