/*
 * A client for RabbitMQ's management API, on the vhost of the AMQP URL. It only reads.
 *
 * The first failure is printed and stays in `exit_code`. Each request after it gives NULL, which
 * jansson reads as empty. So look at `exit_code` before you print an answer or act on one.
 */
#ifndef CLI_API_H
#define CLI_API_H

#include "cli/api/json.h"
#include "cli/flags/command.h"

#include <curl/curl.h>

extern const cli_flag_group cli_api_flags;

/* By --api or RMQRETRY_API. The address is never guessed. */
bool cli_api_given(const cli_args *args);

typedef struct {
    int exit_code;
    const cli_args *args;
    const char *vhost, *amqp_user;
    bool shares_login;  /* the API is asked with the login by which AMQP connects */
    int64_t timeout_ms; /* for one request */
    const char *error;  /* of the latest request that failed */

    /* The rest is private. */
    CURL *curl;
    char curl_error[CURL_ERROR_SIZE];
    const char *address; /* with no user or password, so it may be printed */
    const char *who; /* for errors: a credentials file may have the password in the user's place */
    bool has_user, sends_token;
    long status;
    bool past_last_page;
    json_t *replies;
} cli_api;

/* Does not connect yet. Close it even if it has failed; that returns the exit code. */
void cli_api_open(cli_api *api, const cli_args *args);
int cli_api_close(cli_api *api);

/* Fails for a reason of your own, unless it has failed already. */
void cli_api_fail(cli_api *api, const char *format, ...) __attribute__((format(printf, 2, 3)));

/*
 * Gets /api/PATH, where '@' in the path stands for the vhost and '$' for `name`. You borrow the
 * reply until you ask for the same again.
 */
json_t *cli_api_get(cli_api *api, json_type type, const char *path, const char *name);

/* The same, but a failure only sets `error`. */
json_t *cli_api_try(cli_api *api, json_type type, const char *path, const char *name);

/* As cli_api_get, but it asks only the first time. */
json_t *cli_api_once(cli_api *api, json_type type, const char *path);

/* Gets a list page by page, as one object whose keys are the names of the items. */
json_t *cli_api_pages(cli_api *api, const char *path);

/* For a loop that waits for the API to catch up. False if no time is left, or it has failed. */
bool cli_api_pause(const cli_api *api, int64_t *left_ms);

/* The broker's, such as 312 for 3.12. */
long cli_api_version(cli_api *api);
bool cli_api_has_statistics(cli_api *api);

/* The paths that several files ask for. The list of connections is quick, but says little. */
#define CLI_API_CONNECTIONS "connections?disable_stats=true"
#define CLI_API_NODES "nodes?columns=name,running"

/* For an AMQP connection that is not served while the API is asked, for some tens of seconds. */
enum { CLI_API_HEARTBEAT_S = 60 };

#endif
