/* Broker users of the default vhost. */
#ifndef HARNESS_USERS_H
#define HARNESS_USERS_H

#include "support/name.h"

#define USER_PASSWORD "s3cret-phrase"

/* Creates the user if need be, and lets it configure, write and read what matches the regular
 * expressions. Returns its URL. */
test_name user_grant(const char *user, const char *configure, const char *write, const char *read);

static inline test_name user_grant_write(const char *user, const char *write) {
    return user_grant(user, ".*", write, ".*");
}

#endif
