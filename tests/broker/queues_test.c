/* Which queues the library creates, which it leaves alone, and which it will not trust. */
#include "harness/scene.h"

/* The broker refuses a declare whose arguments differ, so these also prove an existing queue's. */
static void declare_retry_queue(test_scene *scene, const char *name, queue_type type,
                                int32_t ttl_ms) {
    client_declare(scene->client, name, type,
                   TABLE(entry_int("x-message-ttl", ttl_ms),
                         entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", scene->queue.text)));
}

static void declare_lane(test_scene *scene, const char *name, int32_t ttl_ms) {
    client_declare(scene->client, name, QUEUE_QUORUM,
                   TABLE(entry_int("x-message-ttl", ttl_ms),
                         entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", scene->queue.text),
                         entry_text("x-dead-letter-strategy", "at-least-once"),
                         entry_text("x-overflow", "reject-publish")));
}

static void retry_then_dead_letter(test_scene *scene) {
    scene_send(scene, "doomed");
    received_free(scene_dead_letter(scene, "exhausted", 1));
}

static void the_default_queues_have_the_arguments_that_lose_nothing(void **state) {
    test_scene *scene = *state;
    scene_start(scene);
    const int32_t ttls_ms[] = {1200, 2400, 4800, 8533, 9066, 9600, 16800, 17600, 18400, 19200};
    for (int i = 0; i < 10; i++) {
        assert_int_equal(client_depth(scene->client, scene_lane(scene, ttls_ms[i]).text), 0);
        declare_lane(scene, scene_lane(scene, ttls_ms[i]).text, ttls_ms[i]);
    }
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
    client_declare(scene->client, scene->dlq.text, QUEUE_QUORUM,
                   TABLE(entry_text("x-overflow", "reject-publish"),
                         entry_int("x-delivery-limit", INT32_MAX)));
    assert_int_equal(client_depth(scene->client, format_name("%s.suspect", scene->queue.text).text),
                     scene->way == WAY_WORKER ? 0 : -1);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_WARNING), 0);
    scene_finish(scene);
}

static void a_worker_creates_a_main_queue_that_a_producers_declare_matches(void **state) {
    test_scene *scene = *state;
    client_delete(scene->client, scene->queue.text);
    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    const journal_event warning = journal_await_event(scene->journal, RMQR_EVENT_WARNING, 1);
    assert_contains(warning.text.text, "did not exist, and was created");
    retry_then_dead_letter(scene);
    client_declare(scene->client, scene->queue.text, QUEUE_CLASSIC, amqp_empty_table);
    scene_finish(scene);
}

static void on_request_it_is_quorum_and_dead_letters_to_the_dlq(void **state) {
    test_scene *scene = *state;
    client_delete(scene->client, scene->queue.text);
    scene_fixed_delay(scene, 1, 20);
    rmqr_options_set_create_quorum(scene->options, true);
    scene_start(scene);
    retry_then_dead_letter(scene);
    client_declare(scene->client, scene->queue.text, QUEUE_QUORUM,
                   TABLE(entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", scene->dlq.text),
                         entry_text("x-dead-letter-strategy", "at-least-once"),
                         entry_text("x-overflow", "reject-publish")));
    scene_finish(scene);
}

static void an_existing_queue_is_untouched_and_old_retries_outlive_a_new_policy(void **state) {
    test_scene *scene = *state;
    const amqp_table_t own =
        TABLE(entry_int("x-max-length", 500), entry_int("x-delivery-limit", 9));
    client_delete(scene->client, scene->queue.text);
    client_declare(scene->client, scene->queue.text, QUEUE_QUORUM, own);
    scene_fixed_delay(scene, 1, 700);
    scene_start(scene);
    scene_send(scene, "flaky");
    journal_await_event(scene->journal, RMQR_EVENT_RETRIED, 1);
    scene_stop(scene);

    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    retry_then_dead_letter(scene);
    assert_in_range(scene_gap_ms(scene, "flaky", 2), 700, PATIENCE_MS);
    assert_int_equal(journal_await_call(scene->journal, "flaky", 2).attempt, 2);
    client_declare(scene->client, scene->queue.text, QUEUE_QUORUM, own);
    client_delete(scene->client, scene_lane(scene, 700).text);
    scene_finish(scene);
}

static void dead_letters_expire_after_the_retention(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 20);
    rmqr_options_set_dlq_ttl_ms(scene->options, 300);
    scene_start(scene);
    int64_t sent_at_ms = now_ms();
    scene_send(scene, "poison");
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    WAIT_UNTIL(client_depth(scene->client, scene->dlq.text) == 0, PATIENCE_MS);
    assert_in_range(now_ms() - sent_at_ms, 300, PATIENCE_MS);
    scene_finish(scene);
}

static void a_retention_that_an_existing_dlq_lacks_is_reported(void **state) {
    test_scene *scene = *state;
    client_declare(scene->client, scene->dlq.text, QUEUE_CLASSIC, amqp_empty_table);
    scene_fixed_delay(scene, 1, 20);
    rmqr_options_set_dlq_ttl_ms(scene->options, 1);
    scene_start(scene);
    journal_event warning = journal_await_event(scene->journal, RMQR_EVENT_WARNING, 1);
    assert_contains(warning.text.text, scene->dlq.text);
    assert_contains(warning.text.text, "retention");
    retry_then_dead_letter(scene);
    scene_finish(scene);
}

static void lanes_and_the_dlq_take_the_names_that_are_given(void **state) {
    test_scene *scene = *state;
    test_name prefix = unique_name("wait"), usual_dlq = scene->dlq;
    scene->dlq = unique_name("parking");
    scene_fixed_delay(scene, 1, 20);
    rmqr_options_set_lane_prefix(scene->options, prefix.text);
    rmqr_options_set_dlq(scene->options, scene->dlq.text);
    scene_start(scene);
    retry_then_dead_letter(scene);
    assert_string_equal(journal_await_event(scene->journal, RMQR_EVENT_RETRIED, 1).target.text,
                        format_name("%s20", prefix.text).text);
    assert_int_equal(client_depth(scene->client, usual_dlq.text), -1);
    scene_finish(scene);
}

static test_name use_site_retry_queue(test_scene *scene) {
    test_name name = format_name("%s.retry", scene->queue.text);
    rmqr_options_set_retry_queue(scene->options, name.text);
    rmqr_options_set_delay_ms(scene->options, 60);
    rmqr_options_set_retries(scene->options, 1);
    return name;
}

static void a_sites_classic_retry_queue_is_used_with_a_warning(void **state) {
    test_scene *scene = *state;
    test_name name = use_site_retry_queue(scene);
    declare_retry_queue(scene, name.text, QUEUE_CLASSIC, 60);
    scene_start(scene);
    retry_then_dead_letter(scene);
    assert_in_range(scene_gap_ms(scene, "doomed", 2), 60, PATIENCE_MS);
    assert_string_equal(journal_await_event(scene->journal, RMQR_EVENT_RETRIED, 1).target.text,
                        name.text);
    assert_contains(journal_await_event(scene->journal, RMQR_EVENT_WARNING, 1).text.text,
                    "classic");
    scene_finish(scene);
}

static void a_sites_plain_quorum_retry_queue_is_used_with_a_warning(void **state) {
    test_scene *scene = *state;
    declare_retry_queue(scene, use_site_retry_queue(scene).text, QUEUE_QUORUM, 60);
    scene_start(scene);
    retry_then_dead_letter(scene);
    assert_contains(journal_await_event(scene->journal, RMQR_EVENT_WARNING, 1).text.text,
                    "not at-least-once");
    scene_finish(scene);
}

static void a_sites_retry_queue_with_no_way_back_is_refused(void **state) {
    test_scene *scene = *state;
    test_name name = use_site_retry_queue(scene);
    client_declare(scene->client, name.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 60), entry_text("x-dead-letter-exchange", "")));
    rmqr_error error =
        scene_refused(scene, RMQR_E_CONFLICT,
                      ARGS(name.text, "x-dead-letter-routing-key", "Leave out option retry_queue"));
    assert_lacks(error.text, "option declare");

    /* That is no way round it, and a worker that may look says so. */
    rmqr_options_set_declare(scene->options, false);
    scene_start(scene);
    assert_contains(scene_await_text(scene, RMQR_EVENT_WARNING, "might not come back").text,
                    name.text);
    scene_stop(scene);

    scene_reset_options(scene, NULL);
    scene_fixed_delay(scene, 1, 60);
    scene_start(scene);
    retry_then_dead_letter(scene);
    client_delete(scene->client, name.text);
}

static void a_sites_retry_queue_with_another_ttl_is_refused(void **state) {
    test_scene *scene = *state;
    test_name name = use_site_retry_queue(scene);
    declare_retry_queue(scene, name.text, QUEUE_CLASSIC, 30000);
    scene_refused(scene, RMQR_E_CONFLICT, ARGS(name.text, "x-message-ttl", "30000"));
}

static void a_lane_with_weaker_arguments_is_refused(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 60);
    declare_retry_queue(scene, scene_lane(scene, 60).text, QUEUE_QUORUM, 60);
    scene_refused(scene, RMQR_E_CONFLICT, ARGS(scene_lane(scene, 60).text, "other arguments"));
}

static void told_to_declare_nothing_it_uses_what_is_there(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 20);
    rmqr_options_set_declare(scene->options, false);
    scene_start(scene);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), -1);
    assert_int_equal(client_depth(scene->client, scene_lane(scene, 20).text), -1);
    declare_retry_queue(scene, scene_lane(scene, 20).text, QUEUE_CLASSIC, 20);
    client_declare(scene->client, scene->dlq.text, QUEUE_CLASSIC, amqp_empty_table);
    retry_then_dead_letter(scene);
    scene_finish(scene);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_WAY(the_default_queues_have_the_arguments_that_lose_nothing, WAY_WORKER),
        ONE_WAY(the_default_queues_have_the_arguments_that_lose_nothing, WAY_DISPATCH),
        ONE_WAY(a_worker_creates_a_main_queue_that_a_producers_declare_matches, WAY_WORKER),
        ONE_WAY(on_request_it_is_quorum_and_dead_letters_to_the_dlq, WAY_WORKER),
        EACH_WAY(an_existing_queue_is_untouched_and_old_retries_outlive_a_new_policy),
        ONE_WAY(dead_letters_expire_after_the_retention, WAY_WORKER),
        ONE_WAY(a_retention_that_an_existing_dlq_lacks_is_reported, WAY_DISPATCH),
        ONE_WAY(lanes_and_the_dlq_take_the_names_that_are_given, WAY_SUBMIT),
        EACH_WAY(a_sites_classic_retry_queue_is_used_with_a_warning),
        ONE_WAY(a_sites_plain_quorum_retry_queue_is_used_with_a_warning, WAY_SETTLE),
        ONE_WAY(a_sites_retry_queue_with_no_way_back_is_refused, WAY_WORKER),
        ONE_WAY(a_sites_retry_queue_with_another_ttl_is_refused, WAY_DISPATCH),
        ONE_WAY(a_lane_with_weaker_arguments_is_refused, WAY_WORKER),
        ONE_WAY(a_lane_with_weaker_arguments_is_refused, WAY_DISPATCH),
        EACH_WAY(told_to_declare_nothing_it_uses_what_is_there),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
