/* URLs, and the credentials that go with them. */
#include "amqp/credentials.h"
#include "base/clock.h"
#include "harness/command.h"
#include "harness/token.h"
#include "support/fail.h"
#include "support/name.h"
#include "support/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static rmqr_url url;
static rmqr_login login;
static rmqr_error error;

/* Reads the last of the URLs. */
static rmqr_options *read_url(const char *text) {
    rmqr_options *options = rmqr_options_new(text, NULL);
    rmqr_options *own = rmqr_url_read(&url, options, rmqr_url_count(options) - 1, &error);
    rmqr_options_free(options);
    return own;
}

static void each_part_is_read_as_the_specification_says(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"amqp://", "guest|guest|localhost|5672|/"},
        {"amqps://mq", "guest|guest|mq|5671|/"},
        {"AMQPS://mq/", "guest|guest|mq|5671|/"},
        {"amqp://:@/", "||localhost|5672|/"},
        {"amqp://ann@:7/shop", "ann|guest|localhost|7|shop"},
        {"amqp://%61nn:p%40ss+@m%71/a%2fb", "ann|p@ss+|mq|5672|a/b"},
        {"amqp://[::1]:7/%2F?heartbeat=30", "guest|guest|::1|7|/"},
        {"amqp://ann:pw@mq:7//", "ann|pw|mq|7|/"},
        {"amqp://mq//?heartbeat=5", "guest|guest|mq|5672|/"},
        {"amqp://mq?", "guest|guest|mq|5672|/"},
        {"amqp://ren%C3%A9:caf%c3%a9@mq/é%25C3", "rené|café|mq|5672|é%C3"},
        {"amqp://ann:pw@mq/eu:shop@1", "ann|pw|mq|5672|eu:shop@1"},
        {"amqp://mq?channel_max=2&&frame_max=0&locale=en_US&verify=verify_none&",
         "guest|guest|mq|5672|/"},
        {"amqps://mq?verify=verify_peer&server_name_indication=MQ", "guest|guest|mq|5671|/"},
        {"amqp://mq?auth_mechanism=external&auth_mechanism=PLAIN", "guest|guest|mq|5672|/"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        rmqr_options *own = read_url(cases[i][0]);
        if (!own)
            fail_test("%s: %s", cases[i][0], error.text);
        assert_string_equal(format_name("%s|%s|%s|%d|%s", url.parts.user, url.parts.password,
                                        url.parts.host, url.parts.port, url.parts.vhost)
                                .text,
                            cases[i][1]);
        rmqr_options_free(own);
    }
}

static void parameters_set_options_for_their_own_url(void **state) {
    (void)state;
    rmqr_options *own = read_url("amqps://mq?heartbeat=5&connection_timeout=2500&cacertfile=/a%20b"
                                 "&certfile=c.pem&keyfile=c.key");
    assert_non_null(own);
    assert_true(own->heartbeat_s == 5 && own->network_timeout_ms == 2500);
    assert_string_equal(format_name("%s|%s|%s", own->ca_file, own->cert_file, own->key_file).text,
                        "/a b|c.pem|c.key");
    rmqr_options_free(own);
    own = read_url("amqps://mq?heartbeat=5&cacertfile=a amqp://mq?heartbeat=0");
    assert_non_null(own);
    assert_true(own->heartbeat_s == 30 && !*own->ca_file);
    rmqr_options_free(own);
}

static void what_would_weaken_security_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"amqp://mq?cacertfile=ca.pem", "parameter cacertfile of URL 1 is set, but"},
        {"amqp://mq?verify=verify_peer", "'verify' of URL 1 is for TLS"},
        {"amqp://mq amqp://mq?ssl=true", "'ssl' of URL 2 is not one that we know"},
        {"amqps://mq?verify=yes", "must be verify_peer"},
        {"amqps://mq?server_name_indication=other", "'server_name_indication'"},
        {"amqps://mq?auth_mechanism=external", "'auth_mechanism'"},
        {"amqps://mq?password=hunter2", "'password'"},
        {"amqps://mq?keyfile=c.key", "parameter keyfile of URL 1 needs it"},
        {"amqps://mq?cacertfile=a%00", "has a %"},
        {"amqp://mq?heartbeat=soon", "parameter heartbeat of URL 1 'soon'"},
        {"amqp://mq?heartbeat", "parameter heartbeat of URL 1 is missing"},
        {"amqp://ann:12?hunter2@mq", "not of the form"},
        {"amqp://ann:12/hunter2@mq", "not of the form"},
        {"amqp://mq//shop", "not of the form"},
        {"amqp://mq/shop#x", "not of the form"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_null(read_url(cases[i][0]));
        assert_int_equal(error.status, RMQR_E_INVALID);
        assert_contains(error.text, cases[i][1]);
        assert_lacks(error.text, "hunter2");
    }
}

static void only_a_tokens_own_expiry_is_read(void **state) {
    (void)state;
    static const struct {
        const char *claims;
        int64_t ms;
    } cases[] = {{"{\"exp\":12}", 12000},
                 {"{\"a\":{\"exp\":1},\"b\":[\"exp\"],\"c\":\"exp\", \"exp\" : 34.5}", 34000},
                 {"{\"a\":\"\\\"exp\\\":1 {~~~>>>?!?!?!\",\"exp\":56}", 56000},
                 {"{\"expires\":1}", 0},
                 {"{\"exp\":-1}", 0},
                 {"{\"exp", 0}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char *token = token_signed(cases[i].claims);
        assert_int_equal(rmqr_token_expiry_ms(token), cases[i].ms);
        free(token);
    }
    assert_int_equal(rmqr_token_expiry_ms("my.pass.word"), 0);
    assert_int_equal(rmqr_token_expiry_ms(".."), 0);
}

static rmqr_status log_in_with_file(const char *content) {
    test_name path = format_name("%s/credentials-XXXXXX", must_getenv("RMQRETRY_BUILD"));
    int file = mkstemp(path.text);
    assert_int_equal(write(file, content, strlen(content)), strlen(content));
    close(file);
    rmqr_options *options = rmqr_options_new("amqp://ann:old@mq/shop", NULL);
    rmqr_options_set_credentials_file(options, path.text);
    rmqr_status status = rmqr_options_get_login(options, &login, &error);
    rmqr_options_free(options);
    unlink(path.text);
    return status;
}

static void a_file_holds_a_password_or_a_user_and_a_password(void **state) {
    (void)state;
    assert_int_equal(log_in_with_file(" new one\n"), RMQR_OK);
    assert_string_equal(format_name("%s|%s|%s", login.user, login.password, login.vhost).text,
                        "ann| new one|shop");
    assert_int_equal(login.valid_for_ms, 0);
    assert_int_equal(log_in_with_file("bob\r\nnew\r\n\r\n"), RMQR_OK);
    assert_string_equal(format_name("%s|%s", login.user, login.password).text, "bob|new");
    assert_int_equal(log_in_with_file("\n"), RMQR_E_ACCESS);
    assert_contains(error.text, "it is empty");
    assert_int_equal(log_in_with_file("hunter2\nhunter2\nhunter2"), RMQR_E_ACCESS);
    assert_lacks(error.text, "hunter2");

    char *token = token_valid_until(rmqr_unix_ms() / 1000 + 3600, 20000);
    assert_int_equal(log_in_with_file(token), RMQR_OK);
    assert_string_equal(login.password, token);
    assert_in_range(login.valid_for_ms, 3500000, 3600000);
    free(token);
    token = token_valid_until(1, 30000);
    assert_int_equal(log_in_with_file(token), RMQR_E_ACCESS);
    assert_contains(error.text, "at most 32767 bytes");
    free(token);
}

static void a_file_as_editors_save_it_reads_like_a_clean_one(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"hunter2\n \n", "ann"},
                                           {"\n\t\nhunter2", "ann"},
                                           {"\xef\xbb\xbfhunter2\r\n", "ann"},
                                           {"\xef\xbb\xbf"
                                            "bob\r\nhunter2\r\n \r\n",
                                            "bob"},
                                           {" bob \n\nhunter2\n", "bob"},
                                           {"bob\rhunter2\r", "bob"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_int_equal(log_in_with_file(cases[i][0]), RMQR_OK);
        assert_string_equal(login.user, cases[i][1]);
        assert_string_equal(login.password, "hunter2");
    }
    assert_int_equal(log_in_with_file("\xef\xbb\xbf \n"), RMQR_E_ACCESS);
    assert_contains(error.text, "it is empty");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_part_is_read_as_the_specification_says),
        cmocka_unit_test(parameters_set_options_for_their_own_url),
        cmocka_unit_test(what_would_weaken_security_is_refused_by_name),
        cmocka_unit_test(only_a_tokens_own_expiry_is_read),
        cmocka_unit_test(a_file_holds_a_password_or_a_user_and_a_password),
        cmocka_unit_test(a_file_as_editors_save_it_reads_like_a_clean_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
