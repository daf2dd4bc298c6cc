#include "cli/api/api.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum { ITEMS_A_PAGE = 500 }; /* the broker allows no more */
enum { LISTING_TRIES = 3, DEFAULT_TIMEOUT_MS = 10000, PAUSE_MS = 250 };

#define OVERVIEW "overview?columns=rabbitmq_version,disable_stats"

const cli_flag_group cli_api_flags = {
    "Management API",
    (const cli_flag[]){
        {"api", CLI_TEXT, "URL",
         .help = "http[s]://[user:password@]host:port of the management plugin; with no user, that "
                 "of --url logs in, and an OAuth 2 token is sent as a Bearer token (default: "
                 "$RMQRETRY_API, else the API is not used)"},
        {"api-ca-file", CLI_TEXT, "FILE",
         .help =
             "the authorities to trust for https, as PEM (default: --ca-file, else the system's)"},
        {0}}};

static const char *given_url(const cli_args *args) {
    const char *url = cli_has(args, "api") ? cli_text(args, "api") : getenv("RMQRETRY_API");
    return url && *url ? url : NULL;
}

bool cli_api_given(const cli_args *args) { return given_url(args); }

/* ---- The address and the login ---- */

/* Takes the part out of the URL. NULL if it has none. */
static const char *take_part(CURLU *url, CURLUPart part, unsigned flags) {
    char *text = NULL;
    const char *copy = curl_url_get(url, part, &text, flags) ? NULL : cli_keep_format("%s", text);
    curl_free(text);
    curl_url_set(url, part, NULL, 0);
    return copy;
}

static const char *without_ending(const char *text, const char *ending) {
    size_t length = strlen(text) - (cli_ends_with(text, ending) ? strlen(ending) : 0);
    return cli_keep_format("%.*s", (int)length, text);
}

/* Also takes an address as it was copied from a browser, or with /api at its end. NULL if bad. */
static const char *read_url(const char *text, const char **user, const char **password) {
    if (strncasecmp(text, "http://", 7) != 0 && strncasecmp(text, "https://", 8) != 0)
        return NULL;
    const char *host = strchr(text, '/') + 2;
    const char *address = NULL;
    CURLU *url = cli_must(curl_url());
    /* With a bare slash in the password, its start would be taken for a port, and be printed. */
    if (!strchr(host + strcspn(host, "/?#"), '@') && !curl_url_set(url, CURLUPART_URL, text, 0)) {
        *user = take_part(url, CURLUPART_USER, CURLU_URLDECODE);
        *password = take_part(url, CURLUPART_PASSWORD, CURLU_URLDECODE);
        take_part(url, CURLUPART_QUERY, 0);
        take_part(url, CURLUPART_FRAGMENT, 0);
        address = take_part(url, CURLUPART_URL, 0);
    }
    curl_url_cleanup(url);
    return address ? without_ending(without_ending(address, "/"), "/api") : NULL;
}

/* A JSON Web Token has three parts, of which the first is a JSON object in base64. */
static bool is_token(const char *user, const char *password) {
    return !*user ||
           (strncmp(password, "eyJ", 3) == 0 && strchr(password, '.') != strrchr(password, '.'));
}

static void send_token(cli_api *api, bool token) {
    api->sends_token = token;
    curl_easy_setopt(api->curl, CURLOPT_HTTPAUTH, token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
}

static void set_up_curl(cli_api *api, const char *user, const char *password) {
    const cli_args *args = api->args;
    CURL *curl = api->curl = cli_must(curl_easy_init());
    curl_easy_setopt(curl, CURLOPT_USERNAME, user);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, password);
    api->has_user = *user;
    if (password && is_token(user, password)) {
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, password);
        send_token(api, true);
    }
    api->timeout_ms = cli_integer(args, "network-timeout", DEFAULT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)api->timeout_ms);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "");
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, api->curl_error);
    const char *ca_file = cli_text(args, cli_has(args, "api-ca-file") ? "api-ca-file" : "ca-file");
    if (ca_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(curl, CURLOPT_SSLCERT, cli_text(args, "cert-file"));
    curl_easy_setopt(curl, CURLOPT_SSLKEY, cli_text(args, "key-file"));
}

void cli_api_open(cli_api *api, const cli_args *args) {
    *api = (cli_api){.args = args, .replies = json_object()};
    rmqr_login login;
    api->exit_code =
        cli_api_given(args)
            ? cli_login_of(args, &login)
            : cli_usage_error(args, "this needs the management API: give its address with --api "
                                    "or RMQRETRY_API, such as http://localhost:15672");
    if (api->exit_code)
        return;
    api->vhost = cli_keep_format("%s", login.vhost);
    api->amqp_user = cli_keep_format("%s", login.user);
    const char *user = NULL;
    const char *password = NULL;
    api->address = read_url(given_url(args), &user, &password);
    user = user ? user : "";
    if (!api->address) {
        api->exit_code = cli_usage_error(
            args, "the management API's address must be of the form http[s]://user:password@host:"
                  "port, with signs such as / # ? and @ in the password written as %%2F and so on");
    } else if (*user || password) {
        api->who = cli_keep_format("user '%s'", user);
        api->shares_login = *user && strcmp(user, login.user) == 0;
        set_up_curl(api, user, password);
    } else {
        api->who = "the AMQP login";
        api->shares_login = true;
        set_up_curl(api, login.user, login.password);
        if (strncasecmp(cli_first_url(args), "amqps:", 6) == 0 &&
            strncasecmp(api->address, "http:", 5) == 0)
            cli_message("warning: the password of the amqps URL goes to %s unencrypted: use https",
                        api->address);
    }
}

int cli_api_close(cli_api *api) {
    curl_easy_cleanup(api->curl);
    json_decref(api->replies);
    return api->exit_code;
}

/* ---- Failures ---- */

void cli_api_fail(cli_api *api, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!api->exit_code)
        api->exit_code = cli_fail("%s", cli_keep_text(cli_vformat(format, arguments)));
    va_end(arguments);
}

static const char *explain_transfer(const cli_api *api, CURLcode result) {
    const char *advice = "";
    if (result == CURLE_OPERATION_TIMEDOUT)
        advice = "; --network-timeout sets the limit";
    else if (result == CURLE_PEER_FAILED_VERIFICATION)
        advice = "; --api-ca-file names the authorities to trust";
    return cli_keep_format("did not answer: %s%s",
                           *api->curl_error ? api->curl_error : curl_easy_strerror(result), advice);
}

/* RabbitMQ answers 401 to a wrong password and to a missing tag alike, and names only the tag. */
static const char *explain_reply(const cli_api *api, const char *path, const char *reason) {
    long status = api->status;
    const char *said = cli_keep_format("HTTP %ld%s%s", status, *reason ? ": " : "", reason);
    if (status == 200)
        return cli_keep_format("did not answer /api/%.*s as RabbitMQ does: check the address, and "
                               "that the management plugin is enabled",
                               (int)strcspn(path, "/?"), path);
    if ((status == 401 || status == 403) && api->sends_token)
        return cli_keep_format(
            "refused the token (%s): check that it has not expired, and that its "
            "scopes give the tag 'monitoring' and permissions on vhost '%s'",
            said, api->vhost);
    if (status == 401 || status == 403)
        return cli_keep_format("refused %s (%s): check the password, and that the user has the tag "
                               "'monitoring' and permissions on vhost '%s'; the address may name "
                               "another user",
                               api->who, said, api->vhost);
    if (status == 404 && strchr(path, '@') && *reason)
        return cli_keep_format(
            "found nothing in vhost '%s' (HTTP 404): check the vhost in the AMQP "
            "URL, and that %s has permissions on it",
            api->vhost, api->who);
    if (status < 400)
        return cli_keep_format("answered %s, a redirect: give the address that it leads to", said);
    return cli_keep_format("answered %s%s", said, status == 404 ? ": check the address" : "");
}

static void set_error(cli_api *api, const char *problem) {
    api->error = cli_keep_format("the management API at %s %s", api->address, problem);
}

/* ---- Requests ---- */

static const char *make_url(const cli_api *api, const char *path, const char *name) {
    const char *url = cli_keep_format("%s/api/", api->address);
    for (const char *sign; (sign = strpbrk(path, "@$")); path = sign + 1) {
        char *escaped = cli_must(curl_easy_escape(api->curl, *sign == '@' ? api->vhost : name, 0));
        url = cli_keep_format("%s%.*s%s", url, (int)(sign - path), path, escaped);
        curl_free(escaped);
    }
    return cli_keep_format("%s%s", url, path);
}

static json_t *request(cli_api *api, json_type type, const char *path, const char *name) {
    const char *url = make_url(api, path, name);
    char *body = NULL;
    size_t size = 0;
    FILE *stream = cli_must(open_memstream(&body, &size));
    *api->curl_error = '\0';
    curl_easy_setopt(api->curl, CURLOPT_URL, url);
    curl_easy_setopt(api->curl, CURLOPT_WRITEDATA, stream);
    CURLcode result = curl_easy_perform(api->curl);
    curl_easy_getinfo(api->curl, CURLINFO_RESPONSE_CODE, &api->status);
    fclose(stream);
    /* Another client's arguments may hold a NUL, or an integer of more than 63 bits. */
    json_t *reply =
        json_loadb(cli_must(body), size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    free(body);
    api->past_last_page = cli_string_is(reply, "error", "page_out_of_range");
    if (!result && api->status == 200 && reply && json_typeof(reply) == type) {
        json_object_set_new_nocheck(api->replies, name ? url : path, reply);
        return reply;
    }
    set_error(api, result ? explain_transfer(api, result)
                          : explain_reply(api, path, cli_string_at(reply, "reason")));
    json_decref(reply);
    return NULL;
}

json_t *cli_api_try(cli_api *api, json_type type, const char *path, const char *name) {
    json_t *reply = api->exit_code ? NULL : request(api, type, path, name);
    if (api->exit_code || api->status != 401 || !api->sends_token || !api->has_user)
        return reply;
    /* A site's own login service may take a token as a user's password. */
    const char *refusal = api->error;
    send_token(api, false);
    reply = request(api, type, path, name);
    if (api->status == 401) {
        api->error = refusal;
        send_token(api, true);
    }
    return reply;
}

json_t *cli_api_get(cli_api *api, json_type type, const char *path, const char *name) {
    json_t *reply = cli_api_try(api, type, path, name);
    if (!reply)
        cli_api_fail(api, "%s", api->error);
    return reply;
}

json_t *cli_api_once(cli_api *api, json_type type, const char *path) {
    json_t *reply = json_object_get(api->replies, path);
    return reply ? reply : cli_api_get(api, type, path, NULL);
}

/* False if the list became shorter meanwhile, so that an item may have slipped between pages. */
static bool add_pages(cli_api *api, const char *path, json_t *all) {
    bool whole = true;
    int64_t total = 0;
    for (long long page = 1, pages = 1; page <= pages; page++) {
        const char *paged = cli_keep_format("%s&page=%lld&page_size=%d", path, page, ITEMS_A_PAGE);
        const json_t *reply = cli_api_try(api, JSON_OBJECT, paged, NULL);
        if (page > 1 && api->past_last_page)
            return false;
        const json_t *items = json_object_get(reply, "items");
        if (reply && !json_is_array(items))
            set_error(api, explain_reply(api, path, ""));
        if (!json_is_array(items))
            cli_api_fail(api, "%s", api->error);
        cli_add_by_name(all, items);
        if (cli_count_at(reply, "total_count") < total)
            whole = false;
        total = cli_count_at(reply, "total_count");
        pages = cli_count_at(reply, "page_count");
    }
    return whole;
}

json_t *cli_api_pages(cli_api *api, const char *path) {
    json_t *all = cli_keep(json_object());
    bool whole = false;
    for (int tries = 0; !whole && tries < LISTING_TRIES; tries++)
        whole = add_pages(api, path, all);
    return all;
}

bool cli_api_pause(const cli_api *api, int64_t *left_ms) {
    if (api->exit_code || *left_ms <= 0)
        return false;
    poll(NULL, 0, PAUSE_MS);
    *left_ms -= PAUSE_MS;
    return true;
}

long cli_api_version(cli_api *api) {
    const char *text = cli_string_at(cli_api_once(api, JSON_OBJECT, OVERVIEW), "rabbitmq_version");
    char *rest = NULL;
    long major = strtol(text, &rest, 10);
    return 100 * major + (*rest == '.' ? strtol(rest + 1, NULL, 10) : 0);
}

bool cli_api_has_statistics(cli_api *api) {
    return !json_is_true(
        json_object_get(cli_api_once(api, JSON_OBJECT, OVERVIEW), "disable_stats"));
}
