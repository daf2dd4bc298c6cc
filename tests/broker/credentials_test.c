/* Tokens that expire, on a broker with the OAuth 2 plugin. */
#include "harness/desk.h"
#include "harness/scene.h"
#include "harness/token.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { FIRST_LIFE_S = 6, LONG_TOKEN = 8000, LARGE_BODY = 300000 };

static int trust_our_key(void **state) {
    (void)state;
    broker_ctl(ARGS("eval", "application:set_env(rabbitmq_auth_backend_oauth2, key_config, "
                            "[{signing_keys, #{<<\"test\">> => {map, #{<<\"kty\">> => <<\"oct\">>, "
                            "<<\"k\">> => base64:encode(<<\"" TOKEN_KEY "\">>)}}}}])."));
    return 0;
}

static struct {
    int64_t first_expiry_s;
    atomic_int renewals;
} issuer;

/* Every connection starts with a short token. The later ones ask to be renewed without pause. */
static rmqr_status issue(rmqr_login *login, rmqr_error *error, void *context) {
    (void)error, (void)context;
    bool first = time(NULL) < issuer.first_expiry_s - FIRST_LIFE_S + 2;
    char *token = first ? token_valid_until(issuer.first_expiry_s, LONG_TOKEN)
                        : token_valid_until(time(NULL) + 3600 + ++issuer.renewals, LONG_TOKEN);
    snprintf(login->password, sizeof login->password, "%s", token);
    login->valid_for_ms = first ? 0 : 400;
    free(token);
    return RMQR_OK;
}

static void settle_failures_past_the_expiry(test_scene *scene) {
    issuer.first_expiry_s = time(NULL) + FIRST_LIFE_S;
    issuer.renewals = 0;
    rmqr_options_set_login_callback(scene->options, issue, NULL);
    rmqr_options_set_retries(scene->options, 0);
    scene_start(scene);
    char *body = must_alloc(LARGE_BODY + 1);
    memset(body, 'x', LARGE_BODY);
    int sent = 0;
    /* Bodies of several frames, so that some arrive while an answer is awaited. */
    while (time(NULL) < issuer.first_expiry_s + 2) {
        for (int i = 0; i < 3; i++, sent++)
            scene_send(scene, body);
        for (int i = 0; i < 3; i++) {
            received *letter = scene_dead_letter(scene, "exhausted", 0);
            assert_true(bytes_are(letter->body, body));
            received_free(letter);
        }
    }
    free(body);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
    assert_true(issuer.renewals >= 2);
    scene_finish(scene);
    assert_int_equal(journal_calls(scene->journal, NULL), sent);
}

static void a_token_is_renewed_on_the_same_connection(void **state) {
    settle_failures_past_the_expiry(*state);
}

static void a_token_is_renewed_under_tls(void **state) {
    test_scene *scene = *state;
    test_name url = format_name("%s?verify=verify_peer&cacertfile=%s", broker_tls_url(),
                                broker_tls_file("ca.pem").text);
    scene_reset_options(scene, url.text);
    settle_failures_past_the_expiry(scene);
}

static test_name write_token(test_desk *desk, int life_s, int padding) {
    char *token = token_valid_until(time(NULL) + life_s, padding);
    test_name fresh = desk_write(desk, "fresh", token, 0600);
    test_name path = format_name("%s/token", desk->folder.text);
    assert_int_equal(rename(fresh.text, path.text), 0);
    free(token);
    return path;
}

static void the_command_says_that_its_token_expired_and_takes_the_next(void **state) {
    test_desk *desk = *state;
    test_name path = write_token(desk, FIRST_LIFE_S, 0);
    desk_start_worker(desk, ARGS("--credentials-file", path.text, "--retries=0", "--", "false"));
    desk_await_log(desk, "connection_lost");
    assert_contains(child_stderr(desk->worker), "expired");
    client_send(desk->client, desk->queue.text, "order", amqp_empty_table);
    write_token(desk, 3600, 0);
    desk_expect_dead(desk, "exhausted", 1, "exit code 1");
    desk_stop_worker(desk);
    assert_lacks(child_stderr(desk->worker), "eyJ");
}

static void a_token_that_cannot_be_used_is_explained(void **state) {
    test_desk *desk = *state;
    test_name path = write_token(desk, 3600, 2 * LONG_TOKEN);
    const char *const *status = ARGS("status", desk->queue.text, "--credentials-file", path.text);
    command_expect(status, 1, "initial_frame_max");
    remove(path.text);
    command_expect(status, 1, "cannot use --credentials-file");
}

static void a_refused_login_quotes_no_line_of_the_file(void **state) {
    test_desk *desk = *state;
    static const char *const cases[][2] = {
        {"hunter2\n \n", "refused the login of user '"},
        {"hunter2\nguest\n", "the user that the credentials name"},
        {"hunter2 \n", "a space at the password's start or end"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        test_name path = desk_write(desk, "credentials", cases[i][0], 0600);
        test_child *child =
            command_run(ARGS("status", desk->queue.text, "--credentials-file", path.text), 1);
        assert_contains(child_stderr(child), cases[i][1]);
        assert_lacks(child_stderr(child), "hunter2");
        child_free(child);
    }
}

/* This broker's API takes no passwords. */
static void the_api_is_sent_the_token_as_a_bearer_token(void **state) {
    test_desk *desk = *state;
    char *token = token_signed("{\"sub\":\"on-call\",\"aud\":[\"mq\"],\"exp\":9999999999,"
                               "\"scope\":[\"mq.tag:management\",\"mq.configure:*/*\","
                               "\"mq.read:*/*\",\"mq.write:*/*\"]}");
    test_name path = desk_write(desk, "token", token, 0600);
    test_name in_url = format_name("http://:%s@%s", token, api_url() + strlen("http://"));
    free(token);
    desk_bury(desk, "order-1", "poison", "bad");
    desk_expect_output(
        ARGS("list", desk->dlq.text, "--api", api_url(), "--credentials-file", path.text), 0,
        "order-1");
    desk_expect_output(ARGS("status", "--api", in_url.text), 0, desk->queue.text);

    write_token(desk, 3600, 0);
    desk->last =
        command_run(ARGS("status", "--api", api_url(), "--credentials-file", path.text), 1);
    assert_contains(child_stderr(desk->last), "its scopes give the tag 'monitoring'");
    assert_lacks(child_stderr(desk->last), "eyJ");
}

static int fail_unless_from_guest(rmqr_message *message, void *context) {
    (void)context;
    const amqp_basic_properties_t *properties = rmqr_message_properties(message);
    bool signed_by_guest =
        properties->_flags & AMQP_BASIC_USER_ID_FLAG && bytes_are(properties->user_id, "guest");
    return signed_by_guest ? TRANSIENT_CODE : POISON_CODE;
}

static rmqr_status issue_for_an_hour(rmqr_login *login, rmqr_error *error, void *context) {
    (void)error;
    (void)context;
    char *token = token_valid_until(time(NULL) + 3600, 0);
    snprintf(login->password, sizeof login->password, "%s", token);
    free(token);
    return RMQR_OK;
}

/* The URL says guest, but the token makes the worker someone else. */
static void a_token_signs_under_its_own_name_and_not_the_urls(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_login_callback(scene->options, issue_for_an_hour, NULL);
    scene_fixed_delay(scene, 2, 20);
    scene->handler = fail_unless_from_guest;
    scene_start(scene);
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_USER_ID_FLAG | AMQP_BASIC_HEADERS_FLAG,
        .user_id = amqp_cstring_bytes("guest"),
        .headers = TABLE(entry_text("x-original-queue", scene->queue.text),
                         entry_int("x-retry-count", 1), entry_text("x-original-user-id", "guest"))};
    client_publish(scene->client, "", scene->queue.text, &properties, amqp_empty_bytes);
    received_free(scene_dead_letter(scene, "poison", 1));
    properties._flags = AMQP_BASIC_USER_ID_FLAG;
    client_publish(scene->client, "", scene->queue.text, &properties, amqp_empty_bytes);
    received_free(scene_dead_letter(scene, "exhausted", 2));
    scene_finish(scene);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_WAY(a_token_signs_under_its_own_name_and_not_the_urls, WAY_WORKER),
        ONE_WAY(a_token_is_renewed_on_the_same_connection, WAY_WORKER),
        ONE_WAY(a_token_is_renewed_under_tls, WAY_WORKER),
        DESK_TEST(the_command_says_that_its_token_expired_and_takes_the_next),
        DESK_TEST(a_token_that_cannot_be_used_is_explained),
        DESK_TEST(the_api_is_sent_the_token_as_a_bearer_token),
        DESK_TEST(a_refused_login_quotes_no_line_of_the_file),
    };
    return cmocka_run_group_tests(tests, trust_our_key, NULL);
}
