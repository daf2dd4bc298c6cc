#include "cli/api/dead_letters.h"

#include "cli/api/routing.h"

#include <stdlib.h>
#include <string.h>

/* No real chain of delay queues is as long, and the stack has room for this. */
enum { MOST_HOPS = 100 };

typedef struct {
    cli_vhost *vhost;
    const json_t *start;
    cli_fate *fate;
    json_t *passed; /* by the name of a queue that passes messages on: whether any gets anywhere */
} journey;

static const char *text_in_force(cli_vhost *vhost, const json_t *queue, const char *key) {
    return json_string_value(cli_setting_of(&vhost->api, queue, key).value);
}

static bool passes_on(cli_vhost *vhost, const json_t *queue) {
    return cli_setting_of(&vhost->api, queue, "message-ttl").value &&
           text_in_force(vhost, queue, "dead-letter-exchange");
}

/*
 * Dead-letters a message from the queue. False if it gets nowhere. A later queue from which it gets
 * nowhere counts as where it rests, until that queue's TTL deletes it.
 */
// NOLINTNEXTLINE(misc-no-recursion): MOST_HOPS bounds it.
static bool leave(const journey *trip, const json_t *queue, const char *key, int hops) {
    cli_vhost *vhost = trip->vhost;
    const char *new_key = text_in_force(vhost, queue, "dead-letter-routing-key");
    key = new_key ? new_key : key;
    bool uncertain = false;
    json_t *reached =
        cli_route(vhost, text_in_force(vhost, queue, "dead-letter-exchange"), key, &uncertain);
    bool arrives = uncertain;
    if (uncertain)
        trip->fate->uncertain = true;
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach(reached, name, unused) {
        const json_t *next = json_object_get(vhost->queues, name);
        if (json_object_get(trip->passed, name)) {
            arrives = arrives || json_is_true(json_object_get(trip->passed, name));
            continue;
        }
        arrives = true;
        if (strcmp(name, cli_string_at(trip->start, "name")) == 0) {
            trip->fate->cycle_from = cli_string_at(queue, "name");
            continue;
        }
        json_object_set_new(trip->passed, name, json_false());
        if (hops == MOST_HOPS || !passes_on(vhost, next) || !leave(trip, next, key, hops + 1))
            json_object_set_new(trip->fate->kept_in, name, json_null());
        json_object_set_new(trip->passed, name, json_true());
    }
    json_decref(reached);
    return arrives;
}

/* A key that the topic pattern matches, and that hardly any narrower one does. You free it. */
static char *example_of(const char *pattern) {
    char *example = cli_must(calloc(3, strlen(pattern) + 1));
    for (char *end = example; *pattern; pattern++) {
        if (*pattern == '#')
            end = stpcpy(end, "?.?");
        else
            *end++ = (char)(*pattern == '*' ? '?' : *pattern);
    }
    return example;
}

static void send_example(cli_vhost *vhost, const json_t *queue, cli_fate *fate, const char *key) {
    journey trip = {vhost, queue, fate, json_object()};
    char *example = fate->is_pattern ? example_of(key) : cli_format("%s", key);
    leave(&trip, queue, example, 0);
    free(example);
    json_decref(trip.passed);
}

/* The dead-letter exchange may know the keys of a producer's pattern one by one. */
static void follow(cli_vhost *vhost, const json_t *queue, cli_fate *fate) {
    send_example(vhost, queue, fate, fate->key);
    if (!fate->is_pattern || !*fate->exchange || json_object_size(fate->kept_in) > 0)
        return;
    const json_t *bindings = cli_bindings_from(vhost, fate->exchange);
    for (size_t i = 0; i < json_array_size(bindings); i++) {
        const char *key = cli_string_at(json_array_get(bindings, i), "routing_key");
        if (cli_topic_matches(fate->key, key))
            send_example(vhost, queue, fate, key);
    }
    fate->only_some_keys = json_object_size(fate->kept_in) > 0;
}

static void add_fate(cli_fates *fates, cli_vhost *vhost, const json_t *queue, cli_fate fate) {
    for (size_t i = 0; i < fates->count; i++)
        if (strcmp(fates->each[i].key, fate.key) == 0)
            return;
    fate.exchange = text_in_force(vhost, queue, "dead-letter-exchange");
    fate.type = cli_exchange_type(vhost, fate.exchange);
    fate.kept_in = cli_keep(json_object());
    follow(vhost, queue, &fate);
    json_object_update(fates->kept_in, fate.kept_in);
    fates->each = cli_must(reallocarray(fates->each, fates->count + 1, sizeof fate));
    fates->each[fates->count++] = fate;
}

/* Nobody but the library's own retries comes through these, and they keep the producer's key. */
static bool is_librarys(const char *exchange, const char *queue) {
    if (strncmp(exchange, queue, strlen(queue)) != 0)
        return false;
    const char *ending = exchange + strlen(queue);
    return strcmp(ending, ".return") == 0 || strncmp(ending, ".bound.", strlen(".bound.")) == 0;
}

cli_fates cli_fates_of(cli_vhost *vhost, const json_t *queue, bool by_name) {
    cli_fates fates = {.kept_in = cli_keep(json_object())};
    if (!text_in_force(vhost, queue, "dead-letter-exchange"))
        return fates;
    const char *key = text_in_force(vhost, queue, "dead-letter-routing-key");
    if (key) {
        add_fate(&fates, vhost, queue, (cli_fate){.key = key});
        return fates;
    }
    const char *name = cli_string_at(queue, "name");
    const json_t *feeders = cli_bindings_to(vhost, name);
    for (size_t i = 0; i < json_array_size(feeders); i++) {
        const char *source = cli_string_at(json_array_get(feeders, i), "source");
        const char *type = cli_exchange_type(vhost, source);
        if (!*source || !type || is_librarys(source, name))
            continue;
        bool direct = strcmp(type, "direct") == 0;
        bool topic = strcmp(type, "topic") == 0;
        key = direct || topic ? cli_string_at(json_array_get(feeders, i), "routing_key") : "#";
        bool is_pattern = !direct && strpbrk(key, "*#");
        add_fate(&fates, vhost, queue,
                 (cli_fate){.key = key, .is_pattern = is_pattern, .is_own_key = true});
    }
    if (by_name || fates.count == 0)
        add_fate(&fates, vhost, queue, (cli_fate){.key = name, .is_own_key = true});
    return fates;
}
