#include "cli/api/vhost.h"

#include "cli/api/routing.h"
#include "cli/flags/policy.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* enable_queue_totals keeps the depths on a broker whose statistics are switched off. */
#define QUEUE_QUERY                                                                                \
    "?enable_queue_totals=true&columns=name,type,durable,auto_delete,exclusive,arguments,state,"   \
    "messages,messages_ready,messages_unacknowledged,consumers,members,online,policy,"             \
    "operator_policy,reductions"

enum { REFRESH_POLL_MS = 250, REFRESH_POLLS = 160 };

const json_t *cli_arguments_of(const json_t *queue) { return json_object_get(queue, "arguments"); }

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

static void append_under(json_t *arrays, const char *key, json_t *value) {
    if (!json_object_get(arrays, key))
        json_object_set_new(arrays, key, json_array());
    json_array_append(json_object_get(arrays, key), value);
}

bool cli_vhost_load_routes(cli_vhost *vhost) {
    if (vhost->bindings)
        return true;
    if (!cli_policies_load(&vhost->policies, vhost->api))
        return false;
    vhost->exchanges = cli_api_pages(
        vhost->api, "exchanges/@?disable_stats=true&columns=name,type,arguments,policy");
    json_t *list = vhost->exchanges ? cli_api_list(vhost->api, "bindings/@", NULL) : NULL;
    if (!list)
        return false;
    vhost->bindings = json_object();
    vhost->feeders = json_object();
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *binding = json_array_get(list, i);
        append_under(vhost->bindings, cli_string_at(binding, "source"), binding);
        if (cli_string_is(binding, "destination_type", "queue"))
            append_under(vhost->feeders, cli_string_at(binding, "destination"), binding);
    }
    json_decref(list);
    return true;
}

bool cli_vhost_ask_who_is_online(cli_vhost *vhost) {
    json_t *fresh = NULL;
    const char *name = NULL;
    json_t *queue = NULL;
    json_object_foreach(vhost->queues, name, queue) {
        if (!cli_string_is(queue, "type", "quorum"))
            continue;
        if (!fresh)
            fresh = cli_api_pages(vhost->api, "queues/@?disable_stats=true&columns=name,online");
        if (!fresh)
            return false;
        json_t *online = json_object_get(json_object_get(fresh, name), "online");
        if (online)
            json_object_set(queue, "online", online);
    }
    json_decref(fresh);
    return true;
}

static bool is_at_least_once(const json_t *queue) {
    return cli_string_is(cli_arguments_of(queue), "x-dead-letter-strategy", "at-least-once") &&
           cli_string_is(cli_arguments_of(queue), "x-overflow", "reject-publish");
}

bool cli_is_library_retry_queue(const json_t *queue) {
    char *ttl = cli_format("%lld", (long long)cli_ttl_ms_of(queue));
    bool named = cli_ttl_ms_of(queue) > 0 && strstr(cli_string_at(queue, "name"), ttl);
    free(ttl);
    return named && is_at_least_once(queue);
}

/* The queue to which all of the exchange's bindings lead, or NULL. */
static const char *only_destination(const cli_vhost *vhost, const char *exchange) {
    const json_t *bindings = json_object_get(vhost->bindings, exchange);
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
static const char *target_of(const cli_vhost *vhost, const json_t *queue) {
    const char *exchange = cli_string_at(cli_arguments_of(queue), "x-dead-letter-exchange");
    const char *key = cli_string_at(cli_arguments_of(queue), "x-dead-letter-routing-key");
    if (!*exchange)
        return *key ? key : NULL;
    if (!*key)
        return only_destination(vhost, exchange);
    cli_route route = cli_route_of(vhost, exchange, key);
    size_t reached = json_object_size(route.queues);
    const char *target = NULL;
    if (route.uncertain) {
        target = reached == 0 ? only_destination(vhost, exchange) : NULL;
    } else if (reached == 1) {
        const char *name = json_object_iter_key(json_object_iter(route.queues));
        target = json_string_value(json_object_get(json_object_get(vhost->queues, name), "name"));
    } else if (reached == 0 &&
               (cli_is_library_retry_queue(queue) || !json_object_get(vhost->queues, key))) {
        /* A binding goes with its queue, but the library binds a queue by its own name. */
        target = key;
    }
    json_decref(route.queues);
    return target;
}

/*
 * A main queue with a TTL and a DLQ has the same arguments as a retry queue, and so has a site's
 * queue for scheduled work. Taking one of those for a retry queue would let a command empty it.
 */
static bool is_retry_queue_of(const cli_vhost *vhost, const json_t *queue, const char *target) {
    const char *name = cli_string_at(queue, "name");
    if (strcmp(name, target) == 0 || cli_vhost_queue(vhost, name, ".dlq"))
        return false;
    return cli_is_library_retry_queue(queue) ||
           (strcasestr(name, "retry") && !strcasestr(target, "retry") &&
            !cli_ends_with(target, ".dlq"));
}

static void add_retry_queue(cli_vhost *vhost, const char *target, json_t *queue) {
    append_under(vhost->retry_queues, target, queue);
    json_t *sorted = json_object_get(vhost->retry_queues, target);
    size_t place = 0;
    while (cli_ttl_ms_of(json_array_get(sorted, place)) <= cli_ttl_ms_of(queue) &&
           place + 1 < json_array_size(sorted))
        place++;
    json_array_insert(sorted, place, queue);
    json_array_remove(sorted, json_array_size(sorted) - 1);
}

int cli_vhost_open(cli_vhost *vhost, const cli_args *args, const char *own_retry_queue) {
    *vhost = (cli_vhost){.retry_queues = json_object()};
    int exit_code = cli_api_open(args, &vhost->api);
    if (exit_code)
        return exit_code;
    if (!(vhost->queues = cli_api_pages(vhost->api, "queues/@" QUEUE_QUERY)))
        return cli_api_fail(vhost->api);
    const char *name = NULL;
    json_t *queue = NULL;
    json_object_foreach(vhost->queues, name, queue) {
        const json_t *exchange = json_object_get(cli_arguments_of(queue), "x-dead-letter-exchange");
        bool routed = json_string_length(exchange) > 0 || *cli_string_at(queue, "policy");
        if (routed && !cli_vhost_load_routes(vhost))
            return cli_api_fail(vhost->api);
        if (!exchange || cli_ttl_ms_of(queue) < 0)
            continue;
        const char *target = target_of(vhost, queue);
        bool named = own_retry_queue && strcmp(name, own_retry_queue) == 0;
        if (target && (named || is_retry_queue_of(vhost, queue, target)))
            add_retry_queue(vhost, target, queue);
    }
    return CLI_OK;
}

void cli_vhost_close(cli_vhost *vhost) {
    json_decref(vhost->queues);
    json_decref(vhost->retry_queues);
    json_decref(vhost->bindings);
    json_decref(vhost->feeders);
    json_decref(vhost->exchanges);
    cli_policies_free(&vhost->policies);
    cli_api_close(vhost->api);
}

int cli_vhost_check_queue(const cli_vhost *vhost, const char *queue) {
    if (json_object_get(vhost->retry_queues, queue))
        return CLI_OK;
    if (!json_object_get(vhost->queues, queue))
        return cli_fail("there is no queue '%s' in vhost '%s': check its name, and the vhost in "
                        "the URL",
                        queue, cli_api_vhost(vhost->api));
    if (cli_ends_with(queue, ".dlq") && !cli_vhost_queue(vhost, queue, ".dlq")) {
        cli_message("'%s' is a DLQ: name its main queue, '%.*s'", queue, (int)strlen(queue) - 4,
                    queue);
        return CLI_USAGE;
    }
    return CLI_OK;
}

/*
 * The figures carry no time. But a quorum queue reports at every tick, and with each report its
 * count of Erlang reductions has grown. The first report to arrive may be an old one that was on
 * its way, so it takes two.
 */
int cli_vhost_refresh(const cli_vhost *vhost, json_t *queues) {
    size_t count = json_array_size(queues);
    int *reports = cli_must(calloc(count + 1, sizeof *reports));
    const char *late = "";
    for (int poll = 0; late && poll < REFRESH_POLLS; poll++) {
        if (poll > 0)
            nanosleep(&(struct timespec){.tv_nsec = REFRESH_POLL_MS * 1000000L}, NULL);
        late = NULL;
        for (size_t i = 0; i < count; i++) {
            const json_t *old = json_array_get(queues, i);
            if (reports[i] == 2 || !cli_string_is(old, "type", "quorum"))
                continue;
            json_t *now =
                cli_api_get(vhost->api, "queues/@/$" QUEUE_QUERY, cli_string_at(old, "name"));
            if (!now) {
                free(reports);
                return cli_api_fail(vhost->api);
            }
            reports[i] +=
                poll > 0 && cli_count_at(now, "reductions") > cli_count_at(old, "reductions");
            json_array_set_new(queues, i, now);
            late = reports[i] < 2 ? cli_string_at(now, "name") : late;
        }
    }
    free(reports);
    return late ? cli_fail("the broker has no fresh figures for '%s', so what it holds is unknown: "
                           "its statistics are switched off or slow, or the queue has no leader",
                           late)
                : CLI_OK;
}
