#include "harness/users.h"

#include "support/api.h"
#include "support/broker.h"

test_name user_grant(const char *user, const char *configure, const char *write, const char *read) {
    api_set_user(user, USER_PASSWORD, "");
    api_set_permissions("/", user, configure, write, read);
    return broker_url_as(user, USER_PASSWORD, "/");
}
