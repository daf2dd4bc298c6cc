/* rmqretry show. */
#include "cli/dlq/packing.h"
#include "cli/dlq/print.h"
#include "cli/export/format.h"

#include <stdlib.h>
#include <string.h>

enum { HEX_ROW = 16, HEX_MOST = 1024, DEEPEST_INDENT = 40, MOST_ATTEMPTS = 64 };

static void print_line(const char *label, amqp_bytes_t value) {
    printf("%-14s", label);
    cli_print_safe(stdout, value.len ? value : amqp_cstring_bytes("-"));
    putchar('\n');
}

static void print_text(const char *label, const char *value) {
    print_line(label, amqp_cstring_bytes(value));
}

/* Text as it is; numbers, decimals and binary values as in an export. */
static void print_value(json_t *value) {
    char *dump = json_is_string(value) ? NULL : cli_must(json_dumps(value, JSON_ENCODE_ANY));
    cli_print_safe(stdout, amqp_cstring_bytes(dump ? dump : json_string_value(value)));
    free(dump);
}

static void print_fields(json_t *fields, int indent) {
    for (size_t i = 0; i < json_array_size(fields); i++) {
        json_t *field = json_array_get(fields, i);
        json_t *key = json_object_get(field, "key");
        json_t *value = json_object_get(field, "value");
        printf("%*s", indent < DEEPEST_INDENT ? indent : DEEPEST_INDENT, "");
        if (key)
            print_value(key);
        else
            printf("[%zu]", i);
        printf(" (%s):%s", json_string_value(json_object_get(field, "type")),
               json_is_array(value) ? "" : " ");
        if (!json_is_array(value))
            print_value(value);
        putchar('\n');
        print_fields(value, indent + 2);
    }
}

static void print_hex(amqp_bytes_t body) {
    const unsigned char *bytes = body.bytes;
    for (size_t row = 0; row < body.len && row < HEX_MOST; row += HEX_ROW) {
        size_t end = row + HEX_ROW < body.len ? row + HEX_ROW : body.len;
        printf("%04zx ", row);
        for (size_t i = row; i < end; i++)
            printf(" %02x", bytes[i]);
        printf("%*s", (int)(3 * (row + HEX_ROW - end) + 2), "");
        for (size_t i = row; i < end; i++)
            putchar(bytes[i] >= ' ' && bytes[i] <= '~' ? bytes[i] : '.');
        putchar('\n');
    }
    if (body.len > HEX_MOST)
        printf("... and %zu more; --json has them all\n", body.len - HEX_MOST);
}

static void print_body(const rmqr_letter *letter) {
    dlq_plain_body plain = dlq_plain_body_of(letter);
    amqp_bytes_t body = plain.text;
    json_t *exported = cli_must(dlq_bytes_to_json(body));
    bool is_text = json_is_string(exported);
    json_decref(exported);
    printf("\nBody (%zu byte%s%s", body.len, cli_plural(body.len), is_text ? "" : ", binary");
    if (plain.unpacked)
        printf(", unpacked from %zu", letter->body.len);
    if (plain.problem)
        printf("; as stored, because %s", plain.problem);
    puts("):");
    if (!is_text) {
        print_hex(body);
    } else if (body.len) {
        cli_print_safe_lines(stdout, body);
        if (((const char *)body.bytes)[body.len - 1] != '\n')
            putchar('\n');
    }
    free(plain.unpacked);
}

/* What the last replay has recorded, if there was one. */
static void print_replay(const json_t *headers) {
    static const char *const lines[][2] = {{"Replayed by:", "x-replayed-by"},
                                           {"Replayed at:", "x-replayed-at"},
                                           {"Replay note:", "x-replay-note"},
                                           {"Edited by:", "x-edited-by"}};
    for (size_t line = 0; line < sizeof lines / sizeof *lines; line++)
        for (size_t i = 0; i < json_array_size(headers); i++)
            if (cli_string_is(json_array_get(headers, i), "key", lines[line][1]))
                print_text(lines[line][0], cli_string_at(json_array_get(headers, i), "value"));
}

static void print_attempts(const rmqr_letter *letter) {
    rmqr_attempt attempts[MOST_ATTEMPTS];
    size_t count = rmqr_history_read(letter->properties, attempts, MOST_ATTEMPTS);
    if (count > 0)
        puts("\nAttempts:");
    for (const rmqr_attempt *one = attempts; one < attempts + count; one++) {
        printf("  %d  %s  ", one->number, dlq_format_time(one->failed_at_ms).text);
        cli_print_safe(stdout, amqp_cstring_bytes(one->failed_by));
        printf("  code %d: ", one->code);
        cli_print_safe(stdout, amqp_cstring_bytes(one->reason));
        putchar('\n');
    }
}

/* An export has only the header, since earlier versions refuse a file with a key that is new. */
static void add_history(json_t *record, const rmqr_letter *letter) {
    rmqr_attempt attempts[MOST_ATTEMPTS];
    size_t count = rmqr_history_read(letter->properties, attempts, MOST_ATTEMPTS);
    if (count == 0)
        return;
    json_t *history = json_array();
    for (const rmqr_attempt *one = attempts; one < attempts + count; one++)
        json_array_append_new(
            history, json_pack("{s:i, s:o, s:i, s:s, s:s}", "attempt", one->number, "failed_at",
                               dlq_time_json(one->failed_at_ms), "code", one->code, "failed_by",
                               one->failed_by, "reason", one->reason));
    json_object_set_new(record, "history", history);
}

static bool show_letter(const rmqr_letter *letter, void *context) {
    size_t *shown = context;
    if (++*shown > 1)
        puts("\n----\n");
    json_t *record = dlq_letter_record(letter);
    json_t *headers = json_object_get(record, "headers");
    print_text("Id:", letter->id);
    print_text("Queue:", letter->queue);
    print_text("Class:", letter->failure_class);
    print_text("Reason:", letter->reason);
    printf("%-14s%d\n%-14s%d\n%-14s%d\n", "Code:", letter->code, "Retries:", letter->retry_count,
           "Replays:", letter->replay_count);
    print_replay(headers);
    print_text("Failed:", dlq_format_time(letter->failed_at_ms).text);
    print_text("First failed:", dlq_format_time(letter->first_failed_at_ms).text);
    print_line("Exchange:", letter->exchange);
    print_line("Routing key:", letter->routing_key);
    print_attempts(letter);

    json_t *properties = json_object_get(record, "properties");
    if (json_object_size(properties))
        puts("\nProperties:");
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at)) {
        printf("  %s: ", json_object_iter_key(at));
        print_value(json_object_iter_value(at));
        putchar('\n');
    }
    if (json_array_size(headers))
        puts("\nHeaders:");
    print_fields(headers, 2);
    print_body(letter);
    json_decref(record);
    fflush(stdout);
    return cli_stdout_ok();
}

static bool show_json(const rmqr_letter *letter, void *unused) {
    (void)unused;
    json_t *record = dlq_letter_record(letter);
    add_history(record, letter);
    cli_print_json(stdout, record);
    fflush(stdout); /* the rest of a long DLQ is still to be searched */
    return cli_stdout_ok();
}

static int show(const cli_args *args) {
    size_t shown = 0;
    return dlq_scan_look(&(dlq_scan){.args = args,
                                     .id = args->operands[1],
                                     .on_letter = cli_has(args, "json") ? show_json : show_letter,
                                     .context = &shown});
}

const cli_command cli_show = {
    .name = "show",
    .operands = "DLQ ID",
    .summary = "show a dead letter in full",
    .description =
        "Shows a letter's failure, attempts, properties, headers and body, and leaves it in the "
        "DLQ. Duplicates share an id, and all are shown. Control characters appear as "
        "escapes such as \\x1b, and a binary body in hex. A gzip or deflate body is unpacked, but "
        "--json has it as it is stored.",
    .example = "rmqretry show orders.dlq \"$id\"\n"
               "rmqretry show orders.dlq \"$id\" --json | jq -j .body",
    .groups = {&(const cli_flag_group){
                   "Output",
                   (const cli_flag[]){
                       {"json", CLI_SWITCH, NULL,
                        "one line in the format of export, with the attempts as history",
                        .option = NULL},
                       {0}}},
               &dlq_filter_flags_but_id, &cli_api_flags},
    .run = show,
};
