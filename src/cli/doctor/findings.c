#include "cli/doctor/findings.h"

#include "cli/api/api.h"
#include "cli/output/output.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { SEVERITIES = RMQR_SEVERITY_UNCHECKED + 1, NAMES_SHOWN = 3, WIDTH = 96 };

static const struct {
    const char *name, *label;
} severities[SEVERITIES] = {[RMQR_SEVERITY_LOSS] = {"loss", "CAN LOSE MESSAGES"},
                            [RMQR_SEVERITY_ADVICE] = {"advice", "ADVICE"},
                            [RMQR_SEVERITY_UNCHECKED] = {"unchecked", "NOT CHECKED"}};

json_t *cli_add_finding(json_t *findings, rmqr_finding finding, const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    json_t *added =
        json_pack("{ss ss s[o] so so s[]}", "check", finding.check, "severity",
                  severities[finding.severity].name, "queues", cli_json_text(finding.queue), "text",
                  cli_json_text(cli_must(length < 0 ? NULL : text)), "fix",
                  cli_json_text(finding.fix), "commands");
    free(text);
    json_array_append_new(findings, added);
    return added;
}

void cli_add_command(json_t *finding, const char *pattern, const char *const words[]) {
    char *line = NULL;
    size_t size = 0;
    FILE *stream = cli_must(open_memstream(&line, &size));
    for (; *pattern; pattern++) {
        bool doubled = *pattern == '$' && pattern[1] == '$';
        pattern += doubled;
        char *word =
            *pattern == '$' && !doubled ? cli_shell_word(*words++) : cli_format("%c", *pattern);
        fputs(word, stream);
        free(word);
    }
    fclose(stream);
    json_t *commands = json_object_get(finding, "commands");
    json_t *command = cli_json_text(cli_must(line));
    if (!cli_array_holds(commands, command))
        json_array_append(commands, command);
    json_decref(command);
    free(line);
}

void cli_add_import(json_t *finding, json_t *definitions) {
    char *text = json_dumps(definitions, JSON_COMPACT | JSON_ENSURE_ASCII);
    /* RabbitMQ 4.2 does not read stdin here, and a packaged rabbitmqctl runs as another user. */
    if (text)
        cli_add_command(finding,
                        "f=$$(mktemp) && printf %s $ >\"$$f\" && chmod 644 \"$$f\" && "
                        "rabbitmqctl import_definitions \"$$f\" && rm \"$$f\"",
                        CLI_WORDS(text));
    free(text);
    json_decref(definitions);
}

static bool say_the_same(const json_t *a, const json_t *b) {
    const char *const keys[] = {"check", "text", "fix"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (!json_equal(json_object_get(a, keys[i]), json_object_get(b, keys[i])))
            return false;
    return true;
}

static void add_new_items(json_t *to, const json_t *from, const char *key) {
    const json_t *items = json_object_get(from, key);
    for (size_t i = 0; i < json_array_size(items); i++)
        if (!cli_array_holds(json_object_get(to, key), json_array_get(items, i)))
            json_array_append(json_object_get(to, key), json_array_get(items, i));
}

/* Those of one severity, with one finding for all the queues that have the same. */
static json_t *merge(const json_t *findings, const char *severity) {
    json_t *merged = json_array();
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        if (!cli_string_is(finding, "severity", severity))
            continue;
        size_t same = 0;
        while (same < json_array_size(merged) &&
               !say_the_same(json_array_get(merged, same), finding))
            same++;
        if (same == json_array_size(merged))
            json_array_append_new(merged, json_deep_copy(finding));
        add_new_items(json_array_get(merged, same), finding, "queues");
        add_new_items(json_array_get(merged, same), finding, "commands");
    }
    return merged;
}

static void print_sentence(const char *start, const char *text) {
    char *safe = cli_safe_text(amqp_cstring_bytes(text), 0);
    if (*safe >= 'a' && *safe <= 'z')
        *safe = (char)(*safe - 'a' + 'A');
    int column = printf(" %s", start);
    for (char *rest = safe; rest;) {
        const char *word = strsep(&rest, " ");
        if (column + 1 + (int)strlen(word) > WIDTH)
            column = printf("\n ") - 1;
        column += printf(" %s", word);
    }
    puts(".");
    free(safe);
}

static void print_finding(const json_t *finding, const char *label) {
    const json_t *queues = json_object_get(finding, "queues");
    const json_t *commands = json_object_get(finding, "commands");
    printf("%s (%s)", label, cli_string_at(finding, "check"));
    for (size_t i = 0; i < json_array_size(queues) && i < NAMES_SHOWN; i++) {
        fputs(i ? ", " : ": ", stdout);
        cli_print_safe(stdout, amqp_cstring_bytes(json_string_value(json_array_get(queues, i))));
    }
    if (json_array_size(queues) > NAMES_SHOWN)
        printf(" and %zu more", json_array_size(queues) - NAMES_SHOWN);
    putchar('\n');
    print_sentence("", cli_string_at(finding, "text"));
    print_sentence(" To do:", cli_string_at(finding, "fix"));
    for (size_t i = 0; i < json_array_size(commands); i++)
        printf("    %s\n", json_string_value(json_array_get(commands, i)));
    putchar('\n');
}

size_t cli_print_findings(const json_t *findings, bool as_json) {
    size_t counts[SEVERITIES];
    for (size_t severity = 0; severity < SEVERITIES; severity++) {
        json_t *merged = merge(findings, severities[severity].name);
        counts[severity] = json_array_size(merged);
        for (size_t i = 0; i < counts[severity]; i++)
            if (as_json)
                cli_print_json(stdout, json_incref(json_array_get(merged, i)));
            else
                print_finding(json_array_get(merged, i), severities[severity].label);
        json_decref(merged);
    }
    if (!as_json)
        printf("Findings that can lose messages: %zu. Advice: %zu. Not checked: %zu.\n",
               counts[RMQR_SEVERITY_LOSS], counts[RMQR_SEVERITY_ADVICE],
               counts[RMQR_SEVERITY_UNCHECKED]);
    return counts[RMQR_SEVERITY_LOSS];
}
