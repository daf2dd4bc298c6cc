#include "support/api.h"

#include "support/fail.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *api_url(void) { return must_getenv("RMQRETRY_MANAGEMENT_URL"); }

const char *api_tls_url(void) { return must_getenv("RMQRETRY_MANAGEMENT_TLS_URL"); }

test_name api_escape(const char *name) {
    char *escaped = curl_easy_escape(NULL, name, 0);
    test_name copy = format_name("%s", escaped);
    curl_free(escaped);
    return copy;
}

json_t *api_call(const char *method, const char *path, const char *body) {
    test_name url = format_name("%s/api/%s", api_url(), path);
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url.text);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_USERPWD, "guest:guest");
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, 60L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, stream);
    if (body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    CURLcode result = curl_easy_perform(curl);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    fclose(stream);
    if (result || (status >= 300 && (status != 404 || strcmp(method, "GET") != 0)))
        fail_test("%s %s: %s, HTTP %ld: %s", method, path, curl_easy_strerror(result), status,
                  text);
    json_t *reply = status < 300 ? json_loads(text, 0, NULL) : NULL;
    free(text);
    return reply;
}

static test_name path_of(const char *kind, const char *first, const char *second) {
    return format_name("%s/%s%s%s", kind, api_escape(first).text, second ? "/" : "",
                       second ? api_escape(second).text : "");
}

/* Releases `body`. */
static void put(test_name path, json_t *body) {
    char *text = json_dumps(body, 0);
    if (!text)
        fail_test("the body for %s is not JSON", path.text);
    json_decref(api_call("PUT", path.text, text));
    json_decref(body);
    free(text);
}

test_name api_new_vhost(const char *default_queue_type) {
    test_name vhost = unique_name("vhost");
    put(path_of("vhosts", vhost.text, NULL),
        json_pack("{ss*}", "default_queue_type", default_queue_type));
    api_set_permissions(vhost.text, "guest", ".*", ".*", ".*");
    return vhost;
}

void api_delete_vhost(const char *vhost) {
    json_decref(api_call("DELETE", path_of("vhosts", vhost, NULL).text, NULL));
}

void api_set_vhost_limit(const char *vhost, const char *limit, int value) {
    put(path_of("vhost-limits", vhost, limit), json_pack("{si}", "value", value));
}

void api_set_user(const char *user, const char *password, const char *tags) {
    put(path_of("users", user, NULL), json_pack("{ss ss}", "password", password, "tags", tags));
}

void api_set_permissions(const char *vhost, const char *user, const char *configure,
                         const char *write, const char *read) {
    put(path_of("permissions", vhost, user),
        json_pack("{ss ss ss}", "configure", configure, "write", write, "read", read));
}

static json_t *policy(const char *pattern, int priority, const char *definition) {
    return json_pack("{ss si ss so}", "pattern", pattern, "priority", priority, "apply-to",
                     "queues", "definition", json_loads(definition, 0, NULL));
}

void api_set_policy(const char *vhost, const char *name, const char *pattern, int priority,
                    const char *definition) {
    put(path_of("policies", vhost, name), policy(pattern, priority, definition));
}

void api_set_operator_policy(const char *vhost, const char *name, const char *pattern, int priority,
                             const char *definition) {
    put(path_of("operator-policies", vhost, name), policy(pattern, priority, definition));
}

void api_clear_policy(const char *vhost, const char *name) {
    json_decref(api_call("DELETE", path_of("policies", vhost, name).text, NULL));
}

long api_queue_statistic(const char *vhost, const char *queue, const char *key) {
    json_t *reply = api_call("GET", path_of("queues", vhost, queue).text, NULL);
    const json_t *value = json_object_get(reply, key);
    long number = json_is_integer(value) ? (long)json_integer_value(value) : -1;
    json_decref(reply);
    return number;
}
