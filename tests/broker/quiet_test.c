/* What a healthy worker leaves in the broker's log and in its metadata, which operators watch. */
#include "harness/scene.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOG_MARK "end-of-the-log"

/* What the library has sent, over all of its connections. */
static atomic_int looks, writes, scratch_queues, witnesses_bound;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
int __real_amqp_send_frame(amqp_connection_state_t connection, const amqp_frame_t *frame);
int __wrap_amqp_send_frame(amqp_connection_state_t connection, const amqp_frame_t *frame);
/* NOLINTEND(bugprone-reserved-identifier) */

static void count_method(amqp_method_t method) {
    const amqp_queue_declare_t *queue = method.decoded;
    const amqp_exchange_declare_t *exchange = method.decoded;
    if (method.id == AMQP_QUEUE_DECLARE_METHOD) {
        looks += queue->passive;
        writes += !queue->passive;
        scratch_queues += bytes_contain(queue->queue, ".probe");
    } else if (method.id == AMQP_EXCHANGE_DECLARE_METHOD) {
        writes += !exchange->passive;
    } else if (method.id == AMQP_QUEUE_BIND_METHOD) {
        writes++;
        witnesses_bound +=
            bytes_contain(((amqp_queue_bind_t *)method.decoded)->exchange, ".bound.");
    } else {
        writes += method.id == AMQP_QUEUE_DELETE_METHOD || method.id == AMQP_EXCHANGE_DELETE_METHOD;
    }
}

int __wrap_amqp_send_frame(amqp_connection_state_t connection, const amqp_frame_t *frame) {
    if (frame->frame_type == AMQP_FRAME_METHOD)
        count_method(frame->payload.method);
    return __real_amqp_send_frame(connection, frame);
}

/* The lines between the last two marks, or -1 if `mark` is not in the log yet. */
static int lines_before(const test_scene *scene, const char *mark) {
    FILE *log = fopen(format_name("%s/node1/log", must_getenv("RMQRETRY_BROKER_DIR")).text, "r");
    assert_non_null(log);
    test_name vhost = format_name("'%s'", scene->vhost.text);
    char *line = NULL;
    size_t size = 0;
    int lines = 0, found = -1;
    while (found < 0 && getline(&line, &size, log) > 0) {
        if (!strstr(line, "[error]") || !strstr(line, vhost.text))
            continue;
        /* A refusal has two lines, and the second names the queue. */
        found = strstr(line, mark) ? lines - 1 : -1;
        lines = strstr(line, LOG_MARK) ? 0 : lines + 1;
    }
    free(line);
    fclose(log);
    return found;
}

/* Since the last call. The log is written in order, so a refusal of our own marks its end. */
static int new_error_lines(test_scene *scene) {
    test_name mark = unique_name(LOG_MARK);
    assert_int_equal(client_depth(scene->client, mark.text), -1);
    int lines = -1;
    WAIT_UNTIL((lines = lines_before(scene, mark.text)) >= 0, PATIENCE_MS);
    return lines;
}

static bool exists(const test_scene *scene, const char *kind, const char *name) {
    json_t *found =
        api_call("GET", format_name("%s/%s/%s", kind, scene->vhost.text, name).text, NULL);
    json_decref(found);
    return found;
}

static void await_settled(const test_scene *scene) {
    WAIT_UNTIL(exists(scene, "exchanges", "orders.dlq.sentinel"), 2 * PATIENCE_MS);
}

/* Several rounds of everything that an idle worker does. */
static void await_looks(int workers) {
    int enough = looks + workers * 12;
    WAIT_UNTIL(looks >= enough, 2 * PATIENCE_MS);
}

/* Until it has the depths, which a busy machine can hold up. */
static void scrape(test_scene *scene, const char *present, const char *absent) {
    char *text = NULL;
    WAIT_UNTIL((free(text), text = rmqr_worker_metrics(consumer_worker(scene->consumer), NULL),
                strstr(text, "rmqretry_depths_up{queue=\"orders\"} 1")),
               PATIENCE_MS);
    assert_contains(text, present);
    assert_lacks(text, absent);
    free(text);
}

static test_scene *default_scene(const char *default_queue_type) {
    test_scene *scene = scene_new_in_vhost(WAY_WORKER, default_queue_type);
    scene_reset_options(scene, NULL);
    return scene;
}

enum { CREATED, QUORUM_BY_DEFAULT, BOUND, SITES_DLQ, KEYED, SET_UPS, WITH_BINDINGS = 2 };

/* All at once, so that they share the wait for the sentinel's lead. */
static void starts_are_quiet_and_a_settled_worker_only_reads(void **state) {
    (void)state;
    test_scene *scenes[SET_UPS];
    for (int i = 0; i < SET_UPS; i++)
        scenes[i] = default_scene(i == QUORUM_BY_DEFAULT ? "quorum" : NULL);
    client_declare(scenes[BOUND]->client, "orders", QUEUE_QUORUM, amqp_empty_table);
    client_declare_exchange(scenes[BOUND]->client, "shop", "topic");
    rmqr_options_add_binding(scenes[BOUND]->options, "shop", NULL, "order.*");
    rmqr_options_set_copy_exchange(scenes[BOUND]->options, "orders.x");
    client_declare(scenes[SITES_DLQ]->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    client_declare(scenes[SITES_DLQ]->client, "orders.dlq", QUEUE_CLASSIC, amqp_empty_table);
    client_declare_exchange(scenes[KEYED]->client, "dead", "topic");
    client_declare(scenes[KEYED]->client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_text("x-dead-letter-exchange", "dead")));
    for (int i = 0; i < SET_UPS; i++)
        scene_start(scenes[i]);
    for (int i = 0; i < SET_UPS; i++) {
        await_settled(scenes[i]);
        assert_in_range(new_error_lines(scenes[i]), 2, i == KEYED ? 12 : 8);
        scene_stop(scenes[i]);
        scene_start(scenes[i]);
    }

    WAIT_UNTIL(witnesses_bound == 2 * WITH_BINDINGS, PATIENCE_MS);
    await_looks(SET_UPS);
    writes = 0;
    await_looks(SET_UPS);
    assert_int_equal(writes, 0);
    assert_int_equal(scratch_queues, 0);

    for (int i = 0; i < SET_UPS; i++) {
        assert_in_range(new_error_lines(scenes[i]), 0, 4);
        scrape(scenes[i],
               i == KEYED ? "\"orders.retry.keyed.1200\"} 0" : "\"orders.retry.1200\"} 0",
               ".high.");
        assert_int_equal(new_error_lines(scenes[i]), 0);
        scene_free(scenes[i]);
    }
}

static void a_scrape_does_not_ask_about_missing_queues(void **state) {
    (void)state;
    test_scene *scene = default_scene(NULL);
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    client_delete(scene->client, "orders.retry.1200");
    client_delete(scene->client, "orders.dlq");
    rmqr_options_set_declare(scene->options, false);
    scene_start(scene);
    new_error_lines(scene);
    scrape(scene, "\"orders.retry.2400\"} 0", "\"orders.dlq\"");
    assert_int_equal(new_error_lines(scene), 0);
    scene_free(scene);
}

static void a_worker_with_the_fewest_permissions_is_quiet_too(void **state) {
    (void)state;
    test_scene *scene = default_scene(NULL);
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    test_name user = unique_name("user");
    api_set_user(user.text, "pw", "");
    api_set_permissions(scene->vhost.text, user.text, "^$", "^amq[.]default$",
                        "^orders([.]suspect)?$");
    scene_reset_options(scene, broker_url_as(user.text, "pw", scene->vhost.text).text);
    rmqr_options_set_declare(scene->options, false);
    new_error_lines(scene);
    scene_start(scene);
    assert_in_range(new_error_lines(scene), 0, 4);

    /* The first scrape finds out that it may not read these queues. */
    scrape(scene, "\"orders.dlq\"} 0", ".high.");
    new_error_lines(scene);
    scrape(scene, "\"orders.dlq\"} 0", ".high.");
    assert_int_equal(new_error_lines(scene), 0);
    scene_free(scene);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(starts_are_quiet_and_a_settled_worker_only_reads),
        cmocka_unit_test(a_scrape_does_not_ask_about_missing_queues),
        cmocka_unit_test(a_worker_with_the_fewest_permissions_is_quiet_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
