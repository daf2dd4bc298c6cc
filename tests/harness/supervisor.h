/*
 * Workers that may die. The test program runs itself as the worker of a numbered scene, and starts
 * it again as a supervisor would. A body of "abort" or "segfault" ends the process in that way. Any
 * other is a number, which succeeds.
 */
#ifndef HARNESS_SUPERVISOR_H
#define HARNESS_SUPERVISOR_H

#include "harness/numbered.h"

/* Call it first in main. In a worker it never returns. */
void supervisor_init(int argc, char **argv);

typedef struct {
    test_scene *scene;   /* whose `successes` are kept up to date */
    const char *options; /* such as "threads=4 prefetch=50" */
    int work_ms;
    int hang_from; /* if not 0, the handler never returns from this number or a higher one */

    test_child *child; /* NULL between workers */
    size_t read;       /* of its output */

    /* What the present worker has done. */
    bool consuming;
    int started, finished;

    /* What all of them have done. */
    int crashes;
    int copies;       /* of numbers, as strikes or deferrals */
    int out_of_order; /* first successes that came after a higher number's */
    int highest;
} supervisor;

/* Starts a worker if there is none, and takes in what it has done. One that has died is counted. */
void supervisor_poll(supervisor *self);

#define SUPERVISE_UNTIL(self, condition)                                                           \
    WAIT_UNTIL((supervisor_poll(self), (condition)), 4 * (int64_t)PATIENCE_MS)

void supervisor_kill(supervisor *self);

/* Sends the numbers below `count`, and `culprit` ahead of each number that is in `places`. */
void supervisor_send(supervisor *self, int count, const char *culprit, const int *places,
                     int culprits);

/*
 * Supervises until nothing is left to handle, and stops the worker. The numbers below `count` must
 * have succeeded, and each dead letter must be a crashed `culprit`. Returns how many there were.
 */
int supervisor_finish(supervisor *self, int count, const char *culprit, int culprits);

#endif
