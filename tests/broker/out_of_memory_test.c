/* Fails each of the library's allocations in turn: no message is lost, and no memory. */
#include "harness/allocations.h"
#include "harness/scene.h"

static void starting_fails_cleanly(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 20);
    journal_attach(scene->journal, scene->options);
    const long live = allocations_live();
    long nth = 0;
    for (bool failed = true; failed;) {
        rmqr_error error = {RMQR_OK, ""};
        allocations_fail(++nth);
        rmqr_worker *worker =
            scene->way == WAY_WORKER ? rmqr_worker_new(scene->options, &error) : NULL;
        rmqr_engine *engine =
            scene->way == WAY_WORKER ? NULL : rmqr_engine_new(scene->options, &error);
        failed = allocations_restore();
        assert_int_equal(!worker && !engine, failed);
        assert_int_equal(error.status, failed ? RMQR_E_NO_MEMORY : RMQR_OK);
        rmqr_worker_free(worker);
        rmqr_engine_free(engine);
        assert_int_equal(allocations_live(), live);
    }
    assert_true(nth > 1);
}

/* As a host does when it is told that a delivery is unsettled: close, and start again. */
static void restart_if_ended(test_scene *scene) {
    if (!consumer_ended(scene->consumer))
        return;
    assert_int_not_equal(scene->way, WAY_WORKER);
    rmqr_status status = consumer_finish(scene->consumer, NULL);
    scene->consumer = NULL;
    assert_int_equal(status, RMQR_E_NO_MEMORY);
    scene_start(scene);
}

/* Earlier rounds may have left duplicates. */
static bool took_letter(test_scene *scene, const char *body) {
    restart_if_ended(scene);
    received *letter = client_try_get(scene->client, scene->dlq.text);
    bool found = letter && bytes_are(letter->body, body);
    received_free(letter);
    return found;
}

/* One success, one retry and one dead letter. True if the allocation was reached. */
static bool run_round(test_scene *scene, long nth) {
    const long live = allocations_live();
    test_journal *lasting = scene->journal;
    scene->journal = journal_new(scripted_handler, NULL);
    test_name good = format_name("ok %ld", nth), doomed = format_name("doomed %ld", nth);
    scene_start(scene);
    allocations_fail(nth);
    scene_send(scene, good.text);
    scene_send(scene, doomed.text);
    WAIT_UNTIL(took_letter(scene, doomed.text), PATIENCE_MS);
    bool failed = allocations_restore();
    journal_await_call(scene->journal, good.text, 1);

    consumer_finish(scene->consumer, NULL);
    scene->consumer = NULL;
    journal_free(scene->journal);
    scene->journal = lasting;
    assert_int_equal(allocations_live(), live);
    return failed;
}

static void running_loses_nothing(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 1);
    long nth = 1;
    while (run_round(scene, nth))
        nth++;
    /* Each of the two copies needs at least its content, its message and itself. */
    assert_true(nth > 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_WAY(starting_fails_cleanly, WAY_WORKER),
        ONE_WAY(starting_fails_cleanly, WAY_DISPATCH),
        EACH_WAY(running_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
