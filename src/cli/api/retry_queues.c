#include "cli/api/retry_queues.h"

#include "cli/api/vhost.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

int cli_api_retry_queues(const cli_args *args, const char *queue, cli_retry_queue **found,
                         size_t *count) {
    cli_vhost vhost;
    int exit_code = cli_vhost_open(&vhost, args, cli_text(args, "retry-queue"));
    if (!exit_code)
        exit_code = cli_vhost_check_queue(&vhost, queue);
    const json_t *list = exit_code ? NULL : json_object_get(vhost.retry_queues, queue);
    *count = json_array_size(list);
    *found = *count ? cli_must(calloc(*count, sizeof **found)) : NULL;
    for (size_t i = 0; i < *count; i++) {
        const json_t *item = json_array_get(list, i);
        cli_figures figures = cli_figures_of(item);
        (*found)[i] = (cli_retry_queue){cli_must(strdup(cli_string_at(item, "name"))),
                                        cli_ttl_ms_of(item), figures.ready, figures.held};
    }
    cli_vhost_close(&vhost);
    return exit_code;
}

void cli_retry_queues_free(cli_retry_queue *found, size_t count) {
    for (size_t i = 0; i < count; i++)
        free(found[i].name);
    free(found);
}
