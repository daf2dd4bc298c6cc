#include "harness/accounts.h"

#include <stdlib.h>

static rmqr_handler numbered_handler;
static atomic_int at_work[ACCOUNTS], out_of_turn;

static int number_of(const rmqr_message *message) {
    const amqp_bytes_t body = rmqr_message_body(message);
    return (int)strtol(format_name("%.*s", (int)body.len, (const char *)body.bytes).text, NULL, 10);
}

static amqp_bytes_t account_of(const rmqr_message *message, void *context) {
    (void)context;
    static const char names[ACCOUNTS + 1] = "abcdefghijklmnopqrst";
    return (amqp_bytes_t){1, (void *)&names[number_of(message) % ACCOUNTS]};
}

static int handle(rmqr_message *message, void *context) {
    test_scene *scene = context;
    const int number = number_of(message);
    if (at_work[number % ACCOUNTS]++ > 0 ||
        (number >= ACCOUNTS && scene->successes[number - ACCOUNTS] == 0))
        out_of_turn++;
    const int code = numbered_handler(message, scene);
    at_work[number % ACCOUNTS]--;
    return code;
}

void accounts_begin(test_scene *scene) {
    out_of_turn = 0;
    numbered_handler = scene->handler;
    scene->handler = handle;
    scene->context = scene;
    rmqr_options_set_order_callback(scene->options, account_of, NULL);
}

void accounts_declare(test_scene *scene) {
    client_delete(scene->client, scene->queue.text);
    rmqr_options_set_create_quorum(scene->options, scene->type == QUEUE_QUORUM);
    rmqr_error error;
    if (rmqr_queues_declare(scene->options, &error))
        fail_test("%s", error.text);
}

void accounts_expect_order(test_scene *scene, int count) {
    WAIT_UNTIL(scene_succeeded(scene, count) == count, 4 * PATIENCE_MS);
    assert_int_equal(out_of_turn, 0);
    assert_int_equal(scene_copies(scene), 0);
}
