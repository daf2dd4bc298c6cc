#include "harness/doctor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

/* You free it. */
static char *list_findings(const char *output) {
    char *list = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&list, &size);
    json_t *findings = parse_json_lines(output);
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        if (strcmp(text_at(finding, "severity"), "unchecked") != 0)
            fprintf(stream, "%s:%s ", text_at(finding, "severity"), text_at(finding, "check"));
    }
    json_decref(findings);
    fclose(stream);
    return list;
}

void doctor_check_findings(const char *output, const char *expected) {
    char *list = list_findings(output);
    if (strcmp(list, expected) != 0)
        fail_test("expected \"%s\", found \"%s\":\n%s", expected, list, output);
    free(list);
}

void doctor_expect_with(test_desk *desk, const char *const args[], const char *expected) {
    doctor_check_findings(desk_run(desk, args, strstr(expected, "loss:") ? 1 : 0), expected);
}

void doctor_expect(test_desk *desk, const char *queue, const char *expected) {
    doctor_expect_with(desk, ARGS("doctor", queue, "--json"), expected);
}

static bool is_clean(test_desk *desk, const char *queue) {
    test_child *doctor = desk_start_command(desk, ARGS("doctor", queue));
    bool clean = child_wait(doctor, PATIENCE_MS) == 0;
    child_free(doctor);
    return clean;
}

void doctor_run_commands(test_desk *desk) {
    char *script = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&script, &size);
    fputs("set -e\nrabbitmqctl() { \"$RMQRETRY_BROKER_CTL\" ctl \"$@\"; }\n"
          "rmqretry() { \"$RMQRETRY_CLI\" \"$@\"; }\n",
          stream);
    json_t *findings = parse_json_lines(child_stdout(desk->last));
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *commands = json_object_get(json_array_get(findings, i), "commands");
        for (size_t j = 0; j < json_array_size(commands); j++) {
            const char *command = json_string_value(json_array_get(commands, j));
            if (fflush(stream) == 0 && !strstr(script, command))
                fprintf(stream, "%s\n", command);
        }
    }
    json_decref(findings);
    fclose(stream);
    test_name url = format_name("RMQRETRY_URL=%s", desk->url.text);
    test_child *shell = child_spawn(ARGS("bash", "-c", script), ARGS(url.text), NULL);
    /* Each rabbitmqctl starts an Erlang machine, and there can be a dozen. */
    if (child_wait(shell, 10 * (int64_t)PATIENCE_MS) != 0)
        fail_test("%s\nfailed: %.4000s", script, child_stderr(shell));
    child_free(shell);
    free(script);
}

/* An import of definitions goes on after its command has ended. */
void doctor_mend(test_desk *desk, const char *queue) {
    doctor_run_commands(desk);
    WAIT_UNTIL(is_clean(desk, queue), PATIENCE_MS);
}
