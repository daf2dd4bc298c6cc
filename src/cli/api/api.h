/* A client for RabbitMQ's management API, on the vhost of the AMQP URL. It only reads. */
#ifndef CLI_API_H
#define CLI_API_H

#include "cli/flags/command.h"

#include <jansson.h>

extern const cli_flag_group cli_api_flags;

/* By --api or RMQRETRY_API. The address is never guessed. */
bool cli_api_given(const cli_args *args);

typedef struct cli_api cli_api;

/* Does not connect yet. Prints any error, and returns an exit code. Close takes NULL. */
int cli_api_open(const cli_args *args, cli_api **opened);
void cli_api_close(cli_api *api);

const char *cli_api_vhost(const cli_api *api);

/* The user of the AMQP URL, who need not be the one that the API is asked as. */
const char *cli_api_amqp_user(const cli_api *api);

/*
 * Gets /api/PATH, where each '@' in the path stands for the vhost and each '$' for `name`. You
 * release the result. NULL on failure, and then cli_api_error says why.
 */
json_t *cli_api_get(cli_api *api, const char *path, const char *name);

/* The same for a reply that must be an array. */
json_t *cli_api_list(cli_api *api, const char *path, const char *name);

/* Gets a list page by page, as one object whose keys are the names of the items. */
json_t *cli_api_pages(cli_api *api, const char *path);

/* Whether the API is asked with the login by which AMQP connects. */
bool cli_api_shares_login(const cli_api *api);

/* The limit on one request. */
int64_t cli_api_timeout_ms(const cli_api *api);

/* For an AMQP connection that is not served while the API is asked, for some tens of seconds. */
enum { CLI_API_HEARTBEAT_S = 60 };

const char *cli_api_error(const cli_api *api);

/* Prints that error, and returns CLI_FAILED. */
int cli_api_fail(const cli_api *api);

/* Both take NULL. What is missing or of another type reads as "" or CLI_UNKNOWN. */
enum { CLI_UNKNOWN = -1 };
const char *cli_string_at(const json_t *object, const char *key);
int64_t cli_count_at(const json_t *object, const char *key);

/* Numbers are read as reals. One that does not fit becomes the nearest that does. */
int64_t cli_integer_of(const json_t *number);

bool cli_string_is(const json_t *object, const char *key, const char *text);
bool cli_array_holds(const json_t *array, const json_t *value);

#endif
