/* Times as our headers hold them: RFC 3339, in UTC, with milliseconds. */
#ifndef RMQR_MESSAGE_MOMENT_H
#define RMQR_MESSAGE_MOMENT_H

#include "rmqretry.h"

#define RMQR_MOMENT_SIZE 32

void rmqr_moment_write(char text[RMQR_MOMENT_SIZE], int64_t unix_ms);

/* 0 for anything that rmqr_moment_write would not have written. */
int64_t rmqr_moment_read(amqp_bytes_t text);

#endif
