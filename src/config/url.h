/* Reading URLs as RabbitMQ's URI specification and its query parameters define them. */
#ifndef RMQR_CONFIG_URL_H
#define RMQR_CONFIG_URL_H

#include "config/options.h"

/* One URL of the list, parsed. It points into itself, so it is not copied. */
typedef struct {
    char text[3 * RMQR_PATH_SIZE]; /* with room to percent-encode all of it */
    struct amqp_connection_info parts;
} rmqr_url;

size_t rmqr_url_count(const rmqr_options *options);

/*
 * Parses and checks the URL at `index`. Returns a copy of the options with its query parameters
 * applied, which you free, or NULL.
 */
rmqr_options *rmqr_url_read(rmqr_url *url, const rmqr_options *options, size_t index,
                            rmqr_error *error);

#endif
