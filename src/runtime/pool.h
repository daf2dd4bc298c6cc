/* One queue's handler threads. Everything here is under the consuming lock, but for the stop. */
#ifndef RMQR_RUNTIME_POOL_H
#define RMQR_RUNTIME_POOL_H

#include "runtime/consuming.h"

/* Starts the threads that are missing: all at first, then one for each that has timed out. */
rmqr_status rmqr_pool_fill(rmqr_inbox *inbox, rmqr_error *error);
/* Waits for the handlers, but not for those that have timed out. */
void rmqr_pool_stop(rmqr_inbox *inbox);

#endif
