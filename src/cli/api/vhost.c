#include "cli/api/vhost.h"

#include "cli/api/routing.h"

#include <stdlib.h>
#include <string.h>

/* enable_queue_totals keeps the depths on a broker whose statistics are switched off. */
#define QUEUE_QUERY                                                                                \
    "?enable_queue_totals=true&columns=name,type,durable,auto_delete,exclusive,arguments,state,"   \
    "messages,messages_ready,messages_unacknowledged,consumers,members,online,policy,"             \
    "operator_policy,reductions"

enum { REFRESH_PATIENCE_MS = 40000 };

int64_t cli_ttl_ms_of(const json_t *queue) {
    return cli_count_at(cli_arguments_of(queue), "x-message-ttl");
}

bool cli_lacks_majority(const json_t *queue) {
    const json_t *online = json_object_get(queue, "online");
    return cli_string_is(queue, "type", "quorum") && json_is_array(online) &&
           2 * json_array_size(online) <= json_array_size(json_object_get(queue, "members"));
}

cli_figures cli_figures_of(const json_t *queue) {
    if (cli_lacks_majority(queue))
        return (cli_figures){CLI_UNKNOWN, CLI_UNKNOWN, CLI_UNKNOWN, CLI_UNKNOWN};
    cli_figures figures = {cli_count_at(queue, "messages_ready"),
                           cli_count_at(queue, "messages_unacknowledged"),
                           cli_count_at(queue, "consumers"), CLI_UNKNOWN};
    int64_t all = cli_count_at(queue, "messages");
    if (figures.ready >= 0 && figures.unacked >= 0 && all >= figures.ready + figures.unacked)
        figures.held = all - figures.ready - figures.unacked;
    return figures;
}

json_t *cli_vhost_queue(const cli_vhost *vhost, const char *stem, const char *ending) {
    char *name = cli_format("%s%s", stem, ending);
    json_t *queue = json_object_get(vhost->queues, name);
    free(name);
    return queue;
}

void cli_vhost_ask_who_is_online(cli_vhost *vhost) {
    json_t *fresh = NULL;
    const char *name = NULL;
    json_t *queue = NULL;
    json_object_foreach(vhost->queues, name, queue) {
        if (!cli_string_is(queue, "type", "quorum"))
            continue;
        if (!fresh)
            fresh = cli_api_pages(&vhost->api, "queues/@?disable_stats=true&columns=name,online");
        json_object_set(queue, "online", json_object_get(json_object_get(fresh, name), "online"));
    }
}

bool cli_is_library_retry_queue(const json_t *queue) {
    char ttl[24];
    snprintf(ttl, sizeof ttl, "%lld", (long long)cli_ttl_ms_of(queue));
    return cli_ttl_ms_of(queue) > 0 && strstr(cli_string_at(queue, "name"), ttl) &&
           cli_string_is(cli_arguments_of(queue), "x-dead-letter-strategy", "at-least-once") &&
           cli_string_is(cli_arguments_of(queue), "x-overflow", "reject-publish");
}

/* The queue to which all of the exchange's bindings lead, or NULL. */
static const char *only_destination(cli_vhost *vhost, const char *exchange) {
    const json_t *bindings = cli_bindings_from(vhost, exchange);
    const char *target = NULL;
    for (size_t i = 0; i < json_array_size(bindings); i++) {
        const json_t *binding = json_array_get(bindings, i);
        if (!cli_string_is(binding, "destination_type", "queue") ||
            (target && !cli_string_is(binding, "destination", target)))
            return NULL;
        target = cli_string_at(binding, "destination");
    }
    return target;
}

/* The one queue to which its messages go when their TTL ends, or NULL. It may be missing. */
static const char *target_of(cli_vhost *vhost, const json_t *queue) {
    const char *exchange = cli_string_at(cli_arguments_of(queue), "x-dead-letter-exchange");
    const char *key = cli_string_at(cli_arguments_of(queue), "x-dead-letter-routing-key");
    if (!*exchange)
        return *key ? key : NULL;
    if (!*key)
        return only_destination(vhost, exchange);
    bool uncertain = false;
    json_t *reached = cli_keep(cli_route(vhost, exchange, key, &uncertain));
    if (json_object_size(reached) == 1 && !uncertain)
        return json_object_iter_key(json_object_iter(reached));
    if (json_object_size(reached) > 0)
        return NULL;
    if (uncertain)
        return only_destination(vhost, exchange);
    /* A binding goes with its queue, but the library binds a queue by its own name. */
    return cli_is_library_retry_queue(queue) || !json_object_get(vhost->queues, key) ? key : NULL;
}

/*
 * A main queue with a TTL and a DLQ has the same arguments as a retry queue, and so has a site's
 * queue for scheduled work. Taking one of those for a retry queue would let a command empty it.
 */
static bool is_retry_queue_of(const cli_vhost *vhost, const json_t *queue, const char *target) {
    const char *name = cli_string_at(queue, "name");
    const char *named_by_flag = cli_text(vhost->api.args, "retry-queue");
    if (named_by_flag && strcmp(name, named_by_flag) == 0)
        return true;
    if (strcmp(name, target) == 0 || cli_vhost_queue(vhost, name, ".dlq"))
        return false;
    return cli_is_library_retry_queue(queue) ||
           (strcasestr(name, "retry") && !strcasestr(target, "retry") &&
            !cli_ends_with(target, ".dlq"));
}

static void add_retry_queue(json_t *sorted, json_t *queue) {
    size_t place = json_array_size(sorted);
    while (place > 0 && cli_ttl_ms_of(json_array_get(sorted, place - 1)) > cli_ttl_ms_of(queue))
        place--;
    json_array_insert(sorted, place, queue);
}

static void check_main_queue(cli_vhost *vhost, const char *queue) {
    if (vhost->api.exit_code || json_object_get(vhost->retry_queues, queue))
        return;
    if (!json_object_get(vhost->queues, queue)) {
        cli_api_fail(&vhost->api,
                     "there is no queue '%s' in vhost '%s': check its name, and the vhost in "
                     "the URL",
                     queue, vhost->api.vhost);
    } else if (cli_ends_with(queue, ".dlq") && !cli_vhost_queue(vhost, queue, ".dlq")) {
        cli_message("'%s' is a DLQ: name its main queue, '%.*s'", queue, (int)strlen(queue) - 4,
                    queue);
        vhost->api.exit_code = CLI_USAGE;
    }
}

void cli_vhost_open(cli_vhost *vhost, const cli_args *args) {
    *vhost = (cli_vhost){.retry_queues = cli_keep(json_object())};
    cli_api_open(&vhost->api, args);
    vhost->queues = cli_api_pages(&vhost->api, "queues/@" QUEUE_QUERY);
    const char *name = NULL;
    json_t *queue = NULL;
    json_object_foreach(vhost->queues, name, queue) {
        if (!json_object_get(cli_arguments_of(queue), "x-dead-letter-exchange") ||
            cli_ttl_ms_of(queue) < 0)
            continue;
        const char *target = target_of(vhost, queue);
        if (target && is_retry_queue_of(vhost, queue, target))
            add_retry_queue(cli_array_under(vhost->retry_queues, target), queue);
    }
    if (args->operands[0])
        check_main_queue(vhost, args->operands[0]);
}

/*
 * The figures carry no time. But a quorum queue reports at every tick, and with each report its
 * count of Erlang reductions has grown. The first report to arrive may be an old one that was on
 * its way, so it takes two.
 */
void cli_refresh_figures(cli_api *api, json_t *queues) {
    size_t count = json_array_size(queues);
    /* The first reply to us counts too: it is what the two reports are compared with. */
    enum { REPLIES_NEEDED = 3 };
    int *replies = cli_must(calloc(count + 1, sizeof *replies));
    int64_t left_ms = REFRESH_PATIENCE_MS;
    const json_t *late = NULL;
    do {
        late = NULL;
        for (size_t i = 0; i < count; i++) {
            const json_t *old = json_array_get(queues, i);
            if (replies[i] == REPLIES_NEEDED || !cli_string_is(old, "type", "quorum"))
                continue;
            json_t *now =
                cli_api_get(api, JSON_OBJECT, "queues/@/$" QUEUE_QUERY, cli_string_at(old, "name"));
            if (replies[i] == 0 ||
                cli_count_at(now, "reductions") > cli_count_at(old, "reductions"))
                replies[i]++;
            json_array_set(queues, i, now);
            late = replies[i] < REPLIES_NEEDED ? now : late;
        }
    } while (late && cli_api_pause(api, &left_ms));
    free(replies);
    if (late)
        cli_api_fail(api,
                     "the broker has no fresh figures for '%s', so what it holds is unknown: "
                     "its statistics are switched off or slow, or the queue has no leader",
                     cli_string_at(late, "name"));
}
