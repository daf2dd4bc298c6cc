/* A scene in a vhost of its own, for tests that set policies, limits or a default queue type. */
#ifndef HARNESS_SITE_H
#define HARNESS_SITE_H

#include "harness/scene.h"
#include "support/api.h"

/* The main queue is "orders", and does not exist yet. The policy is one retry after 20 ms. */
typedef struct {
    test_scene *scene;
    test_name vhost, url;
} test_site;

/* `default_queue_type` may be NULL. */
test_site site_new(consumer_way way, const char *default_queue_type);
void site_free(test_site *site);

void site_start(test_site *site);

/* Waits for an event of that type whose text has these words, and returns the text. */
test_name site_await(test_site *site, rmqr_event_type type, const char *words);

#endif
