/*
 * A numbered scene on an ordered queue that the worker creates. A number's key is its remainder by
 * ACCOUNTS, and the handler notes each start that comes out of turn.
 */
#ifndef HARNESS_ACCOUNTS_H
#define HARNESS_ACCOUNTS_H

#include "harness/numbered.h"

enum { ACCOUNTS = 20 };

/* After any call that makes the scene's options anew. */
void accounts_begin(test_scene *scene);
void accounts_declare(test_scene *scene);
/* Waits until each number below `count` has succeeded. None may have started out of turn. */
void accounts_expect_order(test_scene *scene, int count);

#endif
