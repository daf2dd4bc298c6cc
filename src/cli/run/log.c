#include "cli/run/log.h"

#include "cli/output/output.h"

#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

static amqp_bytes_t id_of(const rmqr_message *message) {
    return message ? RUN_PROPERTY(message, AMQP_BASIC_MESSAGE_ID_FLAG, message_id)
                   : amqp_empty_bytes;
}

static void write_json(const char *time, const char *queue, const rmqr_event *event) {
    json_t *line = json_pack("{ss ss so so}", "time", time, "event", event->name, "queue",
                             cli_json_text(queue), "text", cli_json_text(event->text));
    if (id_of(event->message).len)
        json_object_set_new(line, "message_id", cli_json_string(id_of(event->message)));
    if (event->message)
        json_object_set_new(line, "attempt", json_integer(rmqr_message_attempt(event->message)));
    if (event->target)
        json_object_set_new(line, "target", cli_json_text(event->target));
    if (event->failure_id)
        json_object_set_new(line, "id", cli_json_text(event->failure_id));
    if (event->failure_class)
        json_object_set_new(line, "class", cli_json_text(event->failure_class));
    if (event->code) {
        json_object_set_new(line, "code", json_integer(event->code));
        json_object_set_new(line, "reason", cli_json_text(rmqr_message_reason(event->message)));
    }
    if (event->delay_ms)
        json_object_set_new(line, "delay_ms", json_integer(event->delay_ms));
    cli_print_json(stderr, line);
}

static void write_text(const char *time, const rmqr_event *event) {
    /* The library's text about a copy has the id already, and in the same form. */
    char *id = cli_safe_text(id_of(event->target ? NULL : event->message), 0);
    char *text = cli_safe_text(amqp_cstring_bytes(event->text), 0);
    fprintf(stderr, "%s %s %s%s%s%s\n", time, event->name, *id ? "(" : "", id, *id ? ") " : "",
            text);
    free(text);
    free(id);
}

static void write_line(const cli_args *args, const rmqr_event *event) {
    struct timespec now;
    struct tm parts;
    char time[48];
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length = strftime(time, sizeof time, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    snprintf(time + length, sizeof time - length, ".%03ldZ", now.tv_nsec / 1000000);
    if (cli_has(args, "json"))
        write_json(time, args->operands[0], event);
    else
        write_text(time, event);
}

void run_log(const cli_args *args, const char *name, const rmqr_message *message,
             const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    write_line(args, &(rmqr_event){.name = name,
                                   .message = message,
                                   .text = cli_must(length < 0 ? NULL : text)});
    free(text);
}

void run_log_event(const rmqr_event *event, void *args) {
    /* The text about a message quotes the program, whose words are not ours to change. */
    char *reworded = event->message ? NULL : cli_name_flags(args, event->text);
    rmqr_event shown = *event;
    shown.text = reworded ? reworded : event->text;
    write_line(args, &shown);
    free(reworded);
}
