/* Turning the start of an id into the id. It takes a read of its own, to know that it is unique. */
#include "cli/dlq/scan.h"
#include "cli/output/output.h"

#include <string.h>

enum { SHORTEST_PREFIX = 4 };

typedef struct {
    const dlq_scan *scan;
    dlq_names found; /* the ids that start with one that was given */
} search;

static bool is_hex(const char *text) { return !text[strspn(text, "0123456789abcdefABCDEF-")]; }

/*
 * A site may number its ids. If "order-12" is gone, a script that purges it again must not get
 * "order-123". So a command that removes letters takes only the start of a random id.
 */
static bool may_be_prefix(const char *text, bool random_only) {
    size_t length = strlen(text);
    return length >= SHORTEST_PREFIX && (is_hex(text) ? length != DLQ_ID_LENGTH : !random_only);
}

static bool starts_with(const char *id, const char *prefix) {
    return strncmp(id, prefix, strlen(prefix)) == 0;
}

static bool note_id(const rmqr_letter *letter, void *context) {
    search *all = context;
    for (size_t i = 0; i < all->scan->ids.count; i++)
        if (starts_with(letter->id, all->scan->ids.list[i]->text))
            dlq_names_add(&all->found, letter->id);
    return true;
}

/* Returns the whole id, or `given` if it starts none, or NULL after a message. */
static const char *complete(const char *given, const dlq_names *found, bool random_only) {
    const char *whole = NULL;
    /* They are sorted, so an id that is equal to the given one comes first. */
    for (size_t i = 0; i < found->count && may_be_prefix(given, random_only); i++) {
        const char *id = found->list[i]->text;
        if (strcmp(id, given) == 0)
            return given;
        bool is_random = is_hex(id) && strlen(id) >= DLQ_ID_LENGTH;
        if (!starts_with(id, given) || (random_only && !is_random))
            continue;
        if (whole && strcmp(whole, id) != 0) {
            cli_message("several ids start with '%s', such as '%s' and '%s': give more of the one "
                        "that you mean",
                        given, whole, id);
            return NULL;
        }
        whole = id;
    }
    return whole ? whole : given;
}

int dlq_complete_ids(dlq_scan *scan) {
    bool needed = false;
    for (size_t i = 0; i < scan->ids.count; i++)
        needed = needed || may_be_prefix(scan->ids.list[i]->text, scan->removes);
    /* With --force, the user has agreed to one read. */
    if (!needed || cli_has(scan->args, "force"))
        return CLI_OK;
    search all = {.scan = scan};
    int exit_code = dlq_scan_look(&(dlq_scan){.args = scan->args,
                                              .retry_queues = scan->retry_queues,
                                              .unfiltered = true,
                                              .on_letter = note_id,
                                              .context = &all});
    dlq_names_rewind(&all.found);
    dlq_names given = scan->ids;
    scan->ids = (dlq_names){0};
    for (size_t i = 0; exit_code == CLI_OK && i < given.count; i++) {
        const char *id = complete(given.list[i]->text, &all.found, scan->removes);
        if (id)
            dlq_names_add(&scan->ids, id);
        else
            exit_code = CLI_FAILED;
    }
    dlq_names_release(&given);
    dlq_names_release(&all.found);
    return exit_code;
}
