/* No command deletes a dead letter by reading it, whatever sets a delivery limit. */
#include "harness/desk.h"
#include "harness/users.h"
#include "support/api.h"

#include <stdlib.h>
#include <string.h>

#define DLQ "orders.dlq"
#define LIMIT_OF_3 "{\"delivery-limit\": 3}"

typedef struct {
    test_name vhost, url;
    test_client *client;
} site;

static site open_site(const char *default_queue_type) {
    site here = {.vhost = api_new_vhost(default_queue_type)};
    here.url = broker_url_as("guest", "guest", here.vhost.text);
    here.client = client_connect(here.url.text);
    return here;
}

static void close_site(site *here) {
    client_close(here->client);
    api_delete_vhost(here->vhost.text);
}

static void fill_our_dlq(site *here, int count) {
    client_declare(here->client, DLQ, QUEUE_QUORUM,
                   TABLE(entry_text("x-overflow", "reject-publish"),
                         entry_int("x-delivery-limit", INT32_MAX)));
    client_send_numbered(here->client, DLQ, count);
}

/* Takes the letters, which must be "0" to "<count - 1>", in order. */
static void expect_all(site *here, const char *queue, int count) {
    WAIT_UNTIL(client_depth(here->client, queue) == count, PATIENCE_MS);
    for (int i = 0; i < count; i++) {
        received *letter = client_get(here->client, queue, PATIENCE_MS);
        assert_int_equal(strtol(letter->body.bytes, NULL, 10), i);
        received_free(letter);
    }
}

static void read_often(site *here, int times, const char *warning) {
    for (int i = 0; i < times; i++)
        command_expect(ARGS("summary", DLQ, "--url", here->url.text), 0, warning);
}

static void a_plain_dlq_survives_where_quorum_is_the_default(void **state) {
    (void)state;
    site here = open_site("quorum");
    assert_non_null(amqp_queue_declare(here.client->connection, CLIENT_CHANNEL,
                                       amqp_cstring_bytes(DLQ), false, true, false, false,
                                       amqp_empty_table));
    client_send_numbered(here.client, DLQ, 10);
    read_often(&here, 25, broker_major_version() >= 4 ? "delivery limit of 20" : "");
    expect_all(&here, DLQ, 10);
    close_site(&here);
}

static void letters_outlive_the_limit_of_any_pattern_that_is_not_the_whole_name(void **state) {
    (void)state;
    static const char *const patterns[] = {".*", "^orders", "[.]dlq$"};
    for (size_t i = 0; i < 4; i++) {
        site here = open_site(NULL);
        (i < 3 ? api_set_policy : api_set_operator_policy)(here.vhost.text, "limit",
                                                           patterns[i % 3], 0, LIMIT_OF_3);
        fill_our_dlq(&here, 100);
        read_often(&here, 6, "delivery limit of 3");
        expect_all(&here, DLQ, 100);
        assert_int_equal(client_depth(here.client, DLQ ".probe.dlq"), -1);
        close_site(&here);
    }
}

static void every_way_of_leaving_a_letter_renews_it(void **state) {
    (void)state;
    site here = open_site(NULL);
    api_set_policy(here.vhost.text, "limit", ".*", 0, LIMIT_OF_3);
    client_declare(here.client, "full", QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 0), entry_text("x-overflow", "reject-publish")));
    fill_our_dlq(&here, 300);
    const char *url = here.url.text;
    for (int i = 0; i < 5; i++)
        command_expect(ARGS("list", DLQ, "--url", url, "--limit", "1"), 0, "limit of 3");
    for (int i = 0; i < 5; i++)
        command_expect(ARGS("purge", DLQ, "--url", url, "--yes", "--body", "x"), 0, "limit of 3");
    for (int i = 0; i < 5; i++)
        command_expect(ARGS("replay", DLQ, "--url", url, "--to", "full"), 1, "300 stuck");
    expect_all(&here, DLQ, 300);
    close_site(&here);
}

static void a_renewed_letter_reads_the_same(void **state) {
    (void)state;
    site here = open_site(NULL);
    api_set_policy(here.vhost.text, "limit", ".*", 0, LIMIT_OF_3);
    fill_our_dlq(&here, 0);
    client_declare(here.client, "work", QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 0), entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", DLQ)));
    client_send(here.client, "work", "order", TABLE(entry_text("tenant", "a")));
    WAIT_UNTIL(client_depth(here.client, DLQ) == 1, PATIENCE_MS);
    test_child *first = command_run(ARGS("list", DLQ, "--url", here.url.text, "--json"), 0);
    assert_contains(child_stdout(first), "\"queue\":\"work\",\"class\":\"expired\"");
    for (int i = 0; i < 5; i++)
        desk_expect_output(ARGS("list", DLQ, "--url", here.url.text, "--json"), 0,
                           child_stdout(first));
    child_free(first);
    close_site(&here);
}

static void a_limit_is_found_when_the_letters_come_near_it(void **state) {
    (void)state;
    site here = open_site(NULL);
    api_set_policy(here.vhost.text, "limit", ".*", 0, "{\"delivery-limit\": 9}");
    fill_our_dlq(&here, 5);
    read_often(&here, 12, "");
    expect_all(&here, DLQ, 5);
    close_site(&here);
}

static void letters_that_are_past_a_new_limit_survive(void **state) {
    (void)state;
    site here = open_site(NULL);
    fill_our_dlq(&here, 40);
    read_often(&here, 5, "");
    api_set_policy(here.vhost.text, "limit", ".*", 0, LIMIT_OF_3);
    command_expect(ARGS("list", DLQ, "--url", here.url.text, "--limit", "1"), 0, "limit of 3");
    read_often(&here, 1, "limit of 3");
    expect_all(&here, DLQ, 40);
    close_site(&here);
}

static void a_limit_too_low_to_read_is_refused_until_the_advice_is_taken(void **state) {
    (void)state;
    site here = open_site(NULL);
    api_set_policy(here.vhost.text, "limit", ".*", 0, "{\"delivery-limit\": 0}");
    fill_our_dlq(&here, 5);
    command_expect(ARGS("list", DLQ, "--url", here.url.text, "--force"), 1, "a policy of its own");
    api_set_policy(here.vhost.text, "own", "^orders[.]dlq", 1, "{\"delivery-limit\": 2147483647}");
    test_child *summary = command_run(ARGS("summary", DLQ, "--url", here.url.text), 0);
    assert_string_equal(child_stderr(summary), "");
    child_free(summary);
    expect_all(&here, DLQ, 5);
    close_site(&here);
}

static void the_scratch_message_reaches_no_dead_letter_exchange(void **state) {
    (void)state;
    site here = open_site(NULL);
    client_declare(here.client, "graveyard", QUEUE_CLASSIC, amqp_empty_table);
    client_bind(here.client, "graveyard", "amq.fanout", "");
    api_set_policy(
        here.vhost.text, "limit", "^orders", 0,
        "{\"delivery-limit\": 3, \"dead-letter-exchange\": \"amq.fanout\", "
        "\"dead-letter-strategy\": \"at-least-once\", \"overflow\": \"reject-publish\"}");
    fill_our_dlq(&here, 5);
    read_often(&here, 5, "delivery limit of 3");
    expect_all(&here, DLQ, 5);
    assert_int_equal(client_depth(here.client, "graveyard"), 0);
    close_site(&here);
}

static void the_api_finds_a_policy_for_the_whole_name(void **state) {
    (void)state;
    site here = open_site(NULL);
    api_set_policy(here.vhost.text, "limit", "^orders[.]dlq$", 0, LIMIT_OF_3);
    fill_our_dlq(&here, 20);
    for (int i = 0; i < 6; i++)
        command_expect(ARGS("summary", DLQ, "--url", here.url.text, "--api", api_url()), 0,
                       "'" DLQ "' has a delivery limit of 3");
    expect_all(&here, DLQ, 20);
    close_site(&here);
}

static test_name reader_of(const site *here, const char *configure, const char *write,
                           const char *read) {
    test_name user = unique_name("reader");
    api_set_user(user.text, USER_PASSWORD, "monitoring");
    api_set_permissions(here->vhost.text, user.text, configure, write, read);
    return broker_url_as(user.text, USER_PASSWORD, here->vhost.text);
}

static void a_user_who_may_not_experiment_is_warned_and_the_api_protects(void **state) {
    (void)state;
    site here = open_site(NULL);
    fill_our_dlq(&here, 5);
    test_name url = reader_of(&here, "^orders[.]dlq([.]scan)?$", "^$", "^orders[.]dlq$");
    command_expect(ARGS("list", DLQ, "--url", url.text), 0, "cannot tell whether a policy");
    api_set_policy(here.vhost.text, "limit", ".*", 0, "{\"delivery-limit\": 1}");
    command_expect(ARGS("list", DLQ, "--url", url.text, "--api", api_url()), 1, "limit of 1,");
    assert_int_equal(client_depth(here.client, DLQ), 5);

    /* Its word is taken, and it is told what that has cost. */
    command_expect(ARGS("list", DLQ, "--url", url.text, "--force"), 0, "5 letters did not return");
    close_site(&here);
}

static void the_runbooks_permissions_are_enough_to_be_safe(void **state) {
    (void)state;
    site here = open_site(NULL);
    api_set_policy(here.vhost.text, "limit", ".*", 0, LIMIT_OF_3);
    fill_our_dlq(&here, 5);
    here.url = reader_of(&here, "^orders[.]dlq", "^amq[.]default$", "^orders[.]dlq");
    read_often(&here, 5, "delivery limit of 3");
    expect_all(&here, DLQ, 5);
    close_site(&here);
}

static void a_classic_dlq_with_a_ttl_and_a_long_name_is_read(void **state) {
    (void)state;
    site here = open_site(NULL);
    static const size_t lengths[] = {110, 170, 255};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        char name[256] = "";
        memset(name, 'q', lengths[i]);
        client_declare(here.client, name, QUEUE_CLASSIC, TABLE(entry_int("x-message-ttl", 864000)));
        client_send_numbered(here.client, name, 3);
        desk_expect_output(ARGS("summary", name, "--url", here.url.text), 0, "3 of 3");
        expect_all(&here, name, 3);
    }
    close_site(&here);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plain_dlq_survives_where_quorum_is_the_default),
        cmocka_unit_test(letters_outlive_the_limit_of_any_pattern_that_is_not_the_whole_name),
        cmocka_unit_test(every_way_of_leaving_a_letter_renews_it),
        cmocka_unit_test(a_renewed_letter_reads_the_same),
        cmocka_unit_test(a_limit_is_found_when_the_letters_come_near_it),
        cmocka_unit_test(letters_that_are_past_a_new_limit_survive),
        cmocka_unit_test(a_limit_too_low_to_read_is_refused_until_the_advice_is_taken),
        cmocka_unit_test(the_scratch_message_reaches_no_dead_letter_exchange),
        cmocka_unit_test(the_api_finds_a_policy_for_the_whole_name),
        cmocka_unit_test(a_user_who_may_not_experiment_is_warned_and_the_api_protects),
        cmocka_unit_test(the_runbooks_permissions_are_enough_to_be_safe),
        cmocka_unit_test(a_classic_dlq_with_a_ttl_and_a_long_name_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
