/* Filling in an rmqr_error. Each function accepts a NULL error, and returns the status. */
#ifndef RMQR_BASE_ERROR_H
#define RMQR_BASE_ERROR_H

#include "rmqretry.h"

/* The arguments may point into error->text, so that a caller can put context before a cause. */
rmqr_status rmqr_error_set(rmqr_error *error, rmqr_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

rmqr_status rmqr_error_copy(rmqr_error *error, const rmqr_error *source);
rmqr_status rmqr_error_no_memory(rmqr_error *error);
/* "cannot <action>: <the text of errno value `number`>" */
rmqr_status rmqr_error_system(rmqr_error *error, const char *action, int number);

#endif
