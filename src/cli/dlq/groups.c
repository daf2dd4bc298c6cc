#include "cli/dlq/groups.h"

#include "rmqretry.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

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

static dlq_group *group_new(const char *queue, const char *failure_class, const char *reason) {
    size_t text_size = strlen(queue) + strlen(failure_class) + 2 * strlen(reason) + 4;
    dlq_group *group = calloc(1, sizeof *group + text_size);
    if (!group)
        return NULL;
    char *end = (char *)(group + 1);
    group->queue = append(&end, queue);
    group->failure_class = append(&end, failure_class);
    group->example = append(&end, reason);
    rmqr_reason_pattern(reason, end, strlen(reason) + 1);
    group->pattern = end;
    return group;
}

/* Takes `fresh`, which may be NULL. */
static bool add(dlq_groups *groups, dlq_group *fresh, int64_t failed_at_ms) {
    dlq_group **found = fresh ? tsearch(fresh, &groups->index, compare_keys) : NULL;
    if (!found) {
        free(fresh);
        return false;
    }
    dlq_group *group = *found;
    merge(&group->tally, (dlq_tally){1, failed_at_ms, failed_at_ms});
    if (group != fresh) {
        group->varied |= strcmp(group->example, fresh->example) != 0;
        free(fresh);
        return true;
    }
    if (groups->count == DLQ_MAX_GROUPS)
        dlq_groups_keep(groups, DLQ_MAX_GROUPS / 2);
    groups->list[groups->count++] = group;
    return true;
}

bool dlq_groups_add(dlq_groups *groups, const char *queue, const char *failure_class,
                    const char *reason, int64_t failed_at_ms) {
    return add(groups, group_new(queue, failure_class, reason), failed_at_ms);
}

bool dlq_groups_add_value(dlq_groups *groups, const char *value, int64_t failed_at_ms) {
    dlq_group *fresh = group_new("", "", value);
    if (fresh)
        fresh->pattern = fresh->example;
    return add(groups, fresh, failed_at_ms);
}
