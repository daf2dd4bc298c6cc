#include "cli/api/api.h"

#include "cli/output/output.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

/* The broker allows no larger page. */
enum { ITEMS_A_PAGE = 500, LISTING_TRIES = 3, DEFAULT_TIMEOUT_MS = 10000 };

struct cli_api {
    CURL *curl;
    char *address; /* with no user or password, so it may be printed */
    char *user, *vhost, *amqp_user;
    char *error;
    char curl_error[CURL_ERROR_SIZE];
    int64_t timeout_ms;
    char *who; /* for errors: a credentials file may have the password in the user's place */
    bool shares_login;
    bool sends_token;
    bool past_last_page;
};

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

/* NULL if the URL has no such part. You free it. */
static char *url_part(CURLU *url, CURLUPart part, unsigned flags) {
    char *text = NULL;
    char *copy = curl_url_get(url, part, &text, flags) ? NULL : cli_must(strdup(text));
    curl_free(text);
    return copy;
}

static void drop_ending(char *text, const char *ending) {
    if (cli_ends_with(text, ending))
        text[strlen(text) - strlen(ending)] = '\0';
}

/* Also takes an address as it was copied from a browser, or with /api at its end. */
static bool read_url(cli_api *api, const char *text, char **password) {
    CURLU *url = cli_must(curl_url());
    bool web = strncasecmp(text, "http://", 7) == 0 || strncasecmp(text, "https://", 8) == 0;
    const char *host = web ? strchr(text, '/') + 2 : "";
    /* With a bare slash in the password, its start would be taken for a port, and be printed. */
    if (web && !strchr(host + strcspn(host, "/?#"), '@') &&
        !curl_url_set(url, CURLUPART_URL, text, 0)) {
        api->user = url_part(url, CURLUPART_USER, CURLU_URLDECODE);
        *password = url_part(url, CURLUPART_PASSWORD, CURLU_URLDECODE);
        const CURLUPart others[] = {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY,
                                    CURLUPART_FRAGMENT};
        for (size_t i = 0; i < sizeof others / sizeof *others; i++)
            curl_url_set(url, others[i], NULL, 0);
        api->address = cli_must(url_part(url, CURLUPART_URL, 0));
        drop_ending(api->address, "/");
        drop_ending(api->address, "/api");
    }
    curl_url_cleanup(url);
    return api->address;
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

static void set_up_curl(cli_api *api, const cli_args *args, const char *password) {
    CURL *curl = api->curl = cli_must(curl_easy_init());
    curl_easy_setopt(curl, CURLOPT_USERNAME, api->user);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, password);
    if (password && is_token(api->user, password)) {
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

static void warn_of_plain_text(const cli_api *api, const cli_args *args) {
    const char *urls = cli_first_url(args);
    if (strncasecmp(urls, "amqps:", 6) == 0 && strncasecmp(api->address, "http:", 5) == 0)
        cli_message("warning: the password of the amqps URL goes to %s unencrypted: use https",
                    api->address);
}

int cli_api_open(const cli_args *args, cli_api **opened) {
    *opened = NULL;
    if (!cli_api_given(args))
        return cli_usage_error(args, "this needs the management API: give its address with --api "
                                     "or RMQRETRY_API, such as http://localhost:15672");
    rmqr_login login;
    int exit_code = cli_login_of(args, &login);
    if (exit_code)
        return exit_code;
    cli_api *api = cli_must(calloc(1, sizeof *api));
    api->vhost = cli_must(strdup(login.vhost));
    api->amqp_user = cli_must(strdup(login.user));
    char *password = NULL;
    if (read_url(api, given_url(args), &password)) {
        bool own_login = password || (api->user && *api->user);
        if (!own_login || !api->user) {
            free(api->user);
            api->user = cli_must(strdup(own_login ? "" : login.user));
        }
        api->who = own_login ? cli_format("user '%s'", api->user) : cli_format("the AMQP login");
        api->shares_login = !own_login || (*api->user && strcmp(api->user, login.user) == 0);
        set_up_curl(api, args, own_login ? password : login.password);
        if (!own_login)
            warn_of_plain_text(api, args);
        *opened = api;
    } else {
        exit_code = cli_usage_error(
            args, "the management API's address must be of the form http[s]://user:password@host:"
                  "port, with signs such as / # ? and @ in the password written as %%2F and so on");
        cli_api_close(api);
    }
    free(password);
    return exit_code;
}

void cli_api_close(cli_api *api) {
    if (!api)
        return;
    curl_easy_cleanup(api->curl);
    free(api->address);
    free(api->user);
    free(api->who);
    free(api->vhost);
    free(api->amqp_user);
    free(api->error);
    free(api);
}

const char *cli_api_vhost(const cli_api *api) { return api->vhost; }

const char *cli_api_amqp_user(const cli_api *api) { return api->amqp_user; }

bool cli_api_shares_login(const cli_api *api) { return api->shares_login; }

int64_t cli_api_timeout_ms(const cli_api *api) { return api->timeout_ms; }

const char *cli_api_error(const cli_api *api) { return api->error; }

int cli_api_fail(const cli_api *api) { return cli_fail("%s", api->error); }

/* Takes over `problem`. */
static json_t *fail(cli_api *api, char *problem) {
    free(api->error);
    api->error = cli_format("the management API at %s %s", api->address, problem);
    free(problem);
    return NULL;
}

static json_t *fail_as_foreign(cli_api *api, const char *path) {
    return fail(api, cli_format("did not answer /api/%.*s as RabbitMQ does: check the address, and "
                                "that the management plugin is enabled",
                                (int)strcspn(path, "/?"), path));
}

static char *explain_transfer(const cli_api *api, CURLcode result) {
    const char *advice = result == CURLE_OPERATION_TIMEDOUT ? "; --network-timeout sets the limit"
                         : result == CURLE_PEER_FAILED_VERIFICATION
                             ? "; --api-ca-file names the authorities to trust"
                             : "";
    return cli_format("did not answer: %s%s",
                      *api->curl_error ? api->curl_error : curl_easy_strerror(result), advice);
}

/* RabbitMQ answers 401 to a wrong password and to a missing tag alike, and names only the tag. */
static char *explain_status(const cli_api *api, long status, const char *reason, bool in_vhost) {
    const char *colon = *reason ? ": " : "";
    if ((status == 401 || status == 403) && api->sends_token)
        return cli_format("refused the token (HTTP %ld%s%s): check that it has not expired, and "
                          "that its scopes give the tag 'monitoring' and permissions on vhost '%s'",
                          status, colon, reason, api->vhost);
    if (status == 401 || status == 403)
        return cli_format("refused %s (HTTP %ld%s%s): check the password, and that the user "
                          "has the tag 'monitoring' and permissions on vhost '%s'; the address may "
                          "name another user",
                          api->who, status, colon, reason, api->vhost);
    if (status == 404 && in_vhost && *reason)
        return cli_format("found nothing in vhost '%s' (HTTP 404): check the vhost in the AMQP "
                          "URL, and that %s has permissions on it",
                          api->vhost, api->who);
    return cli_format("answered HTTP %ld%s%s%s", status, colon, reason,
                      status < 400    ? ", a redirect: give the address that it leads to"
                      : status == 404 ? ": check the address"
                                      : "");
}

static char *make_url(const cli_api *api, const char *path, const char *name) {
    char *url = NULL;
    size_t size = 0;
    FILE *stream = cli_must(open_memstream(&url, &size));
    fprintf(stream, "%s/api/", api->address);
    for (; *path; path++) {
        if (*path != '@' && *path != '$') {
            fputc(*path, stream);
            continue;
        }
        char *escaped = cli_must(curl_easy_escape(api->curl, *path == '@' ? api->vhost : name, 0));
        fputs(escaped, stream);
        curl_free(escaped);
    }
    fclose(stream);
    return cli_must(url);
}

static json_t *request(cli_api *api, const char *path, const char *name, long *status) {
    char *url = make_url(api, path, name);
    char *body = NULL;
    size_t size = 0;
    FILE *stream = cli_must(open_memstream(&body, &size));
    *api->curl_error = '\0';
    curl_easy_setopt(api->curl, CURLOPT_URL, url);
    curl_easy_setopt(api->curl, CURLOPT_WRITEDATA, stream);
    CURLcode result = curl_easy_perform(api->curl);
    curl_easy_getinfo(api->curl, CURLINFO_RESPONSE_CODE, status);
    fclose(stream);
    /* Another client's arguments may hold a NUL, or an integer of more than 63 bits. */
    json_t *reply =
        json_loadb(cli_must(body), size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    free(body);
    free(url);
    api->past_last_page = cli_string_is(reply, "error", "page_out_of_range");
    if (!result && *status == 200)
        return reply ? reply : fail_as_foreign(api, path);
    fail(api,
         result ? explain_transfer(api, result)
                : explain_status(api, *status, cli_string_at(reply, "reason"), strchr(path, '@')));
    json_decref(reply);
    return NULL;
}

json_t *cli_api_get(cli_api *api, const char *path, const char *name) {
    long status = 0;
    json_t *reply = request(api, path, name, &status);
    if (status != 401 || !api->sends_token || !*api->user)
        return reply;
    /* A site's own login service may take a token as a user's password. */
    char *refusal = api->error;
    api->error = NULL;
    send_token(api, false);
    reply = request(api, path, name, &status);
    if (status == 401) {
        free(api->error);
        api->error = refusal;
    } else {
        free(refusal);
    }
    return reply;
}

json_t *cli_api_list(cli_api *api, const char *path, const char *name) {
    json_t *reply = cli_api_get(api, path, name);
    if (!reply || json_is_array(reply))
        return reply;
    json_decref(reply);
    return fail_as_foreign(api, path);
}

/* `*shrank` is set if the list became shorter meanwhile: an item may have slipped between pages. */
static bool add_pages(cli_api *api, const char *path, json_t *all, bool *shrank) {
    int64_t total = 0;
    for (int64_t page = 1, pages = 1; page <= pages; page++) {
        char *paged = cli_format("%s&page=%lld&page_size=%d", path, (long long)page, ITEMS_A_PAGE);
        json_t *reply = cli_api_get(api, paged, NULL);
        free(paged);
        if (!reply)
            return *shrank = page > 1 && api->past_last_page;
        const json_t *items = json_object_get(reply, "items");
        bool sound = json_is_array(items);
        for (size_t i = 0; i < json_array_size(items); i++)
            json_object_set(all, cli_string_at(json_array_get(items, i), "name"),
                            json_array_get(items, i));
        *shrank |= cli_count_at(reply, "total_count") < total;
        total = cli_count_at(reply, "total_count");
        pages = cli_count_at(reply, "page_count");
        json_decref(reply);
        if (!sound)
            return fail_as_foreign(api, path);
    }
    return true;
}

json_t *cli_api_pages(cli_api *api, const char *path) {
    json_t *all = json_object();
    bool shrank = true;
    for (int tries = 0; shrank && tries < LISTING_TRIES; tries++) {
        shrank = false;
        if (!add_pages(api, path, all, &shrank)) {
            json_decref(all);
            return NULL;
        }
    }
    return all;
}

const char *cli_string_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool cli_string_is(const json_t *object, const char *key, const char *text) {
    return strcmp(cli_string_at(object, key), text) == 0;
}

bool cli_array_holds(const json_t *array, const json_t *value) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), value))
            return true;
    return false;
}

int64_t cli_integer_of(const json_t *number) {
    double real = json_number_value(number);
    if (real >= 0x1p63)
        return INT64_MAX;
    return real < -0x1p63 ? INT64_MIN : (int64_t)real;
}

int64_t cli_count_at(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    double number = json_number_value(value);
    return json_is_number(value) && number >= 0 && number < 0x1p62 ? (int64_t)number : CLI_UNKNOWN;
}
