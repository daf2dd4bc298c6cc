#include "support/broker.h"

#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_ARGS = 32, CONTROL_TIMEOUT_MS = 600000 };

const char *broker_url(void) { return must_getenv("RMQRETRY_URL"); }

const char *broker_tls_url(void) { return must_getenv("RMQRETRY_TLS_URL"); }

int broker_major_version(void) {
    return (int)strtol(must_getenv("RMQRETRY_BROKER_VERSION"), NULL, 10);
}

bool broker_is_at_least(const char *version) {
    return strverscmp(must_getenv("RMQRETRY_BROKER_VERSION"), version) >= 0;
}

const char *broker_node_url(int node) {
    test_name variable = format_name("RMQRETRY_URL_%d", node);
    return must_getenv(variable.text);
}

int broker_node_port(int node) {
    return (int)strtol(strrchr(broker_node_url(node), ':') + 1, NULL, 10);
}

test_name broker_url_as(const char *user, const char *password, const char *vhost) {
    return format_name("amqp://%s:%s@127.0.0.1:%d/%s", user, password, broker_node_port(1),
                       strcmp(vhost, "/") == 0 ? "%2F" : vhost);
}

test_name broker_url_via(int port) { return format_name("amqp://guest:guest@127.0.0.1:%d", port); }

test_name broker_tls_file(const char *file) {
    return format_name("%s/%s", must_getenv("RMQRETRY_TLS_DIR"), file);
}

static char *control(int node, const char *action, const char *const args[]) {
    test_name number = format_name("%d", node);
    const char *argv[MAX_ARGS] = {must_getenv("RMQRETRY_BROKER_CTL")};
    size_t n = 1;
    if (node != ALL_NODES) {
        argv[n++] = "-n";
        argv[n++] = number.text;
    }
    argv[n++] = action;
    for (; args && *args; args++) {
        if (n == MAX_ARGS - 1)
            fail_test("too many arguments for broker-ctl");
        argv[n++] = *args;
    }
    test_child *child = child_spawn(argv, NULL, NULL);
    if (child_wait(child, CONTROL_TIMEOUT_MS) != 0)
        fail_test("broker-ctl %s failed:\n%s%s", action, child_stdout(child), child_stderr(child));
    char *output = strdup(child_stdout(child));
    child_free(child);
    if (!output)
        fail_test("out of memory");
    return output;
}

void broker_ctl(const char *const args[]) { free(broker_ctl_output(args)); }

char *broker_ctl_output(const char *const args[]) { return control(1, "ctl", args); }

void broker_stop(int node) { free(control(node, "stop", NULL)); }

void broker_kill(int node) { free(control(node, "kill", NULL)); }

void broker_start(int node) { free(control(node, "start", NULL)); }

void broker_memory_alarm(int node, bool on) {
    free(control(node, "alarm", ARGS(on ? "on" : "off")));
}

void broker_freeze(int node, bool on) { free(control(node, "freeze", ARGS(on ? "on" : "off"))); }

void broker_isolate(int node, bool on) { free(control(node, "isolate", ARGS(on ? "on" : "off"))); }

void broker_replace_disk(int node) { free(control(node, "replace-disk", NULL)); }
