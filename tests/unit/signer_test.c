/* Learning our login's name from the broker's refusals, whose real text sender_test meets. */
#include "message/signer.h"
#include "support/table.h"
#include "support/test.h"

#define SET_TO "PRECONDITION_FAILED - user_id property set to '"
#define BUT_WAS "' but authenticated user was '"

static void expect_signature(const char *login, const char *closed_with, const char *signature) {
    rmqr_signer signer = {0};
    rmqr_signer_logged_in(&signer, login);
    rmqr_signer_hear_close(&signer, amqp_cstring_bytes(closed_with));
    assert_true(bytes_are(rmqr_signer_signature(&signer, "guess"), signature));
}

static void a_stated_name_replaces_what_we_thought(void **state) {
    (void)state;
    expect_signature("", SET_TO "guess" BUT_WAS "CN=o'brien,O=A B'", "CN=o'brien,O=A B");
    expect_signature("guest", SET_TO "guest" BUT_WAS "orders'", "orders");
    expect_signature("", "NOT_FOUND - no exchange '" BUT_WAS "eve'", "guess");
}

static void a_follow_ups_user_id_cannot_teach_us_a_name(void **state) {
    (void)state;
    expect_signature("orders", SET_TO "x" BUT_WAS "eve" BUT_WAS "orders'", "orders");
    expect_signature("orders", SET_TO "x" BUT_WAS "eve'...", "orders");
}

static void a_refusal_that_names_nobody_ends_the_signing(void **state) {
    (void)state;
    expect_signature("", SET_TO "guess" BUT_WAS "a-very-long-na...", "");
    expect_signature("guest", "PRECONDITION_FAILED - user_id 'guest' is wrong", "");
}

static void a_learned_name_outlasts_a_reconnect_and_a_guess_is_not_trusted(void **state) {
    (void)state;
    rmqr_signer signer = {0};
    assert_true(rmqr_signer_need_name(&signer));
    rmqr_signer_stop_asking(&signer);
    assert_false(rmqr_signer_need_name(&signer));
    assert_false(rmqr_signer_is(&signer, rmqr_signer_signature(&signer, NULL)));
    assert_false(rmqr_signer_is(&signer, amqp_empty_bytes));
    rmqr_signer_hear_close(&signer, amqp_cstring_bytes(SET_TO "guess" BUT_WAS "orders'"));
    rmqr_signer_logged_in(&signer, "");
    assert_true(rmqr_signer_is(&signer, amqp_cstring_bytes("orders")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stated_name_replaces_what_we_thought),
        cmocka_unit_test(a_follow_ups_user_id_cannot_teach_us_a_name),
        cmocka_unit_test(a_refusal_that_names_nobody_ends_the_signing),
        cmocka_unit_test(a_learned_name_outlasts_a_reconnect_and_a_guess_is_not_trusted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
