/* Starting and ending an engine, with its threads. */
#ifndef RMQR_RUNTIME_ENGINE_START_H
#define RMQR_RUNTIME_ENGINE_START_H

#include "runtime/engine.h"

/* Blocks until its queues are set up. It joins `first`, unless that is NULL. */
rmqr_engine *rmqr_engine_start(const rmqr_options *options, rmqr_use use, rmqr_engine *first,
                               rmqr_error *error);
/* Both take the first engine, and cover those that joined it. Stop hands every message back. */
void rmqr_engine_stop(rmqr_engine *first);
void rmqr_engine_destroy(rmqr_engine *first);

#endif
