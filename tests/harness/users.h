/* Broker users of the default vhost, who may configure and read everything. */
#ifndef HARNESS_USERS_H
#define HARNESS_USERS_H

#include "support/name.h"

#define USER_PASSWORD "s3cret-phrase"

/* Creates the user if need be, and lets it write to what matches the regular expression. Returns
 * its URL. It costs one rabbitmqctl call. */
test_name user_grant_write(const char *user, const char *pattern);

#endif
