/* What the library says when the program has set no event callback. */
#ifndef RMQR_BASE_WARNING_H
#define RMQR_BASE_WARNING_H

#include "rmqretry.h"

/*
 * The default event callback. It prints trouble, and the end of trouble, to stderr. A line that
 * stderr cannot take at once is dropped, and no signal reaches the program.
 */
void rmqr_print_warning(const rmqr_event *event, void *context);

#endif
