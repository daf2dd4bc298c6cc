/* The user and password for a login, from the URL, a file or a callback. */
#ifndef RMQR_AMQP_CREDENTIALS_H
#define RMQR_AMQP_CREDENTIALS_H

#include "config/url.h"

static inline bool rmqr_credentials_change(const rmqr_options *options) {
    return options->login_callback || *options->credentials_file;
}

/*
 * Fills in `login`. Its valid_for_ms is 0 if no expiry is known, and negative if that has passed by
 * this machine's clock.
 */
rmqr_status rmqr_credentials_read(const rmqr_options *options, const rmqr_url *url,
                                  rmqr_login *login, rmqr_error *error);

/* Wipes the password, and frees a login that came from malloc. */
void rmqr_login_free(rmqr_login *login);

/* The "exp" of a JWT, as Unix time. 0 if it is no JWT, or has none. */
int64_t rmqr_token_expiry_ms(const char *token);

#endif
