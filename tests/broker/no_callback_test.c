/* What a program with no event callback prints. This one starts itself as that program. */
#include "harness/loop_rig.h"

#include <err.h>
#include <string.h>

static const char *const ways[] = {"worker", "consumer", "engine", "declare", "scan"};
static rmqr_error error;
static rmqr_worker *worker;
static bool retried, asks_for_too_long;

static void check(bool succeeded) {
    if (!succeeded)
        errx(1, "%s", error.text);
}

static int handle(rmqr_message *message, void *context) {
    if (rmqr_message_attempt(message) > 1) {
        retried = true;
        rmqr_worker_stop(worker);
    } else if (asks_for_too_long) {
        rmqr_retry_after_ms(message, 3600000);
    }
    return scripted_handler(message, context);
}

static void run_consumer(const rmqr_options *options, const char *queue) {
    rmqr_consumer *consumer = rmqr_consumer_new(options, &error);
    check(consumer);
    amqp_connection_state_t connection = loop_connect(broker_url(), 0, 0);
    amqp_basic_consume(connection, CLIENT_CHANNEL, amqp_cstring_bytes(queue), amqp_empty_bytes,
                       false, false, false, amqp_empty_table);
    while (!retried)
        check(rmqr_consume(consumer, connection, CLIENT_CHANNEL, -1, NULL, &error) !=
              RMQR_CONSUME_FAILED);
    check(rmqr_consumer_finish(consumer, connection, &error) == RMQR_OK);
    rmqr_consumer_free(consumer);
    plain_close(connection);
}

static int act_as_program(const char *way, const char *queue, const char *mode) {
    rmqr_options *options = scripted_options(broker_url(), queue);
    rmqr_options_set_handler(options, handle, NULL);
    rmqr_options_set_delay_list_ms(options, &(int64_t){SCENE_DELAY_MS}, 1);
    asks_for_too_long = strcmp(mode, "capped") == 0;
    if (strcmp(mode, "silent") == 0)
        rmqr_options_set_event_callback(options, NULL, NULL);
    if (strcmp(way, "worker") == 0) {
        worker = rmqr_worker_new(options, &error);
        check(worker && rmqr_worker_run(worker, &error) == RMQR_OK);
        rmqr_worker_free(worker);
    } else if (strcmp(way, "consumer") == 0) {
        run_consumer(options, queue);
    } else if (strcmp(way, "engine") == 0) {
        rmqr_engine *engine = rmqr_engine_new(options, &error);
        check(engine);
        rmqr_engine_free(engine);
    } else if (strcmp(way, "declare") == 0) {
        check(rmqr_queues_declare(options, &error) == RMQR_OK);
    } else {
        rmqr_scan *scan = rmqr_scan_new(options);
        check(rmqr_scan_replay(scan, &error) == RMQR_OK);
        rmqr_scan_free(scan);
    }
    rmqr_options_free(options);
    return 0;
}

/* `words` is NULL if it must print nothing. The program meets a poison message and a retry. */
static void expect_output(test_scene *scene, const char *way, const char *mode, const char *words) {
    if (strcmp(way, "worker") == 0 || strcmp(way, "consumer") == 0) {
        scene_send(scene, "poison");
        scene_send(scene, "flaky");
    }
    test_child *program =
        child_spawn(ARGS("/proc/self/exe", way, scene->queue.text, mode), NULL, NULL);
    command_finish(program, 0);
    if (words) {
        assert_contains(child_stderr(program), "rmqretry: warning ");
        assert_contains(child_stderr(program), words);
    } else {
        assert_string_equal(child_stderr(program), "");
    }
    assert_string_equal(child_stdout(program), "");
    child_free(program);
}

static void a_sound_set_up_prints_nothing(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, SCENE_DELAY_MS);
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
        expect_output(scene, ways[i], "default", NULL);
}

static void a_queue_that_drops_messages_is_warned_of_unless_silenced(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, SCENE_DELAY_MS);
    scene_redeclare(scene, TABLE(entry_int("x-max-length", 1000)));
    for (size_t i = 0; strcmp(ways[i], "scan") != 0; i++) {
        expect_output(scene, ways[i], "default", "deletes its oldest message");
        expect_output(scene, ways[i], "silent", NULL);
    }
}

static void a_replay_that_changes_the_routing_key_is_warned_of(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_keep_routing_key(scene->options, true);
    scene_fixed_delay(scene, 1, SCENE_DELAY_MS);
    scene_start(scene);
    client_bind(scene->client, scene->queue.text, "amq.direct", scene->dlq.text);
    client_publish(scene->client, "amq.direct", scene->dlq.text, NULL,
                   amqp_cstring_bytes("poison"));
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    scene_stop(scene);
    expect_output(scene, "scan", "default", "routing key");
}

static void a_retry_whose_delay_is_capped_is_warned_of(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, SCENE_DELAY_MS);
    scene_send(scene, "flaky");
    test_child *program =
        child_spawn(ARGS("/proc/self/exe", "worker", scene->queue.text, "capped"), NULL, NULL);
    command_finish(program, 0);
    assert_contains(child_stderr(program), "rmqretry: delay_capped ");
    child_free(program);
}

int main(int argc, char **argv) {
    if (argc == 4)
        return act_as_program(argv[1], argv[2], argv[3]);
    const struct CMUnitTest tests[] = {
        ONE_WAY(a_sound_set_up_prints_nothing, WAY_WORKER),
        ONE_WAY(a_queue_that_drops_messages_is_warned_of_unless_silenced, WAY_WORKER),
        ONE_WAY(a_replay_that_changes_the_routing_key_is_warned_of, WAY_WORKER),
        ONE_WAY(a_retry_whose_delay_is_capped_is_warned_of, WAY_WORKER),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
