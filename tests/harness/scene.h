/* The library's cmocka fixture: a fresh main queue, options for it, and a consumer to start. */
#ifndef HARNESS_SCENE_H
#define HARNESS_SCENE_H

#include "harness/command.h"
#include "harness/consumer.h"
#include "support/api.h"
#include "support/broker.h"
#include "support/proxy.h"
#include "support/received.h"
#include "support/test.h"
#include "support/wait.h"

#include <limits.h>
#include <stdatomic.h>

/*
 * Unless a test sets another handler, the start of a body decides its fate:
 *   "ok"        succeeds
 *   "poison"    fails with POISON_CODE, which the classifier takes for poison
 *   "flaky"     fails its first attempt only
 *   "after N"   the same, and the classifier asks for a retry after N ms
 * Any other fails every time, with TRANSIENT_CODE and "attempt N failed".
 */
enum { POISON_CODE = 22, TRANSIENT_CODE = 11 };
int scripted_handler(rmqr_message *message, void *context);

enum { SCENE_MAX_NUMBERS = 10000, SCENE_DELAY_MS = 100, GATE_OPEN = INT_MAX };

/* The shortest heartbeat that survives a busy machine, and a silence that it does not survive: the
 * broker hangs up after two or three heartbeats. */
enum { HEARTBEAT_S = 3, SILENCE_MS = 10000 };

typedef struct {
    consumer_way way;
    queue_type type;
    test_name vhost, url; /* the vhost is "" unless the scene has its own */
    void (*delete_vhost)(const char *name);
    test_name queue, dlq, suspects;
    test_name lane; /* the retry queue for SCENE_DELAY_MS */
    test_client *client;
    test_proxy *proxy; /* from scene_use_proxy */
    rmqr_options *options;
    rmqr_handler handler;
    void *context;
    test_journal *journal;
    test_consumer *consumer; /* NULL unless started */

    /* What numbered messages meet (see numbered.h). */
    atomic_int gate; /* how many calls may pass in all; later ones wait until it rises */
    atomic_int work_ms;
    atomic_int flaky_every; /* the multiples of this fail on their first attempt */
    atomic_bool outage;

    /* What became of them. */
    atomic_int started, running, most_running;
    atomic_int most_running_at_a_strike; /* as a message with a crash strike began or ended */
    atomic_int successes[SCENE_MAX_NUMBERS];
} test_scene;

/* Both declare the main queue. The first makes it classic. */
test_scene *scene_new(consumer_way way);
test_scene *scene_new_of_type(consumer_way way, queue_type type);

/* With a main queue that is not declared yet. */
test_scene *scene_open(consumer_way way, const char *url, test_name queue);
/* In a vhost of its own, for tests that set policies, limits or a default queue type, which may be
 * NULL. The main queue is "orders", and does not exist yet. The policy is one retry after 20 ms. */
test_scene *scene_new_in_vhost(consumer_way way, const char *default_queue_type);

/* Stops the consumer, and deletes the queues that the options name and any vhost of its own. */
void scene_free(test_scene *scene);

/* New options with only the classifier set, for the caller to free. */
rmqr_options *scripted_options(const char *url, const char *queue);

/* Replaces the scene's options by such. A NULL `url` is the scene's own. */
void scene_reset_options(test_scene *scene, const char *url);
void scene_fixed_delay(test_scene *scene, int retries, int64_t delay_ms);
test_name scene_lane(const test_scene *scene, int64_t ttl_ms);

/* Replaces the main queue by one of the same type with these arguments. */
void scene_redeclare(test_scene *scene, amqp_table_t arguments);

/* Returns once it consumes. */
void scene_start(test_scene *scene);
void scene_send(test_scene *scene, const char *body);
uint64_t scene_count(const test_scene *scene, rmqr_counter counter);
int64_t scene_depth(test_scene *scene);

/* Waits for an event of that type whose text has these words, and returns the text. */
test_name scene_await_text(test_scene *scene, rmqr_event_type type, const char *words);

/* Takes the next dead letter, and checks its class and x-retry-count. */
received *scene_dead_letter(test_scene *scene, const char *failure_class, int retry_count);

/* Makes the DLQ one that is full. Mending it takes its one message. */
void scene_fill_dlq(test_scene *scene);
void scene_mend_dlq(test_scene *scene);

/* Waits for the body's nth call, and returns how long after the one before it came. */
int64_t scene_gap_ms(test_scene *scene, const char *body, int nth);

/* Stops the consumer at once, and returns how the run went. `error` may be NULL. */
rmqr_status scene_end(test_scene *scene, rmqr_error *error);

/* The same, failing the test unless the run was clean. */
void scene_stop_now(test_scene *scene);

/* The same, once no copy is in flight. */
void scene_stop(test_scene *scene);

/* The same, and checks that the main queue and the DLQ are then empty: all was acked, and there was
 * no dead letter but those that the test took. */
void scene_finish(test_scene *scene);

/* Checks that the way's constructor fails with that status and every one of the words. */
rmqr_error scene_refused(test_scene *scene, rmqr_status status, const char *const words[]);

/* For the list of tests. *state is a test_scene. */
int scene_setup(void **state);
int scene_teardown(void **state);
#define ONE_WAY(test, way)                                                                         \
    {                                                                                              \
#test " " #way, test, scene_setup, scene_teardown, &(consumer_way) { way }                 \
    }
#define EACH_WAY(test)                                                                             \
    ONE_WAY(test, WAY_WORKER), ONE_WAY(test, WAY_DISPATCH), ONE_WAY(test, WAY_SETTLE),             \
        ONE_WAY(test, WAY_SUBMIT)
enum { WAY_COUNT = WAY_SUBMIT + 1 };

#endif
