/* Turning the start of an id into the id. It takes a read of its own, to know that it is unique. */
#include "cli/dlq/scan.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

enum { SHORTEST_PREFIX = 4, OUR_ID_LENGTH = 16 };

typedef struct {
    const char *prefix;
    bool exact;
    char *first, *second; /* different ids that start with it */
} candidates;

typedef struct {
    candidates *list;
    size_t count;
    bool random_only;
} search;

static bool is_hex(const char *text) { return !text[strspn(text, "0123456789abcdefABCDEF-")]; }

/*
 * A site may number its ids. If "order-12" is gone, a script that purges it again must not get
 * "order-123". So a command that removes letters takes only the start of a random id.
 */
static bool may_be_prefix(const char *text, bool random_only) {
    size_t length = strlen(text);
    return length >= SHORTEST_PREFIX && (is_hex(text) ? length != OUR_ID_LENGTH : !random_only);
}

static bool consider(const rmqr_letter *letter, void *context) {
    search *all = context;
    bool random = is_hex(letter->id) && strlen(letter->id) >= OUR_ID_LENGTH;
    for (candidates *of = all->list; of < all->list + all->count; of++) {
        of->exact |= strcmp(letter->id, of->prefix) == 0;
        if (!may_be_prefix(of->prefix, all->random_only) || (all->random_only && !random) ||
            strncmp(letter->id, of->prefix, strlen(of->prefix)) != 0)
            continue;
        if (!of->first)
            of->first = cli_must(strdup(letter->id));
        else if (!of->second && strcmp(of->first, letter->id) != 0)
            of->second = cli_must(strdup(letter->id));
    }
    return true;
}

int dlq_complete_ids(dlq_scan *scan) {
    dlq_names *ids = &scan->ids;
    bool needed = false;
    for (size_t i = 0; i < ids->count; i++)
        needed |= may_be_prefix(ids->list[i].text, scan->removes);
    /* With --force, the user has agreed to one read. */
    if (!needed || cli_has(scan->args, "force"))
        return CLI_OK;
    search all = {cli_must(calloc(ids->count, sizeof *all.list)), ids->count, scan->removes};
    for (size_t i = 0; i < ids->count; i++)
        all.list[i].prefix = ids->list[i].text;
    int exit_code = dlq_scan_look(&(dlq_scan){.args = scan->args,
                                              .retry_queues = scan->retry_queues,
                                              .on_letter = consider,
                                              .context = &all,
                                              .unfiltered = true});
    for (size_t i = 0; i < ids->count; i++) {
        candidates *of = &all.list[i];
        if (exit_code == CLI_OK && !of->exact && of->second)
            exit_code = cli_fail("several ids start with '%s', such as '%s' and '%s': give more of "
                                 "the one that you mean",
                                 of->prefix, of->first, of->second);
        if (!of->exact && of->first) {
            free(ids->list[i].text);
            ids->list[i].text = of->first;
        } else {
            free(of->first);
        }
        free(of->second);
    }
    free(all.list);
    return exit_code;
}
