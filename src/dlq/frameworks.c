#include "dlq/frameworks.h"

#include "base/text.h"
#include "message/wire.h"

#define SYMFONY_STAMP "X-Message-Stamp-Symfony\\Component\\Messenger\\Stamp\\"

static const rmqr_framework frameworks[] = {
    /* Spring AMQP */
    {.marks = {"x-exception-message", "x-exception-stacktrace", "x-original-routingKey"},
     .reason = "x-exception-message",
     .routing_key = "x-original-routingKey",
     .drops = {"retry-count"}},
    /* MassTransit */
    {.marks = {"MT-Fault-*", "MT-Reason"},
     .queue = "MT-Fault-InputAddress",
     .queue_is_address = true,
     .reason = "MT-Fault-Message",
     .error_type = "MT-Fault-ExceptionType",
     .time = "MT-Fault-Timestamp",
     .drops = {"MT-Fault-*", "MT-Reason", "MT-Redelivery-Count"}},
    /* NServiceBus */
    {.marks = {"NServiceBus.FailedQ"},
     .queue = "NServiceBus.FailedQ",
     .reason = "NServiceBus.ExceptionInfo.Message",
     .error_type = "NServiceBus.ExceptionInfo.ExceptionType",
     .time = "NServiceBus.TimeOfFailure"},
    /* Rascal rejects a message unseen while its recovery record says so. */
    {.marks = {"rascal/originalQueue"},
     .queue = "rascal/originalQueue",
     .reason = "rascal/error/message",
     .routing_key = "rascal/originalRoutingKey",
     .drops = {"rascal/recovery"}},
    /* Celery */
    {.marks = {"argsrepr", "kwargsrepr", "root_id"}, .drops = {"retries"}},
    /* Symfony Messenger deletes a message that fails with this stamp. */
    {.marks = {SYMFONY_STAMP "*"},
     .drops = {SYMFONY_STAMP "SentToFailureTransportStamp"},
     .obstacle = RMQR_SYMFONY_OBSTACLE},
    /* EasyNetQ */
    {.type = "EasyNetQ.SystemMessages.Error",
     .obstacle = "EasyNetQ has wrapped the message in an error report: use its tool Hosepipe",
     .wrapped = true},
};

/* Compares with the path's first part. Each header meets each mark, so it stops at a mismatch. */
static bool is_named(amqp_bytes_t name, const char *path) {
    const char *text = name.bytes;
    size_t at = 0;
    for (; path[at] && path[at] != '/' && path[at] != '*'; at++)
        if (at == name.len || text[at] != path[at])
            return false;
    return at == name.len || path[at] == '*';
}

const amqp_field_value_t *rmqr_framework_find(const amqp_table_t *headers, const char *path) {
    while (path) {
        const amqp_field_value_t *value = NULL;
        for (int i = 0; !value && i < headers->num_entries; i++)
            if (is_named(headers->entries[i].key, path))
                value = &headers->entries[i].value;
        path = strchr(path, '/');
        if (!path)
            return value;
        if (!value || value->kind != AMQP_FIELD_KIND_TABLE)
            break;
        headers = &value->value.table;
        path++;
    }
    return NULL;
}

#define COUNT(array) (sizeof(array) / sizeof *(array))

const rmqr_framework *rmqr_framework_of(const amqp_basic_properties_t *properties) {
    for (const rmqr_framework *at = frameworks; at < frameworks + COUNT(frameworks); at++) {
        if (at->type && rmqr_bytes_start(properties->type, at->type))
            return at;
        for (size_t i = 0; i < COUNT(at->marks); i++)
            if (rmqr_framework_find(&properties->headers, at->marks[i]))
                return at;
    }
    return NULL;
}

bool rmqr_framework_drops(const rmqr_framework *framework, amqp_bytes_t table, amqp_bytes_t name) {
    for (size_t i = 0; framework && i < COUNT(framework->drops) && framework->drops[i]; i++) {
        const char *path = framework->drops[i];
        const char *member = strchr(path, '/');
        if (member ? is_named(table, path) && is_named(name, member + 1)
                   : table.len == 0 && is_named(name, path))
            return true;
    }
    return false;
}
