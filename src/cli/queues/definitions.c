#include "cli/queues/definitions.h"

#include <string.h>

cli_definitions cli_definitions_new(const char *vhost) {
    cli_definitions all = {.vhost = vhost, .document = cli_keep(json_object())};
    all.queues = cli_array_under(all.document, "queues");
    all.exchanges = cli_array_under(all.document, "exchanges");
    all.bindings = cli_array_under(all.document, "bindings");
    return all;
}

/* jansson gives NULL for text that is not UTF-8. */
static void add(cli_definitions *all, json_t *list, json_t *definition) {
    if (json_array_append_new(list, definition) != 0)
        all->unwritable = true;
}

void cli_define_binding(cli_definitions *all, const char *queue, rmqr_queue_binding binding) {
    /* The broker's own exchanges may be used, but not defined. */
    if (binding.type && !cli_item_named(all->exchanges, binding.exchange) &&
        strncmp(binding.exchange, "amq.", 4) != 0)
        add(all, all->exchanges,
            json_pack("{ss ss ss sb sb sb s{}}", "vhost", all->vhost, "name", binding.exchange,
                      "type", binding.type, "durable", true, "auto_delete", false, "internal",
                      false, "arguments"));
    add(all, all->bindings,
        json_pack("{ss ss ss ss ss s{}}", "vhost", all->vhost, "source", binding.exchange,
                  "destination", queue, "destination_type", "queue", "routing_key",
                  binding.routing_key, "arguments"));
}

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

void cli_define_queue(const rmqr_queue *queue, void *definitions) {
    cli_definitions *all = definitions;
    /* A vhost's default could make it a quorum queue that deletes at its delivery limit. */
    json_t *arguments = json_pack("{ss}", "x-queue-type", "classic");
    for (int i = 0; i < queue->arguments->num_entries; i++) {
        const amqp_table_entry_t *entry = &queue->arguments->entries[i];
        const char *key = cli_keep_format("%.*s", (int)entry->key.len, (char *)entry->key.bytes);
        if (json_object_set_new(arguments, key, argument_value(&entry->value)) != 0)
            all->unwritable = true;
    }
    add(all, all->queues,
        json_pack("{ss ss sb sb so}", "vhost", all->vhost, "name", queue->name, "durable", true,
                  "auto_delete", false, "arguments", arguments));
    for (size_t i = 0; i < queue->binding_count; i++)
        cli_define_binding(all, queue->name, queue->bindings[i]);
}
