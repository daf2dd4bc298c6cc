/* A program with its own librabbitmq loop, which a test turns by hand through rmqr_consume. */
#ifndef HARNESS_LOOP_RIG_H
#define HARNESS_LOOP_RIG_H

#include "harness/scene.h"

typedef struct {
    test_scene *scene;
    rmqr_consumer *consumer;
    amqp_connection_state_t connection;
    int prefetch; /* 20 at first */
    amqp_frame_t frame;
    rmqr_error error;
} loop_rig;

/* For the list of tests. *state is a loop_rig, with a scene and no consumer or connection yet. */
int loop_setup(void **state);
int loop_teardown(void **state);
#define LOOP_TEST(test)                                                                            \
    {                                                                                              \
#test, test, loop_setup, loop_teardown, &(queue_type) { QUEUE_CLASSIC }                    \
    }
#define LOOP_TEST_QUORUM(test)                                                                     \
    {                                                                                              \
#test " (quorum)", test, loop_setup, loop_teardown, &(queue_type) { QUEUE_QUORUM }         \
    }
#define LOOP_TEST_BOTH(test) LOOP_TEST(test), LOOP_TEST_QUORUM(test)

/* Logs in, asks to hear of cancellations, and opens CLIENT_CHANNEL. The URL may be amqps://. */
amqp_connection_state_t loop_connect(const char *url, int channel_max, int heartbeat_s);
/* Sets the prefetch, and starts a manual-ack consumer on CLIENT_CHANNEL. */
void loop_subscribe(loop_rig *rig);
/* Makes the consumer, connects unless there is a connection, and subscribes. */
void loop_start(loop_rig *rig);

rmqr_consume_result loop_consume(loop_rig *rig, int timeout_ms);
/* One short call, which must give neither a frame nor a failure. */
void loop_turn(loop_rig *rig);
#define LOOP_UNTIL(rig, condition)                                                                 \
    for (const int64_t limit_ms = now_ms() + PATIENCE_MS; !(condition); loop_turn(rig))            \
        if (now_ms() > limit_ms)                                                                   \
    fail_test("%s:%d: timed out waiting for %s", __FILE__, __LINE__, #condition)

/* Turns until a frame comes, which must be this method. Returns its fields. */
void *loop_expect_method(loop_rig *rig, amqp_channel_t channel, amqp_method_number_t id);
/* Turns, taking no frames, until that fails. The error must have this status and these words. */
void loop_expect_failure(loop_rig *rig, rmqr_status status, const char *words);

int loop_calls(const loop_rig *rig, const char *body);
uint64_t loop_count(const loop_rig *rig, rmqr_counter counter);

/* Closes the connection, and checks how many messages the queue then has. */
void loop_close(loop_rig *rig, int left);
/* A clean rmqr_consumer_finish, after which nothing may return to the queue. */
void loop_finish(loop_rig *rig);

#endif
