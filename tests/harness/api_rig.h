/* A vhost of its own with the management API, as the state of a cmocka test of the command. */
#ifndef HARNESS_API_RIG_H
#define HARNESS_API_RIG_H

#include "harness/command.h"
#include "support/api.h"
#include "support/broker.h"
#include "support/client.h"
#include "support/wait.h"

typedef struct {
    test_name vhost, url;
    test_client *client;
    test_child *last;      /* of api_rig_run */
    test_child *others[2]; /* freed with the rest */
} api_rig;

int api_rig_setup(void **state);
int api_rig_teardown(void **state);
#define API_TEST(test) cmocka_unit_test_setup_teardown(test, api_rig_setup, api_rig_teardown)

/* Starts the command with the vhost in RMQRETRY_URL and RMQRETRY_API. */
test_child *api_rig_start(const api_rig *rig, const char *const args[]);

/* Runs it to its end, and returns its stdout. That and rig->last last until the next run. */
const char *api_rig_run(api_rig *rig, const char *const args[], int exit_code);

/* Waits until the API's figure, such as "messages", has this value. */
void api_rig_await(const api_rig *rig, const char *queue, const char *key, long value);

/* A classic queue "orders" that is full, so that the broker holds the retries that fall due. */
void api_rig_declare_full_queue(api_rig *rig);

#endif
