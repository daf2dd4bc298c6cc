#include "cli/dlq/names.h"

#include "cli/flags/command.h"
#include "cli/output/output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

void dlq_names_add(dlq_names *names, const char *text) {
    if (names->count == names->capacity) {
        names->capacity = names->capacity ? 2 * names->capacity : 8;
        names->list = cli_must(reallocarray(names->list, names->capacity, sizeof *names->list));
    }
    names->list[names->count++] = (dlq_name){cli_must(strdup(text)), false};
    names->sorted = false;
}

/* False if it is not text. */
static bool add_line(dlq_names *names, char *line, size_t length) {
    if (strlen(line) != length)
        return false;
    while (length > 0 && (line[length - 1] == '\n' || line[length - 1] == '\r'))
        line[--length] = '\0';
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    if (*line)
        dlq_names_add(names, line);
    return true;
}

int dlq_names_read(dlq_names *names, const char *path) {
    FILE *file = fopen(path, "re");
    if (!file)
        return cli_fail("cannot read '%s': %s", path, strerror(errno));
    char *line = NULL;
    size_t size = 0;
    bool is_text = true;
    for (ssize_t length; is_text && (length = getline(&line, &size, file)) >= 0;)
        is_text = add_line(names, line, (size_t)length);
    int exit_code = CLI_OK;
    if (!is_text || !feof(file))
        exit_code = cli_fail("cannot read '%s': %s", path,
                             is_text ? strerror(errno) : "it is not UTF-8 (UTF-16, perhaps)");
    free(line);
    fclose(file);
    return exit_code;
}

static int by_text(const void *a, const void *b) {
    return strcmp(((const dlq_name *)a)->text, ((const dlq_name *)b)->text);
}

void dlq_names_meet(dlq_names *names, const char *text) {
    if (!names->sorted && names->count > 0)
        qsort(names->list, names->count, sizeof *names->list, by_text);
    names->sorted = true;
    size_t at = 0;
    for (size_t high = names->count; at < high;) {
        size_t middle = at + (high - at) / 2;
        if (strcmp(names->list[middle].text, text) < 0)
            at = middle + 1;
        else
            high = middle;
    }
    for (; at < names->count && !names->list[at].met && !strcmp(names->list[at].text, text); at++)
        names->list[at].met = true;
}

void dlq_names_release(dlq_names *names) {
    for (size_t i = 0; i < names->count; i++)
        free(names->list[i].text);
    free(names->list);
    *names = (dlq_names){0};
}
