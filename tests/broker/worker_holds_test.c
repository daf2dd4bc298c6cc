/* A hold that may last stops no more than it must, and the worker says what it is. */
#include "harness/service_rig.h"

/* No retry queue exists, and the worker may not declare one, so the broker returns every copy. */
static void a_message_that_waits_for_its_copy_blocks_only_its_own_queue(void **state) {
    enum { LIMIT = 20, OTHERS = 20 };
    service_rig *service = *state;
    test_scene *worn = service_add(service, QUEUE_QUORUM);
    test_scene *other = service_add(service, QUEUE_CLASSIC);
    scene_redeclare(worn, TABLE(entry_int("x-delivery-limit", LIMIT)));
    scene_send(worn, "0");
    for (int i = 0; i < LIMIT - 4; i++)
        scene_mark_redelivered(worn);
    rmqr_options_set_declare(worn->options, false);
    service_create(service);
    service_run(service);
    journal_await_event(worn->journal, RMQR_EVENT_COPY_REFUSED, 1);

    client_send_numbered(other->client, other->queue.text, OTHERS);
    WAIT_UNTIL(scene_succeeded(other, OTHERS) == OTHERS, PATIENCE_MS);
    WAIT_UNTIL(service_state(service, worn) == RMQR_STATE_BLOCKED, PATIENCE_MS);
    assert_int_equal(service_state(service, other), RMQR_STATE_CONSUMING);
    assert_int_equal(worn->started, 0);

    rmqr_options_set_declare(worn->options, true);
    assert_int_equal(rmqr_queues_declare(worn->options, NULL), RMQR_OK);
    WAIT_UNTIL(scene_succeeded(worn, 1) == 1, PATIENCE_MS);
    WAIT_UNTIL(service_state(service, worn) == RMQR_STATE_CONSUMING, PATIENCE_MS);
    service_stop(service);
    service_expect_no_copies(service, other);
}

enum { USUAL_MAX_KEPT = 256 };

static struct {
    rmqr_message *_Atomic messages[2 * USUAL_MAX_KEPT];
    atomic_int count;
} batch;

/* There is one thread. */
static int keep(rmqr_message *message, void *context) {
    (void)context;
    rmqr_message_keep(message);
    batch.messages[batch.count] = message;
    batch.count++;
    return 0;
}

static void finish_batch(int from, int to) {
    for (int i = from; i < to; i++)
        rmqr_message_finish(batch.messages[i], 0);
}

static void a_batch_that_the_default_max_kept_caps_is_warned_of(void **state) {
    enum { COUNT = 300 };
    test_scene *scene = *state;
    scene->handler = keep;
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    scene_start(scene);
    scene_await_text(scene, RMQR_EVENT_WARNING, "max_kept");
    WAIT_UNTIL(batch.count == USUAL_MAX_KEPT, PATIENCE_MS);
    finish_batch(0, USUAL_MAX_KEPT);
    WAIT_UNTIL(batch.count == COUNT, PATIENCE_MS);
    finish_batch(USUAL_MAX_KEPT, COUNT);
    scene_finish(scene);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(a_message_that_waits_for_its_copy_blocks_only_its_own_queue),
        WORKER_TEST(a_batch_that_the_default_max_kept_caps_is_warned_of),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
