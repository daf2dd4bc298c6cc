#include "cli/api/family.h"

#include "cli/api/dead_letters.h"

#include <stdlib.h>
#include <string.h>

/* The library's queues that hold no messages of anyone's. */
#define SCRATCH_PATTERN "\\.(scan|scan\\.by|sentinel|death-[0-9])$|\\.probe"

const char *const cli_role_names[] = {"main", "dlq", "retry", "suspect"};

cli_role cli_role_of(const rmqr_queue *queue) {
    cli_role role = CLI_MAIN;
    while (role < CLI_SUSPECT && strcmp(cli_role_names[role], queue->role) != 0)
        role++;
    return role;
}

void cli_family_add(cli_family *family, cli_member member) {
    family->members = cli_must(reallocarray(family->members, family->count + 1, sizeof member));
    family->members[family->count++] = member;
}

static void add(cli_family *family, const cli_vhost *vhost, const char *name, cli_role role) {
    const json_t *queue = json_object_get(vhost->queues, name);
    cli_figures figures = cli_figures_of(queue);
    bool scanning = role == CLI_DLQ && (figures.consumers > 0 || figures.unacked > 0 ||
                                        figures.held > 0 || cli_vhost_queue(vhost, name, ".scan"));
    cli_family_add(family, (cli_member){name, role, queue, figures, scanning});
}

/* A delay queue's messages come to rest too, but in a queue that somebody works on. */
static bool is_worked_on(const cli_vhost *vhost, const char *name, const json_t *source) {
    const json_t *queue = json_object_get(vhost->queues, name);
    if (cli_ends_with(name, ".dlq"))
        return false;
    return cli_vhost_queue(vhost, name, ".dlq") ||
           json_object_get(cli_arguments_of(queue), "x-dead-letter-exchange") ||
           (cli_ttl_ms_of(source) >= 0 && cli_count_at(queue, "consumers") > 0);
}

/* The queue's own DLQ, and those in which the broker keeps its dead. */
static void add_dlqs(cli_family *family, cli_vhost *vhost, const char *name) {
    const char *own = cli_keep_format("%s.dlq", name);
    const json_t *queue = json_object_get(vhost->queues, name);
    json_t *others = cli_keep(json_object());
    cli_fates fates = cli_fates_of(vhost, queue, true);
    /* What a fanout exchange puts beside the queue's own DLQ are only duplicates. */
    for (size_t i = 0; i < fates.count; i++)
        if (!json_object_get(fates.each[i].kept_in, own))
            json_object_update(others, fates.each[i].kept_in);
    free(fates.each);
    if (json_object_get(vhost->queues, own))
        add(family, vhost, own, CLI_DLQ);
    const char *other = NULL;
    json_t *unused = NULL;
    json_object_foreach(others, other, unused) {
        if (!is_worked_on(vhost, other, queue))
            add(family, vhost, other, CLI_DLQ);
    }
    if (family->count == CLI_DLQ)
        add(family, vhost, own, CLI_DLQ);
}

cli_family cli_family_of(cli_vhost *vhost, const char *queue, const char *dlq,
                         const char *suspect_queue) {
    cli_family family = {0};
    add(&family, vhost, queue, CLI_MAIN);
    if (dlq)
        add(&family, vhost, dlq, CLI_DLQ);
    else
        add_dlqs(&family, vhost, queue);
    const json_t *retry_queues = json_object_get(vhost->retry_queues, queue);
    for (size_t i = 0; i < json_array_size(retry_queues); i++)
        add(&family, vhost, cli_string_at(json_array_get(retry_queues, i), "name"), CLI_RETRY);
    if (suspect_queue)
        add(&family, vhost, suspect_queue, CLI_SUSPECT);
    else if (cli_vhost_queue(vhost, queue, ".suspect"))
        add(&family, vhost, cli_keep_format("%s.suspect", queue), CLI_SUSPECT);
    return family;
}

/* The names of the candidates for a main queue, as the keys of an object. */
static json_t *name_main_queues(const cli_vhost *vhost) {
    json_t *names = cli_keep(json_copy(vhost->retry_queues));
    const char *name = NULL;
    json_t *queue = NULL;
    json_object_foreach(vhost->queues, name, queue) {
        if (cli_count_at(queue, "messages") > 0 || !cli_pattern_matches(SCRATCH_PATTERN, name))
            json_object_set_new(names, name, json_null());
        if (cli_ends_with(name, ".dlq") && strlen(name) > 4)
            json_object_set_new(names, cli_keep_format("%.*s", (int)strlen(name) - 4, name),
                                json_null());
    }
    return names;
}

cli_family *cli_families_of(cli_vhost *vhost, size_t *count) {
    json_t *names = name_main_queues(vhost);
    json_t *serving = cli_keep(json_object());
    cli_family *all = cli_must(calloc(json_object_size(names) + 1, sizeof *all));
    size_t candidates = 0;
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach(names, name, unused) {
        cli_family *family = &all[candidates++];
        *family = cli_family_of(vhost, name, NULL, NULL);
        for (size_t i = CLI_DLQ; i < family->count; i++)
            json_object_set_new(serving, family->members[i].name, json_null());
    }
    *count = 0;
    for (size_t i = 0; i < candidates; i++) {
        /* A DLQ may have a worker, and so queues, of its own. */
        const char *candidate = all[i].members->name;
        bool served = all[i].members[all[i].count - 1].role != CLI_DLQ ||
                      cli_vhost_queue(vhost, candidate, ".dlq");
        if (served || !json_object_get(serving, candidate))
            all[(*count)++] = all[i];
        else
            free(all[i].members);
    }
    return all;
}
