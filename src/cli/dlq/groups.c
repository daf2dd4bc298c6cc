#include "cli/dlq/groups.h"

#include "cli/output/output.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_REASON = 1024 };

static int compare_keys(const void *left, const void *right) {
    const dlq_group *a = left;
    const dlq_group *b = right;
    int order = strcmp(a->queue, b->queue);
    order = order ? order : strcmp(a->failure_class, b->failure_class);
    return order ? order : strcmp(a->pattern, b->pattern);
}

static int compare_counts(const void *left, const void *right) {
    const dlq_group *a = *(dlq_group *const *)left;
    const dlq_group *b = *(dlq_group *const *)right;
    if (a->tally.count != b->tally.count)
        return a->tally.count > b->tally.count ? -1 : 1;
    return compare_keys(a, b);
}

static void merge(dlq_tally *into, dlq_tally from) {
    into->count += from.count;
    if (from.oldest_ms && (!into->oldest_ms || from.oldest_ms < into->oldest_ms))
        into->oldest_ms = from.oldest_ms;
    if (from.newest_ms && (!into->newest_ms || from.newest_ms > into->newest_ms))
        into->newest_ms = from.newest_ms;
}

void dlq_groups_keep(dlq_groups *groups, size_t most) {
    qsort((void *)groups->list, groups->count, sizeof(dlq_group *), compare_counts);
    groups->last = NULL;
    while (groups->count > most) {
        dlq_group *group = groups->list[--groups->count];
        merge(&groups->other, group->tally);
        tdelete(group, &groups->index, compare_keys);
        free(group);
    }
}

static const char *append(char **end, const char *text) {
    const char *start = *end;
    *end = stpcpy(*end, text) + 1;
    return start;
}

static dlq_group *group_like(dlq_groups *groups, const dlq_group *key) {
    dlq_group **found = tfind(key, &groups->index, compare_keys);
    if (found)
        return *found;
    if (groups->count == DLQ_MAX_GROUPS)
        dlq_groups_keep(groups, DLQ_MAX_GROUPS / 2);
    size_t text_size = strlen(key->queue) + strlen(key->failure_class) + strlen(key->pattern) +
                       strlen(key->example) + 4;
    dlq_group *group = cli_must(calloc(1, sizeof *group + text_size));
    char *end = (char *)(group + 1);
    group->queue = append(&end, key->queue);
    group->failure_class = append(&end, key->failure_class);
    group->pattern = append(&end, key->pattern);
    group->example = append(&end, key->example);
    cli_must(tsearch(group, &groups->index, compare_keys));
    groups->list[groups->count++] = group;
    return group;
}

void dlq_groups_add(dlq_groups *groups, const char *queue, const char *failure_class,
                    const char *reason, int64_t failed_at_ms) {
    /* Finding the pattern is most of the work, and an outage gives many letters one reason. */
    dlq_group *group = groups->last;
    if (!group || strcmp(group->example, reason) != 0 || strcmp(group->queue, queue) != 0 ||
        strcmp(group->failure_class, failure_class) != 0) {
        char pattern[LONGEST_REASON + 1];
        rmqr_reason_pattern(reason, pattern, sizeof pattern);
        group = group_like(groups, &(dlq_group){queue, failure_class, pattern, .example = reason});
        group->varied = group->varied || strcmp(group->example, reason) != 0;
        groups->last = group;
    }
    merge(&group->tally, (dlq_tally){1, failed_at_ms, failed_at_ms});
}

void dlq_groups_add_value(dlq_groups *groups, const char *value, dlq_tally tally) {
    merge(&group_like(groups, &(dlq_group){"", "", value, .example = value})->tally, tally);
}

void dlq_count_up(json_t *counts, const char *key, uint64_t more) {
    json_int_t count = json_integer_value(json_object_get(counts, key)) + (json_int_t)more;
    json_object_set_new_nocheck(counts, key, json_integer(count));
}
