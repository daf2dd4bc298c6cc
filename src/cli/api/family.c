#include "cli/api/family.h"

#include "cli/api/dead_letters.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

/* Takes over `name`. */
static void add(cli_family *family, const cli_vhost *vhost, char *name, const char *role) {
    const json_t *queue = json_object_get(vhost->queues, name);
    cli_figures figures = cli_figures_of(queue);
    bool scanning =
        strcmp(role, "dlq") == 0 && (figures.consumers > 0 || figures.unacked > 0 ||
                                     figures.held > 0 || cli_vhost_queue(vhost, name, ".scan"));
    family->members =
        cli_must(reallocarray(family->members, family->count + 1, sizeof(cli_member)));
    family->members[family->count++] = (cli_member){name, role, queue, figures, scanning};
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

/* The names, as keys, of the queue's own DLQ and of those in which the broker keeps its dead. */
static json_t *name_dlqs(const cli_vhost *vhost, const char *name) {
    json_t *names = json_object();
    char *own = cli_format("%s.dlq", name);
    if (json_object_get(vhost->queues, own))
        json_object_set_new(names, own, json_null());
    const json_t *queue = json_object_get(vhost->queues, name);
    cli_fates fates = cli_fates_of(vhost, queue, true);
    for (size_t i = 0; i < fates.count; i++) {
        json_t *kept_in = fates.each[i].kept_in;
        const char *other = NULL;
        json_t *unused = NULL;
        /* What a fanout exchange puts beside the queue's own DLQ are only duplicates. */
        json_object_foreach(kept_in, other, unused) {
            if (!json_object_get(kept_in, own) && !is_worked_on(vhost, other, queue))
                json_object_set_new(names, other, json_null());
        }
    }
    cli_fates_free(&fates);
    if (json_object_size(names) == 0)
        json_object_set_new_nocheck(names, own, json_null());
    free(own);
    return names;
}

cli_family cli_family_of(const cli_vhost *vhost, const char *queue, const char *dlq,
                         const char *suspect_queue) {
    cli_family family = {0};
    add(&family, vhost, cli_format("%s", queue), "main");
    if (dlq) {
        add(&family, vhost, cli_format("%s", dlq), "dlq");
    } else {
        json_t *dlqs = name_dlqs(vhost, queue);
        json_t *unused = NULL;
        json_object_foreach(dlqs, dlq, unused) add(&family, vhost, cli_format("%s", dlq), "dlq");
        json_decref(dlqs);
    }
    const json_t *retry_queues = json_object_get(vhost->retry_queues, queue);
    for (size_t i = 0; i < json_array_size(retry_queues); i++)
        add(&family, vhost,
            cli_format("%s", cli_string_at(json_array_get(retry_queues, i), "name")), "retry");
    if (suspect_queue)
        add(&family, vhost, cli_format("%s", suspect_queue), "suspect");
    else if (cli_vhost_queue(vhost, queue, ".suspect"))
        add(&family, vhost, cli_format("%s.suspect", queue), "suspect");
    return family;
}

void cli_family_free(cli_family *family) {
    for (size_t i = 0; i < family->count; i++)
        free(family->members[i].name);
    free(family->members);
}

/* The library's queues that hold no messages of anyone's. */
static bool is_scratch(const char *name, const json_t *queue) {
    return cli_count_at(queue, "messages") <= 0 &&
           (cli_ends_with(name, ".scan") || cli_ends_with(name, ".scan.by") ||
            strstr(name, ".probe") || cli_ends_with(name, ".sentinel"));
}

/* The names of the candidates for a main queue, as the keys of an object. */
static json_t *name_main_queues(const cli_vhost *vhost) {
    json_t *names = json_copy(vhost->retry_queues);
    const char *name = NULL;
    json_t *queue = NULL;
    json_object_foreach(vhost->queues, name, queue) {
        if (!is_scratch(name, queue))
            json_object_set_new(names, name, json_null());
        if (cli_ends_with(name, ".dlq") && strlen(name) > 4) {
            char *stem = cli_format("%.*s", (int)strlen(name) - 4, name);
            json_object_set_new(names, stem, json_null());
            free(stem);
        }
    }
    return names;
}

cli_family *cli_families_of(const cli_vhost *vhost, size_t *count) {
    json_t *names = name_main_queues(vhost);
    json_t *serving = json_object();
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
        bool served = strcmp(all[i].members[all[i].count - 1].role, "dlq") != 0 ||
                      cli_vhost_queue(vhost, candidate, ".dlq");
        if (served || !json_object_get(serving, candidate))
            all[(*count)++] = all[i];
        else
            cli_family_free(&all[i]);
    }
    json_decref(serving);
    json_decref(names);
    return all;
}
