#include "cli/dlq/groups.h"

#include <ctype.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* Not strspn, which builds a table at each call, and was a fifth of a summary's work. */
static size_t span(const char *text, int (*belongs)(int)) {
    size_t length = 0;
    while (belongs((unsigned char)text[length]))
        length++;
    return length;
}

static int is_in_host(int c) { return isalnum(c) || c == '.' || c == '-'; }
static int is_in_user(int c) { return is_in_host(c) || c == '_' || c == '+'; }

static size_t uuid_length(const char *text) {
    static const size_t parts[] = {8, 4, 4, 4, 12};
    size_t length = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        if (i > 0 && text[length++] != '-')
            return 0;
        if (span(text + length, isxdigit) != parts[i])
            return 0;
        length += parts[i];
    }
    return length;
}

static size_t email_length(const char *text) {
    size_t user = 0;
    while (user < 64 && is_in_user((unsigned char)text[user]))
        user++;
    size_t host = user > 0 && text[user] == '@' ? span(text + user + 1, is_in_host) : 0;
    return host ? user + 1 + host : 0;
}

/* One random id in ten has no digit. It has far more capitals than a name in CamelCase. */
static bool looks_random(const char *word, size_t length) {
    size_t capitals = 0;
    size_t humps = 0;
    for (size_t i = 0; i < length; i++) {
        if (isupper((unsigned char)word[i])) {
            capitals++;
            humps += i > 0 && !isupper((unsigned char)word[i - 1]);
        }
    }
    return length >= 12 && capitals * 3 >= length && humps >= 2;
}

/* The length of the number or id that `text` starts with, or 0. */
static size_t id_length(const char *text) {
    size_t length = uuid_length(text);
    if (length || (length = email_length(text)))
        return length;
    length = span(text, isalnum);
    bool has_digit = span(text, isalpha) < length;
    bool is_hash = length >= 8 && span(text, isxdigit) == length;
    return has_digit || is_hash || looks_random(text, length) ? length : 0;
}

void dlq_reason_pattern(const char *reason, char *pattern) {
    const char *at = reason;
    while (*at) {
        bool is_sign = *at == '-' && (at == reason || !isalnum((unsigned char)at[-1]));
        size_t length = id_length(at + is_sign);
        if (length) {
            /* 19.99, 1,000, 10.0.0.1:80, a date or a list of ids is one value. */
            for (at += is_sign; length; length = id_length(at + strspn(at, " .,:/+-")))
                at += strspn(at, " .,:/+-") + length;
            *pattern++ = '#';
        } else {
            length = span(at, isalnum);
            length += length == 0;
            pattern = mempcpy(pattern, at, length);
            at += length;
        }
    }
    *pattern = '\0';
}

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
    dlq_reason_pattern(reason, end);
    group->pattern = end;
    return group;
}

bool dlq_groups_add(dlq_groups *groups, const char *queue, const char *failure_class,
                    const char *reason, int64_t failed_at_ms) {
    dlq_group *fresh = group_new(queue, failure_class, reason);
    dlq_group **found = fresh ? tsearch(fresh, &groups->index, compare_keys) : NULL;
    if (!found) {
        free(fresh);
        return false;
    }
    dlq_group *group = *found;
    merge(&group->tally, (dlq_tally){1, failed_at_ms, failed_at_ms});
    if (group != fresh) {
        group->varied |= strcmp(group->example, reason) != 0;
        free(fresh);
        return true;
    }
    if (groups->count == DLQ_MAX_GROUPS)
        dlq_groups_keep(groups, DLQ_MAX_GROUPS / 2);
    groups->list[groups->count++] = group;
    return true;
}
