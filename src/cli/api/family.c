#include "cli/api/family.h"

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
    family->members[family->count++] = (cli_member){name, role, queue, figures, scanning};
}

/* Where no queue has the default name, the main queue's own dead letters show the DLQ. */
static char *name_dlq(const cli_vhost *vhost, const char *queue) {
    const json_t *arguments = cli_arguments_of(json_object_get(vhost->queues, queue));
    const char *key = cli_string_at(arguments, "x-dead-letter-routing-key");
    bool routed = !cli_vhost_queue(vhost, queue, ".dlq") &&
                  cli_string_is(arguments, "x-dead-letter-exchange", "") &&
                  json_object_get(vhost->queues, key) &&
                  !json_object_get(cli_arguments_of(json_object_get(vhost->queues, key)),
                                   "x-dead-letter-exchange");
    return routed ? cli_format("%s", key) : cli_format("%s.dlq", queue);
}

cli_family cli_family_of(const cli_vhost *vhost, const char *queue, const char *dlq,
                         const char *suspect_queue) {
    const json_t *retry_queues = json_object_get(vhost->retry_queues, queue);
    cli_family family = {cli_must(calloc(json_array_size(retry_queues) + 3, sizeof(cli_member))),
                         0};
    add(&family, vhost, cli_format("%s", queue), "main");
    add(&family, vhost, dlq ? cli_format("%s", dlq) : name_dlq(vhost, queue), "dlq");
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
           (cli_ends_with(name, ".scan") || strstr(name, ".probe") ||
            cli_ends_with(name, ".sentinel"));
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
        bool served = all[i].count > 2 || cli_vhost_queue(vhost, all[i].members->name, ".dlq");
        if (served || !json_object_get(serving, all[i].members->name))
            all[(*count)++] = all[i];
        else
            cli_family_free(&all[i]);
    }
    json_decref(serving);
    json_decref(names);
    return all;
}
