#include "cli/publish/properties.h"

#include "cli/flags/values.h"
#include "cli/output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_TEXT = 255 };

const cli_flag_group publish_property_flags = {
    "Message",
    (const cli_flag[]){
        {"header", CLI_TEXTS, "NAME=VALUE", "a header whose value is a string (may be repeated)",
         .option = NULL},
        {"message-id", CLI_TEXT, "ID",
         "with --lines, line 7 gets ID-7, so that a consumer can drop what a second run repeats "
         "(default: a random id for each)",
         .option = NULL},
        {"correlation-id", CLI_TEXT, "ID", "the property correlation_id", .option = NULL},
        {"content-type", CLI_TEXT, "TYPE", "such as application/json", .option = NULL},
        {"content-encoding", CLI_TEXT, "NAME", "such as gzip", .option = NULL},
        {"type", CLI_TEXT, "NAME", "the property type, such as order.placed", .option = NULL},
        {"reply-to", CLI_TEXT, "QUEUE", "the property reply_to", .option = NULL},
        {"app-id", CLI_TEXT, "NAME", "the property app_id", .option = NULL},
        {"user-id", CLI_TEXT, "USER",
         "the property user_id, which the broker checks against the login", .option = NULL},
        {"priority", CLI_INTEGER, "N", "from 0 to 255", 0, 255, NULL},
        {"expiration", CLI_DURATION, "D", "how long the message may wait in a queue", 1,
         10.0 * CLI_YEAR_MS, NULL},
        {0}}};

static int read_texts(amqp_basic_properties_t *all, const cli_args *args) {
    const struct {
        const char *flag;
        amqp_flags_t bit;
        amqp_bytes_t *field;
    } texts[] = {{"message-id", AMQP_BASIC_MESSAGE_ID_FLAG, &all->message_id},
                 {"correlation-id", AMQP_BASIC_CORRELATION_ID_FLAG, &all->correlation_id},
                 {"content-type", AMQP_BASIC_CONTENT_TYPE_FLAG, &all->content_type},
                 {"content-encoding", AMQP_BASIC_CONTENT_ENCODING_FLAG, &all->content_encoding},
                 {"type", AMQP_BASIC_TYPE_FLAG, &all->type},
                 {"reply-to", AMQP_BASIC_REPLY_TO_FLAG, &all->reply_to},
                 {"app-id", AMQP_BASIC_APP_ID_FLAG, &all->app_id},
                 {"user-id", AMQP_BASIC_USER_ID_FLAG, &all->user_id}};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        const char *text = cli_text(args, texts[i].flag);
        if (!text)
            continue;
        if (strlen(text) > LONGEST_TEXT)
            return cli_usage_error(args, "--%s may have at most %d bytes", texts[i].flag,
                                   LONGEST_TEXT);
        all->_flags |= texts[i].bit;
        *texts[i].field = amqp_cstring_bytes(text);
    }
    return CLI_OK;
}

static int read_headers(amqp_basic_properties_t *all, const cli_args *args) {
    amqp_table_t *headers = &all->headers;
    const char *text = NULL;
    for (size_t i = 0; (text = cli_text_at(args, "header", i)); i++) {
        amqp_bytes_t name = {strcspn(text, "="), (void *)text};
        if (name.len == 0 || name.len > LONGEST_TEXT || !text[name.len])
            return cli_usage_error(
                args, "--header must be NAME=VALUE, with a name of 1 to %d bytes", LONGEST_TEXT);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strncmp(cli_text_at(args, "header", earlier), text, name.len + 1) == 0)
                return cli_usage_error(args, "--header gives '%.*s' twice", (int)name.len, text);
        headers->entries =
            cli_must(reallocarray(headers->entries, i + 1, sizeof *headers->entries));
        headers->entries[headers->num_entries++] = (amqp_table_entry_t){
            name, {AMQP_FIELD_KIND_UTF8, {.bytes = amqp_cstring_bytes(text + name.len + 1)}}};
        all->_flags |= AMQP_BASIC_HEADERS_FLAG;
    }
    return CLI_OK;
}

int publish_properties_read(publish_properties *properties, const cli_args *args) {
    amqp_basic_properties_t *all = &properties->all;
    if (cli_has(args, "priority")) {
        all->_flags |= AMQP_BASIC_PRIORITY_FLAG;
        all->priority = (uint8_t)cli_integer(args, "priority", 0);
    }
    if (cli_has(args, "expiration")) {
        snprintf(properties->expiration, sizeof properties->expiration, "%" PRId64,
                 cli_integer(args, "expiration", 0));
        all->_flags |= AMQP_BASIC_EXPIRATION_FLAG;
        all->expiration = amqp_cstring_bytes(properties->expiration);
    }
    int exit_code = read_texts(all, args);
    return exit_code ? exit_code : read_headers(all, args);
}
