/* No command deletes a dead letter by reading it, whatever sets a delivery limit. */
#include "harness/desk.h"
#include "harness/users.h"

#include <stdlib.h>
#include <string.h>

#define DLQ "orders.dlq"
#define LIMIT_OF_3 "{\"delivery-limit\": 3}"

static void fill_our_dlq(test_desk *desk, int count) {
    client_declare(desk->client, DLQ, QUEUE_QUORUM,
                   TABLE(entry_text("x-overflow", "reject-publish"),
                         entry_int("x-delivery-limit", INT32_MAX)));
    client_send_numbered(desk->client, DLQ, count);
}

/* Takes the letters, which must be "0" to "<count - 1>", in order. */
static void expect_all(test_desk *desk, const char *queue, int count) {
    WAIT_UNTIL(client_depth(desk->client, queue) == count, PATIENCE_MS);
    for (int i = 0; i < count; i++) {
        received *letter = client_get(desk->client, queue, PATIENCE_MS);
        assert_int_equal(strtol(letter->body.bytes, NULL, 10), i);
        received_free(letter);
    }
}

static void read_often(test_desk *desk, int times, const char *warning) {
    for (int i = 0; i < times; i++)
        command_expect(ARGS("summary", DLQ, "--url", desk->url.text), 0, warning);
}

static void a_plain_dlq_survives_where_quorum_is_the_default(void **state) {
    (void)state;
    test_desk *desk = desk_new_in_vhost("quorum");
    assert_non_null(amqp_queue_declare(desk->client->connection, CLIENT_CHANNEL,
                                       amqp_cstring_bytes(DLQ), false, true, false, false,
                                       amqp_empty_table));
    client_send_numbered(desk->client, DLQ, 10);
    read_often(desk, 25, broker_major_version() >= 4 ? "delivery limit of 20" : "");
    expect_all(desk, DLQ, 10);
    desk_free(desk);
}

static void letters_outlive_the_limit_of_any_pattern_that_is_not_the_whole_name(void **state) {
    (void)state;
    static const char *const patterns[] = {".*", "^orders", "[.]dlq$"};
    for (size_t i = 0; i < 4; i++) {
        test_desk *desk = desk_new_in_vhost(NULL);
        (i < 3 ? api_set_policy : api_set_operator_policy)(desk->vhost.text, "limit",
                                                           patterns[i % 3], 0, LIMIT_OF_3);
        fill_our_dlq(desk, 100);
        read_often(desk, 6, "delivery limit of 3");
        expect_all(desk, DLQ, 100);
        assert_int_equal(client_depth(desk->client, DLQ ".probe.dlq"), -1);
        desk_free(desk);
    }
}

static void every_way_of_leaving_a_letter_renews_it(void **state) {
    test_desk *desk = *state;
    api_set_policy(desk->vhost.text, "limit", ".*", 0, LIMIT_OF_3);
    client_declare(desk->client, "full", QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 0), entry_text("x-overflow", "reject-publish")));
    fill_our_dlq(desk, 300);
    const char *url = desk->url.text;
    for (int i = 0; i < 5; i++)
        command_expect(ARGS("list", DLQ, "--url", url, "--limit", "1"), 0, "limit of 3");
    for (int i = 0; i < 5; i++)
        command_expect(ARGS("purge", DLQ, "--url", url, "--yes", "--body", "x"), 0, "limit of 3");
    for (int i = 0; i < 5; i++)
        command_expect(ARGS("replay", DLQ, "--url", url, "--to", "full"), 1, "300 stuck");
    expect_all(desk, DLQ, 300);
}

static void more_letters_than_may_be_unconfirmed_are_renewed_in_order(void **state) {
    test_desk *desk = *state;
    api_set_policy(desk->vhost.text, "limit", ".*", 0, LIMIT_OF_3);
    fill_our_dlq(desk, 3000);
    read_often(desk, 3, "delivery limit of 3");
    for (int i = 0; i < 2; i++)
        command_expect(ARGS("list", DLQ, "--url", desk->url.text, "--limit", "1"), 0, "limit of 3");
    expect_all(desk, DLQ, 3000);
}

static void a_renewed_letter_reads_the_same(void **state) {
    test_desk *desk = *state;
    api_set_policy(desk->vhost.text, "limit", ".*", 0, LIMIT_OF_3);
    fill_our_dlq(desk, 0);
    client_declare(desk->client, "work", QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 0), entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", DLQ)));
    client_send(desk->client, "work", "order", TABLE(entry_text("tenant", "a")));
    WAIT_UNTIL(client_depth(desk->client, DLQ) == 1, PATIENCE_MS);
    test_child *first = command_run(ARGS("list", DLQ, "--url", desk->url.text, "--json"), 0);
    assert_contains(child_stdout(first), "\"queue\":\"work\",\"class\":\"expired\"");
    for (int i = 0; i < 5; i++)
        desk_expect_output(ARGS("list", DLQ, "--url", desk->url.text, "--json"), 0,
                           child_stdout(first));
    child_free(first);
}

static void an_id_outlives_a_renewal_that_changes_the_headers(void **state) {
    test_desk *desk = *state;
    api_set_policy(desk->vhost.text, "limit", ".*", 0, LIMIT_OF_3);
    fill_our_dlq(desk, 0);
    amqp_basic_properties_t signed_by_guest = {._flags = AMQP_BASIC_USER_ID_FLAG,
                                               .user_id = amqp_cstring_bytes("guest")};
    client_publish(desk->client, "", DLQ, &signed_by_guest, amqp_cstring_bytes("order"));
    json_t *first = json_loads(desk_run(desk, ARGS("list", DLQ, "--json"), 0), 0, NULL);
    const char *id = json_string_value(json_object_get(first, "id"));
    read_often(desk, 6, "delivery limit of 3");
    assert_contains(desk_run(desk, ARGS("show", DLQ, id), 0), "x-original-user-id");
    json_decref(first);
}

static void a_limit_is_found_when_the_letters_come_near_it(void **state) {
    test_desk *desk = *state;
    api_set_policy(desk->vhost.text, "limit", ".*", 0, "{\"delivery-limit\": 9}");
    fill_our_dlq(desk, 5);
    read_often(desk, 12, "");
    expect_all(desk, DLQ, 5);
}

static void letters_that_are_past_a_new_limit_survive(void **state) {
    test_desk *desk = *state;
    fill_our_dlq(desk, 40);
    read_often(desk, 5, "");
    api_set_policy(desk->vhost.text, "limit", ".*", 0, LIMIT_OF_3);
    command_expect(ARGS("list", DLQ, "--url", desk->url.text, "--limit", "1"), 0, "limit of 3");
    read_often(desk, 1, "limit of 3");
    expect_all(desk, DLQ, 40);
}

static void a_limit_too_low_to_read_is_refused_until_the_advice_is_taken(void **state) {
    test_desk *desk = *state;
    api_set_policy(desk->vhost.text, "limit", ".*", 0, "{\"delivery-limit\": 0}");
    fill_our_dlq(desk, 5);
    command_expect(ARGS("list", DLQ, "--url", desk->url.text, "--force"), 1, "in a safe order");
    api_set_policy(desk->vhost.text, "own", "^orders[.]dlq", 1, "{\"delivery-limit\": 2147483647}");
    test_child *summary = command_run(ARGS("summary", DLQ, "--url", desk->url.text), 0);
    assert_string_equal(child_stderr(summary), "");
    child_free(summary);
    expect_all(desk, DLQ, 5);
}

static void the_scratch_message_reaches_no_dead_letter_exchange(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "graveyard", QUEUE_CLASSIC, amqp_empty_table);
    client_bind(desk->client, "graveyard", "amq.fanout", "");
    api_set_policy(
        desk->vhost.text, "limit", "^orders", 0,
        "{\"delivery-limit\": 3, \"dead-letter-exchange\": \"amq.fanout\", "
        "\"dead-letter-strategy\": \"at-least-once\", \"overflow\": \"reject-publish\"}");
    fill_our_dlq(desk, 5);
    read_often(desk, 5, "delivery limit of 3");
    expect_all(desk, DLQ, 5);
    assert_int_equal(client_depth(desk->client, "graveyard"), 0);
}

static void the_api_finds_a_policy_for_the_whole_name(void **state) {
    test_desk *desk = *state;
    api_set_policy(desk->vhost.text, "limit", "^orders[.]dlq$", 0, LIMIT_OF_3);
    fill_our_dlq(desk, 20);
    for (int i = 0; i < 6; i++)
        command_expect(ARGS("summary", DLQ, "--url", desk->url.text, "--api", api_url()), 0,
                       "'" DLQ "' has a delivery limit of 3");
    expect_all(desk, DLQ, 20);
}

static test_name reader_of(const test_desk *desk, const char *configure, const char *write,
                           const char *read) {
    test_name user = unique_name("reader");
    api_set_user(user.text, USER_PASSWORD, "monitoring");
    api_set_permissions(desk->vhost.text, user.text, configure, write, read);
    return broker_url_as(user.text, USER_PASSWORD, desk->vhost.text);
}

static void a_user_who_may_not_experiment_is_warned_and_the_api_protects(void **state) {
    test_desk *desk = *state;
    fill_our_dlq(desk, 5);
    test_name url = reader_of(desk, "^orders[.]dlq([.]scan)?$", "^$", "^orders[.]dlq$");
    command_expect(ARGS("list", DLQ, "--url", url.text), 0, "cannot tell whether a policy");
    api_set_policy(desk->vhost.text, "limit", ".*", 0, "{\"delivery-limit\": 1}");
    command_expect(ARGS("list", DLQ, "--url", url.text, "--api", api_url()), 1, "limit of 1,");
    assert_int_equal(client_depth(desk->client, DLQ), 5);

    /* Its word is taken, and it is told what that has cost. */
    command_expect(ARGS("list", DLQ, "--url", url.text, "--force"), 0, "5 letters did not return");
}

static void the_runbooks_permissions_are_enough_to_be_safe(void **state) {
    test_desk *desk = *state;
    api_set_policy(desk->vhost.text, "limit", ".*", 0, LIMIT_OF_3);
    fill_our_dlq(desk, 5);
    desk->url = reader_of(desk, "^orders[.]dlq", "^amq[.]default$", "^orders[.]dlq");
    read_often(desk, 5, "delivery limit of 3");
    expect_all(desk, DLQ, 5);
}

static void a_classic_dlq_with_a_ttl_and_a_long_name_is_read(void **state) {
    test_desk *desk = *state;
    static const size_t lengths[] = {110, 170, 255};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        char name[256] = "";
        memset(name, 'q', lengths[i]);
        client_declare(desk->client, name, QUEUE_CLASSIC,
                       TABLE(entry_int("x-message-ttl", 864000)));
        client_send_numbered(desk->client, name, 3);
        desk_expect_output(ARGS("summary", name, "--url", desk->url.text), 0, "3 of 3");
        expect_all(desk, name, 3);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plain_dlq_survives_where_quorum_is_the_default),
        cmocka_unit_test(letters_outlive_the_limit_of_any_pattern_that_is_not_the_whole_name),
        DESK_TEST_IN_VHOST(every_way_of_leaving_a_letter_renews_it),
        DESK_TEST_IN_VHOST(more_letters_than_may_be_unconfirmed_are_renewed_in_order),
        DESK_TEST_IN_VHOST(a_renewed_letter_reads_the_same),
        DESK_TEST_IN_VHOST(an_id_outlives_a_renewal_that_changes_the_headers),
        DESK_TEST_IN_VHOST(a_limit_is_found_when_the_letters_come_near_it),
        DESK_TEST_IN_VHOST(letters_that_are_past_a_new_limit_survive),
        DESK_TEST_IN_VHOST(a_limit_too_low_to_read_is_refused_until_the_advice_is_taken),
        DESK_TEST_IN_VHOST(the_scratch_message_reaches_no_dead_letter_exchange),
        DESK_TEST_IN_VHOST(the_api_finds_a_policy_for_the_whole_name),
        DESK_TEST_IN_VHOST(a_user_who_may_not_experiment_is_warned_and_the_api_protects),
        DESK_TEST_IN_VHOST(the_runbooks_permissions_are_enough_to_be_safe),
        DESK_TEST_IN_VHOST(a_classic_dlq_with_a_ttl_and_a_long_name_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
