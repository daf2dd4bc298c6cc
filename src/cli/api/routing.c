#include "cli/api/routing.h"

#include <string.h>

/* NULL after the last word. */
static const char *next_word(const char *words) {
    const char *dot = strchr(words, '.');
    return dot ? dot + 1 : NULL;
}

static bool word_is(const char *words, const char *other) {
    size_t length = strcspn(words, ".");
    return length == strcspn(other, ".") && strncmp(words, other, length) == 0;
}

/* On a mismatch the latest '#' takes one more word, so the time is at worst quadratic. */
bool cli_topic_matches(const char *pattern, const char *key) {
    const char *hash = NULL;
    const char *key_at_hash = NULL;
    pattern = *pattern ? pattern : NULL;
    for (key = *key ? key : NULL; key;) {
        if (pattern && word_is(pattern, "#")) {
            hash = pattern;
            key_at_hash = key;
            pattern = next_word(pattern);
        } else if (pattern && (word_is(pattern, "*") || word_is(pattern, key))) {
            pattern = next_word(pattern);
            key = next_word(key);
        } else if (hash) {
            pattern = next_word(hash);
            key = key_at_hash = next_word(key_at_hash);
        } else {
            return false;
        }
    }
    while (pattern && word_is(pattern, "#"))
        pattern = next_word(pattern);
    return !pattern;
}

const char *cli_exchange_type(const cli_vhost *vhost, const char *exchange) {
    const json_t *found = json_object_get(vhost->exchanges, exchange);
    return *exchange ? json_string_value(json_object_get(found, "type")) : "direct";
}

static json_t *alternate_of(const cli_vhost *vhost, const json_t *exchange) {
    json_t *name = json_object_get(cli_arguments_of(exchange), "alternate-exchange");
    const json_t *policy = cli_policy_of(&vhost->policies, exchange, CLI_POLICY);
    if (!name)
        name = json_object_get(json_object_get(policy, "definition"), "alternate-exchange");
    return json_is_string(name) ? name : NULL;
}

/* Adds the exchanges that come next to `ahead`. False if no binding matches. */
static bool follow(cli_route *route, const json_t *exchange, const json_t *bindings,
                   const char *key, json_t *ahead) {
    bool direct = cli_string_is(exchange, "type", "direct");
    bool topic = cli_string_is(exchange, "type", "topic");
    bool fanout = cli_string_is(exchange, "type", "fanout");
    bool matched = false;
    for (size_t i = 0; i < json_array_size(bindings); i++) {
        const json_t *binding = json_array_get(bindings, i);
        const char *pattern = cli_string_at(binding, "routing_key");
        route->uncertain |= !direct && !topic && !fanout;
        if (!fanout && !(direct && !strcmp(pattern, key)) &&
            !(topic && cli_topic_matches(pattern, key)))
            continue;
        matched = true;
        if (cli_string_is(binding, "destination_type", "queue"))
            json_object_set_new(route->queues, cli_string_at(binding, "destination"), json_null());
        else
            json_array_append_new(ahead, json_string(cli_string_at(binding, "destination")));
    }
    return matched;
}

cli_route cli_route_of(const cli_vhost *vhost, const char *exchange, const char *key) {
    cli_route route = {json_object(), false};
    if (!*exchange) {
        if (json_object_get(vhost->queues, key))
            json_object_set_new(route.queues, key, json_null());
        return route;
    }
    json_t *ahead = json_pack("[s]", exchange);
    json_t *visited = json_object();
    for (size_t i = 0; i < json_array_size(ahead); i++) {
        const char *name = json_string_value(json_array_get(ahead, i));
        const json_t *found = json_object_get(vhost->exchanges, name);
        if (!found || json_object_get(visited, name))
            continue;
        json_object_set_new(visited, name, json_null());
        if (!follow(&route, found, json_object_get(vhost->bindings, name), key, ahead))
            json_array_append(ahead, alternate_of(vhost, found));
    }
    json_decref(visited);
    json_decref(ahead);
    return route;
}
