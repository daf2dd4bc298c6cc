/* A cmocka fixture: a publisher, a queue for it, and a record of how each numbered message ended.
 */
#ifndef HARNESS_PUBLISHER_RIG_H
#define HARNESS_PUBLISHER_RIG_H

#include "harness/scene.h"

enum { MOST_PUBLISHED = 200000 };

typedef struct {
    test_name queue;
    test_client *client;
    test_proxy *proxy; /* from publisher_use_proxy */
    test_journal *journal;
    rmqr_options *options;
    rmqr_publisher *publisher; /* from publisher_start */
} publisher_rig;

/* Replaces the options by new ones for that URL. */
void publisher_use_url(publisher_rig *rig, const char *url);
void publisher_use_proxy(publisher_rig *rig);
void publisher_start(publisher_rig *rig);
size_t publisher_close(publisher_rig *rig, int64_t timeout_ms);

/* The callback and its context for message `number`. There is one record for the whole program. */
void publisher_record(const rmqr_error *result, void *context);
void *publisher_mark(int number);
/* How many callbacks there have been; and the text of the last failure. */
int publisher_results(void);
rmqr_error publisher_last_failure(void);

/* Starts to publish a number to the queue. The second sends `count` of them, and expects success.
 */
rmqr_status publisher_try(publisher_rig *rig, int number, unsigned flags);
void publisher_send(publisher_rig *rig, int first, int count);

/* Checks that each of those messages has ended exactly once, and so. */
void publisher_expect(int first, int count, rmqr_status status);

/*
 * Empties the queue, and checks that it held each number below `count` and no other, that they
 * first came in order, and that only repeats share a message_id. Returns the number of repeats.
 */
int publisher_drain(publisher_rig *rig, int count);

/* For the list of tests. *state is a publisher_rig. */
int publisher_setup(void **state);
int publisher_teardown(void **state);
#define PUBLISHER_TEST(test, type)                                                                 \
    {                                                                                              \
#test " " #type, test, publisher_setup, publisher_teardown, &(queue_type) { type }         \
    }

#endif
