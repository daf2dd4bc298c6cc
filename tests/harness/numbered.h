/*
 * A scene as the worker's tests want it: two retries, each after SCENE_DELAY_MS, and numbered
 * messages. A body that begins with "ok", "poison", "flaky" or "fail" goes to scripted_handler. Any
 * other is a number, which passes the scene's gate, takes `work_ms`, and succeeds unless `outage`
 * is set.
 */
#ifndef HARNESS_NUMBERED_H
#define HARNESS_NUMBERED_H

#include "harness/scene.h"

test_scene *scene_new_numbered(queue_type type);

/* For the list of tests. *state is such a scene. */
int numbered_setup_classic(void **state);
int numbered_setup_quorum(void **state);
#define WORKER_TEST(test)                                                                          \
    cmocka_unit_test_setup_teardown(test, numbered_setup_classic, scene_teardown)
#define WORKER_TEST_QUORUM(test)                                                                   \
    { #test " (quorum)", test, numbered_setup_quorum, scene_teardown, NULL }
#define WORKER_TEST_BOTH(test) WORKER_TEST(test), WORKER_TEST_QUORUM(test)

/* Options as the scene's own begin, for the caller to free. */
rmqr_options *numbered_options(const char *url, const char *queue);

/* These two make the options anew, so they come before any setter. */
void scene_use_url(test_scene *scene, const char *url);
void scene_use_proxy(test_scene *scene);

/* One worker for both queues, which belongs to the first scene. */
void scene_start_with(test_scene *scene, test_scene *other);
rmqr_state scene_state(test_scene *scene);
/* How many messages went through a retry queue or to the suspect queue without having failed. */
int scene_copies(test_scene *scene);

/* Of `sent` numbers, lets some pass at a time until the worker holds far more than its first
 * prefetch. Shut the gate before the start. It is shut again on return. */
void scene_await_deep_prefetch(test_scene *scene, int sent);

/* Takes the first message and gives it back, as a worker that died would. */
void scene_mark_redelivered(test_scene *scene);
/* Declares a queue that nacks every message. */
void scene_declare_full(test_scene *scene, const char *queue);

/* How many of the numbers below `count` have succeeded. */
int scene_succeeded(test_scene *scene, int count);

/* Waits until each number below `count` has succeeded, and stops the worker. Then none may have
 * succeeded twice, and nothing may be left to handle. */
void scene_expect_each_once(test_scene *scene, int count);

/* With no worker running: the main queue holds just this body, or nothing if it is NULL. */
void scene_expect_left(test_scene *scene, const char *body);

/* Takes the next dead letter. */
void scene_expect_dead(test_scene *scene, const char *body, const char *failure_class);

/* A poison body of `size` bytes, for the caller to free. */
char *large_poison(size_t size);

/* Fails if the process, which should be waiting, keeps a core busy for the next half second. */
void expect_no_spinning(void);

#endif
