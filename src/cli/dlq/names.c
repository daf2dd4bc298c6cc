#include "cli/dlq/names.h"

#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

void dlq_names_add(dlq_names *names, const char *text) {
    if (names->count == names->capacity) {
        names->capacity = names->capacity ? 2 * names->capacity : 8;
        names->list = cli_must(reallocarray(names->list, names->capacity, sizeof(dlq_name *)));
    }
    dlq_name *name = cli_must(calloc(1, sizeof *name + strlen(text) + 1));
    stpcpy(name->text, text);
    names->list[names->count++] = name;
}

static int by_text(const void *a, const void *b) {
    return strcmp((*(dlq_name *const *)a)->text, (*(dlq_name *const *)b)->text);
}

void dlq_names_rewind(dlq_names *names) {
    for (size_t i = 0; i < names->count; i++)
        names->list[i]->met = false;
    if (names->count > 0)
        qsort(names->list, names->count, sizeof(dlq_name *), by_text);
}

bool dlq_names_is_first(const dlq_names *names, size_t index) {
    return index == 0 || by_text(&names->list[index - 1], &names->list[index]) != 0;
}

bool dlq_names_meet(dlq_names *names, const char *text) {
    size_t at = 0;
    for (size_t high = names->count; at < high;) {
        size_t middle = at + (high - at) / 2;
        int order = strcmp(names->list[middle]->text, text);
        if (order < 0 || (order == 0 && names->list[middle]->met))
            at = middle + 1;
        else
            high = middle;
    }
    if (at == names->count || strcmp(names->list[at]->text, text) != 0)
        return false;
    names->list[at]->met = true;
    return true;
}

void dlq_names_release(dlq_names *names) {
    for (size_t i = 0; i < names->count; i++)
        free(names->list[i]);
    free(names->list);
}
