#include "dlq/signature.h"

#include "base/text.h"

#include <pwd.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

void rmqr_sign(rmqr_signature *signature) {
    char host[64] = "";
    (void)gethostname(host, sizeof host - 1);
    char buffer[4096];
    struct passwd entry;
    struct passwd *user = NULL;
    (void)getpwuid_r(getuid(), &entry, buffer, sizeof buffer, &user);
    char who[sizeof signature->who];
    /* A container's user often has no name. */
    if (user)
        (void)snprintf(who, sizeof who, "%.60s@%s", user->pw_name, host);
    else
        (void)snprintf(who, sizeof who, "%lu@%s", (unsigned long)getuid(), host);
    rmqr_text_line(signature->who, sizeof signature->who, amqp_cstring_bytes(who));

    struct tm utc = {0};
    gmtime_r(&(time_t){time(NULL)}, &utc);
    (void)strftime(signature->when, sizeof signature->when, "%Y-%m-%dT%H:%M:%SZ", &utc);
}
