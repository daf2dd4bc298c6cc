#include "harness/users.h"

#include "support/broker.h"

#include <stddef.h>

test_name user_grant(const char *user, const char *configure, const char *write, const char *read) {
    test_name code = format_name(
        "User = <<\"%s\">>, Db = rabbit_auth_backend_internal, "
        "catch Db:add_user(User, <<\"" USER_PASSWORD "\">>, User), "
        "ok = Db:set_permissions(User, <<\"/\">>, <<\"%s\">>, <<\"%s\">>, <<\"%s\">>, User).",
        user, configure, write, read);
    broker_ctl(ARGS("eval", code.text));
    return broker_url_as(user, USER_PASSWORD, "/");
}
