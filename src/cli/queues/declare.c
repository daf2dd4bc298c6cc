/* rmqretry declare */
#include "cli/flags/policy.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *vhost;
    json_t *queues, *exchanges, *bindings;
    bool unwritable; /* something has no exact form in JSON */
} definitions;

static json_t *argument_value(const amqp_field_value_t *field) {
    switch (field->kind) {
    case AMQP_FIELD_KIND_BOOLEAN:
        return json_boolean(field->value.boolean);
    case AMQP_FIELD_KIND_I32:
        return json_integer(field->value.i32);
    case AMQP_FIELD_KIND_I64:
        return json_integer(field->value.i64);
    case AMQP_FIELD_KIND_UTF8:
        return json_stringn(field->value.bytes.len ? field->value.bytes.bytes : "",
                            field->value.bytes.len);
    default:
        return NULL;
    }
}

static void add(definitions *all, json_t *list, json_t *definition) {
    all->unwritable |= json_array_append_new(list, definition) != 0;
}

static bool has_exchange(const definitions *all, const char *name) {
    for (size_t i = 0; i < json_array_size(all->exchanges); i++)
        if (strcmp(json_string_value(json_object_get(json_array_get(all->exchanges, i), "name")),
                   name) == 0)
            return true;
    return false;
}

static void define_binding(definitions *all, const char *queue, const rmqr_queue_binding *binding) {
    /* The broker's own exchanges may be used, but not defined. */
    if (!has_exchange(all, binding->exchange) && strncmp(binding->exchange, "amq.", 4) != 0)
        add(all, all->exchanges,
            json_pack("{ss ss ss sb sb sb s{}}", "vhost", all->vhost, "name", binding->exchange,
                      "type", binding->type, "durable", true, "auto_delete", false, "internal",
                      false, "arguments"));
    add(all, all->bindings,
        json_pack("{ss ss ss ss ss s{}}", "vhost", all->vhost, "source", binding->exchange,
                  "destination", queue, "destination_type", "queue", "routing_key",
                  binding->routing_key, "arguments"));
}

static void define_queue(const rmqr_queue *queue, void *context) {
    definitions *all = context;
    json_t *arguments = json_object();
    for (int i = 0; i < queue->arguments->num_entries; i++) {
        const amqp_table_entry_t *entry = &queue->arguments->entries[i];
        char *key = cli_must(strndup(entry->key.bytes, entry->key.len));
        all->unwritable |= json_object_set_new(arguments, key, argument_value(&entry->value)) != 0;
        free(key);
    }
    /* A vhost's default could make it a quorum queue that deletes at its delivery limit. */
    if (!json_object_get(arguments, "x-queue-type"))
        json_object_set_new(arguments, "x-queue-type", json_string("classic"));
    add(all, all->queues,
        json_pack("{ss ss sb sb so}", "vhost", all->vhost, "name", queue->name, "durable", true,
                  "auto_delete", false, "arguments", arguments));
    for (size_t i = 0; i < queue->binding_count; i++)
        define_binding(all, queue->name, &queue->bindings[i]);
}

static int print_for_vhost(const cli_args *args, const rmqr_options *options, const char *vhost) {
    definitions all = {vhost, json_array(), json_array(), json_array(), false};
    rmqr_error error;
    rmqr_status status = rmqr_queues_describe(options, define_queue, &all, &error);
    json_t *document = json_pack("{so so so}", "queues", all.queues, "exchanges", all.exchanges,
                                 "bindings", all.bindings);
    int exit_code = CLI_OK;
    if (status) {
        exit_code = cli_library_error(args, &error);
    } else if (all.unwritable) {
        exit_code = cli_usage_error(args, "a name is not valid UTF-8, so JSON cannot hold it");
    } else {
        json_dumpf(document, stdout, JSON_INDENT(2));
        putchar('\n');
    }
    json_decref(document);
    return exit_code;
}

static int print_definitions(const cli_args *args, const rmqr_options *options) {
    char *urls = cli_format("%s", cli_first_url(args));
    char *rest = NULL;
    char *first = strtok_r(urls, " \t\r\n", &rest);
    struct amqp_connection_info address;
    amqp_default_connection_info(&address);
    int exit_code =
        first && amqp_parse_url(first, &address) == AMQP_STATUS_OK
            ? print_for_vhost(args, options, *address.vhost ? address.vhost : "/")
            : cli_usage_error(args, "the URL, which names the vhost, is not of the form "
                                    "amqp[s]://user:password@host:port/vhost");
    free(urls);
    return exit_code;
}

static void print_warning(const rmqr_event *event, void *unused) {
    (void)unused;
    cli_message("warning: %s", event->text);
}

static void print_name(const rmqr_queue *queue, void *unused) {
    (void)unused;
    cli_print_safe(stdout, amqp_cstring_bytes(queue->name));
    putchar('\n');
}

static int declare_queues(const cli_args *args, rmqr_options *options) {
    rmqr_options_set_event_callback(options, print_warning, NULL);
    rmqr_error error;
    if (rmqr_queues_declare(options, &error))
        return cli_library_error(args, &error);
    /* Only the broker shows the retry queues that keep the key unasked, and it may refuse to. */
    if (rmqr_queues_inspect(options, print_name, NULL, NULL) &&
        rmqr_queues_describe(options, print_name, NULL, &error))
        return cli_library_error(args, &error);
    return CLI_OK;
}

static int run_declare(const cli_args *args) {
    rmqr_options *options = cli_worker_options_new(args);
    if (!options)
        return CLI_USAGE;
    int exit_code =
        cli_has(args, "print") ? print_definitions(args, options) : declare_queues(args, options);
    rmqr_options_free(options);
    return exit_code;
}

static const cli_flag_group flags = {
    "Flags",
    (const cli_flag[]){
        {"print", CLI_SWITCH,
         .help = "do not connect, but print RabbitMQ definitions for the vhost in the URL"},
        {0}}};

const cli_command cli_declare = {
    .name = "declare",
    .operands = "QUEUE",
    .summary = "set up the queues, or print them as RabbitMQ definitions",
    .description =
        "Sets up QUEUE, its retry queues and its DLQ as a worker with the same flags would, "
        "and prints their names. A QUEUE or DLQ that exists is left as it is.",
    .example = "rmqretry declare orders --quorum --retries 3\n"
               "rmqretry declare orders --print >orders.json\n"
               "rabbitmqctl import_definitions orders.json",
    .groups = {&flags, &cli_policy_flags, &cli_queue_flags},
    .run = run_declare};
