/* What option order_by asks of the other options. */
#ifndef RMQR_CONFIG_ORDER_H
#define RMQR_CONFIG_ORDER_H

#include "config/options.h"

/* For options that have nothing RMQR_UNSET. It also chooses the prefetch. */
rmqr_status rmqr_order_configure(rmqr_options *options, rmqr_error *error);

#endif
