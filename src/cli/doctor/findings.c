#include "cli/doctor/findings.h"

#include "cli/flags/command.h"

#include <stdlib.h>
#include <string.h>

enum { SEVERITIES = RMQR_SEVERITY_UNCHECKED + 1, NAMES_SHOWN = 3, WIDTH = 96 };

static const struct {
    const char *name, *label;
} severities[SEVERITIES] = {[RMQR_SEVERITY_LOSS] = {"loss", "CAN LOSE MESSAGES"},
                            [RMQR_SEVERITY_ADVICE] = {"advice", "ADVICE"},
                            [RMQR_SEVERITY_UNCHECKED] = {"unchecked", "NOT CHECKED"}};

static bool says_the_same(const json_t *a, const json_t *b) {
    const char *const keys[] = {"check", "severity", "text", "fix"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (!json_equal(json_object_get(a, keys[i]), json_object_get(b, keys[i])))
            return false;
    return true;
}

json_t *cli_add_finding(json_t *findings, rmqr_finding finding) {
    json_t *added = cli_keep(json_pack("{ss ss s[] so so s[]}", "check", finding.check, "severity",
                                       severities[finding.severity].name, "queues", "text",
                                       cli_json_text(finding.text), "fix",
                                       cli_json_text(finding.fix), "commands"));
    size_t place = 0;
    while (place < json_array_size(findings) &&
           !says_the_same(json_array_get(findings, place), added))
        place++;
    if (place == json_array_size(findings))
        json_array_append(findings, added);
    added = json_array_get(findings, place);
    cli_array_add_text(json_object_get(added, "queues"), finding.queue);
    return added;
}

void cli_add_command(json_t *finding, const char *pattern, const char *const words[]) {
    const char *line = "";
    for (; *words; words++) {
        int length = (int)strcspn(pattern, "@");
        line = cli_keep_format("%s%.*s%s", line, length, pattern,
                               cli_keep_text(cli_shell_word(*words)));
        pattern += length + 1;
    }
    cli_array_add_text(json_object_get(finding, "commands"),
                       cli_keep_format("%s%s", line, pattern));
}

/* RabbitMQ 4.2 does not read stdin here, and a packaged rabbitmqctl runs as another user. */
void cli_add_import(json_t *finding, const json_t *definitions) {
    cli_add_command(
        finding,
        "f=$(mktemp) && printf %s @ >\"$f\" && chmod 644 \"$f\" && "
        "rabbitmqctl import_definitions \"$f\" && rm \"$f\"",
        CLI_WORDS(cli_keep_text(json_dumps(definitions, JSON_COMPACT | JSON_ENSURE_ASCII))));
}

static void print_sentence(const char *start, const char *text) {
    char *safe = cli_safe_text(amqp_cstring_bytes(text), 0);
    if (*safe >= 'a' && *safe <= 'z')
        *safe = (char)(*safe - 'a' + 'A');
    cli_print_wrapped(cli_keep_format("%s%s.", start, safe), printf("  "), WIDTH);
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
    print_sentence("To do: ", cli_string_at(finding, "fix"));
    for (size_t i = 0; i < json_array_size(commands); i++)
        printf("    %s\n", json_string_value(json_array_get(commands, i)));
    putchar('\n');
}

size_t cli_print_findings(const json_t *findings, bool as_json) {
    size_t counts[SEVERITIES] = {0};
    for (size_t severity = 0; severity < SEVERITIES; severity++)
        for (size_t i = 0; i < json_array_size(findings); i++) {
            json_t *finding = json_array_get(findings, i);
            if (!cli_string_is(finding, "severity", severities[severity].name))
                continue;
            counts[severity]++;
            if (as_json)
                cli_print_json(stdout, json_incref(finding));
            else
                print_finding(finding, severities[severity].label);
        }
    if (!as_json)
        printf("Findings that can lose messages: %zu. Advice: %zu. Not checked: %zu.\n",
               counts[RMQR_SEVERITY_LOSS], counts[RMQR_SEVERITY_ADVICE],
               counts[RMQR_SEVERITY_UNCHECKED]);
    return counts[RMQR_SEVERITY_LOSS];
}
