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

static void load_routes(cli_vhost *vhost) {
    if (vhost->exchanges)
        return;
    vhost->exchanges = cli_api_pages(
        &vhost->api, "exchanges/@?disable_stats=true&columns=name,type,arguments,policy");
    vhost->bindings_from = cli_keep(json_object());
    vhost->bindings_to = cli_keep(json_object());
    const json_t *list = cli_api_once(&vhost->api, JSON_ARRAY, "bindings/@");
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *binding = json_array_get(list, i);
        const char *destination = cli_string_at(binding, "destination");
        json_array_append(cli_array_under(vhost->bindings_from, cli_string_at(binding, "source")),
                          binding);
        if (cli_string_is(binding, "destination_type", "queue"))
            json_array_append(cli_array_under(vhost->bindings_to, destination), binding);
    }
}

const json_t *cli_bindings_from(cli_vhost *vhost, const char *exchange) {
    load_routes(vhost);
    return json_object_get(vhost->bindings_from, exchange);
}

const json_t *cli_bindings_to(cli_vhost *vhost, const char *queue) {
    load_routes(vhost);
    return json_object_get(vhost->bindings_to, queue);
}

const char *cli_exchange_type(cli_vhost *vhost, const char *exchange) {
    if (!*exchange)
        return "direct";
    load_routes(vhost);
    return json_string_value(json_object_get(json_object_get(vhost->exchanges, exchange), "type"));
}

static json_t *alternate_of(cli_vhost *vhost, const char *name) {
    const json_t *exchange = json_object_get(vhost->exchanges, name);
    json_t *alternate = json_object_get(cli_arguments_of(exchange), "alternate-exchange");
    const json_t *policy = cli_policy_of(&vhost->api, exchange, CLI_POLICY);
    return alternate ? alternate : json_object_get(cli_definition_of(policy), "alternate-exchange");
}

static bool matches(const char *type, const char *pattern, const char *key, bool *uncertain) {
    if (strcmp(type, "direct") == 0)
        return strcmp(pattern, key) == 0;
    if (strcmp(type, "topic") == 0)
        return cli_topic_matches(pattern, key);
    if (strcmp(type, "fanout") == 0)
        return true;
    *uncertain = true;
    return false;
}

json_t *cli_route(cli_vhost *vhost, const char *exchange, const char *key, bool *uncertain) {
    if (!*exchange)
        return json_object_get(vhost->queues, key) ? json_pack("{sn}", key) : json_object();
    json_t *queues = json_object();
    json_t *exchanges = json_pack("[s]", exchange); /* it grows, by each at most once */
    for (size_t i = 0; i < json_array_size(exchanges); i++) {
        const char *name = json_string_value(json_array_get(exchanges, i));
        const char *type = cli_exchange_type(vhost, name);
        if (!type)
            continue;
        const json_t *bindings = cli_bindings_from(vhost, name);
        bool matched = false;
        for (size_t j = 0; j < json_array_size(bindings); j++) {
            const json_t *binding = json_array_get(bindings, j);
            if (!matches(type, cli_string_at(binding, "routing_key"), key, uncertain))
                continue;
            matched = true;
            if (cli_string_is(binding, "destination_type", "queue"))
                json_object_set_new(queues, cli_string_at(binding, "destination"), json_null());
            else
                cli_array_add_text(exchanges, cli_string_at(binding, "destination"));
        }
        if (!matched)
            cli_array_add_text(exchanges, json_string_value(alternate_of(vhost, name)));
    }
    json_decref(exchanges);
    return queues;
}
