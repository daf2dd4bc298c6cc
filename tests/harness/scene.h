/* A cmocka fixture: a fresh classic main queue, options for it, and a consumer to start on it. */
#ifndef HARNESS_SCENE_H
#define HARNESS_SCENE_H

#include "harness/command.h"
#include "harness/consumer.h"
#include "support/broker.h"
#include "support/received.h"
#include "support/test.h"
#include "support/wait.h"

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

typedef struct {
    consumer_way way;
    test_name queue, dlq;
    test_client *client;
    rmqr_options *options;
    rmqr_handler handler;
    void *context;
    test_journal *journal;
    test_consumer *consumer; /* NULL unless started */
} test_scene;

test_scene *scene_new(consumer_way way);
/* Stops the consumer and deletes the queues that the options name. */
void scene_free(test_scene *scene);

/* Starts the options afresh, with only the classifier set. A NULL `url` is the test broker. */
void scene_reset_options(test_scene *scene, const char *url);
void scene_fixed_delay(test_scene *scene, int retries, int64_t delay_ms);
test_name scene_lane(const test_scene *scene, int64_t ttl_ms);

void scene_start(test_scene *scene);
void scene_send(test_scene *scene, const char *body);
uint64_t scene_count(const test_scene *scene, rmqr_counter counter);

/* Takes the next dead letter, and checks its class and x-retry-count. */
received *scene_dead_letter(test_scene *scene, const char *failure_class, int retry_count);

/* Makes the DLQ one that is full. Mending it takes its one message. */
void scene_fill_dlq(test_scene *scene);
void scene_mend_dlq(test_scene *scene);

/* Waits for the body's nth call, and returns how long after the one before it came. */
int64_t scene_gap_ms(test_scene *scene, const char *body, int nth);

/* Stops the consumer once no copy is in flight. */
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
