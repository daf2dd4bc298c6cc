#include "harness/api_rig.h"

#include <stdlib.h>

int api_rig_setup(void **state) {
    api_rig *rig = *state = must_alloc(sizeof *rig);
    rig->vhost = api_new_vhost(NULL);
    rig->url = broker_url_as("guest", "guest", rig->vhost.text);
    rig->client = client_connect(rig->url.text);
    return 0;
}

int api_rig_teardown(void **state) {
    api_rig *rig = *state;
    child_free(rig->last);
    child_free(rig->others[0]);
    child_free(rig->others[1]);
    client_close(rig->client);
    api_delete_vhost(rig->vhost.text);
    free(rig);
    return 0;
}

test_child *api_rig_start(const api_rig *rig, const char *const args[]) {
    test_name url = format_name("RMQRETRY_URL=%s", rig->url.text);
    test_name api = format_name("RMQRETRY_API=%s", api_url());
    return command_start(args, ARGS(url.text, api.text), NULL);
}

const char *api_rig_run(api_rig *rig, const char *const args[], int exit_code) {
    child_free(rig->last);
    rig->last = api_rig_start(rig, args);
    command_finish(rig->last, exit_code);
    return child_stdout(rig->last);
}

void api_rig_await(const api_rig *rig, const char *queue, const char *key, long value) {
    WAIT_UNTIL(api_queue_statistic(rig->vhost.text, queue, key) == value || (sleep_ms(100), false),
               PATIENCE_MS);
}

void api_rig_declare_full_queue(api_rig *rig) {
    client_declare(rig->client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 0), entry_text("x-overflow", "reject-publish")));
}
