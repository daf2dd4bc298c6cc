/* Selecting and counting letters by their bodies, and the summary of several DLQs. */
#include "harness/desk.h"

#define IDS " --json | jq -j '.id + \" \"'; echo ."
#define PACKED "rmqretry publish $DLQ --header x-original-queue=$Q --content-encoding gzip "

static void bury(test_desk *desk, const char *id, const char *body) {
    client_send(
        desk->client, desk->dlq.text, body,
        TABLE(entry_text("x-failure-id", id), entry_text("x-original-queue", desk->queue.text)));
}

static void bury_orders(test_desk *desk) {
    bury(desk, "a", "{\"tenant\":\"acme\",\"id\":9007199254740992,\"items\":[{\"sku\":1}]}");
    bury(desk, "b", "{ \"id\": 9007199254740993,\n \"tenant\": \"\\u0061cme\" }");
    bury(desk, "c", "{\"tenant\":\"acme2\",\"items\":[{\"sku\":2},{\"sku\":\"1\"},{\"sku\":2}]}");
    bury(desk, "d", "{\"tenant\":\"acme\"");
    bury(desk, "e", "{\"tenant\":\"acme\",\"tenant\":\"other\"}");
    bury(desk, "f", "{\"tenant\":\"\"}");
}

static void expect_selected(test_desk *desk, const char *flags, const char *ids) {
    desk_script(desk, format_name("printf :; rmqretry list $DLQ %s" IDS, flags).text, 0,
                format_name(":%s.", ids).text);
}

static void fields_select_letters_and_doubts_are_counted(void **state) {
    test_desk *desk = *state;
    bury_orders(desk);
    expect_selected(desk, "--field tenant=acme", "a b ");
    expect_selected(desk, "--field tenant=acme --field id=9007199254740993 --field tenant=x", "b ");
    expect_selected(desk, "--field tenant=acme2 --field 'tenant=\"\"'", "c f ");
    expect_selected(desk, "--field items.sku=1", "a c ");
    expect_selected(desk, "--field 'items.sku=\"1\"'", "c ");
    expect_selected(desk, "--field items.0.sku=1", "a ");
    expect_selected(desk, "--field items.sku=1 --body acme2 --body nothing", "c ");
    expect_selected(desk, "--field tenant=acme --field tenant=acme2 --limit 2", "a b ");
    desk_script(desk, "rmqretry summary $DLQ --field tenant=acme", 0, "2 of 6 letters");
    desk_script(desk, "rmqretry summary $DLQ --field tenant=acme 2>&1 | grep -c ': 1 body of'", 0,
                "2\n");
    desk_script(desk, "rmqretry show $DLQ d --field tenant=acme", 1,
                "was not selected: it is not JSON");
    desk_script(desk, "rmqretry list $DLQ --field 'items[0].sku=1'", 0,
                "no body that was read has a value at 'items[0].sku'");
    desk_script(desk, "rmqretry purge $DLQ --yes --field tenant", 2, "PATH=VALUE");
    desk_script(desk, "rmqretry purge $DLQ --yes --field tenant=", 2, "has no value");
    desk_script(desk, "rmqretry purge $DLQ --yes --field .tenant=acme", 2, "a path is keys");
    desk_script(desk, "rmqretry purge $DLQ --yes --field 'tenant=\"acme'", 2, "a JSON string");
    desk_expect_ids(desk, "a b c d e f ");
}

static void only_the_selected_letters_are_removed(void **state) {
    test_desk *desk = *state;
    bury_orders(desk);
    desk_script(desk, "rmqretry replay $DLQ --field id=9007199254740993", 0, "Replayed 1 of 6");
    desk_expect_ids(desk, "a c d e f ");
    desk->other = desk_start(desk, "rmqretry purge $DLQ --field tenant=acme <$TTY 2>$TTY");
    desk_await_screen(desk, "Delete 1 of the 5");
    desk_type(desk, "y\n");
    command_finish(desk->other, 0);
    desk_expect_ids(desk, "c d e f ");
    desk_script(desk, "rmqretry purge $DLQ --field tenant=acme --yes", 0, "Deleted 0 of 4");
}

static void waiting_retries_are_selected_too(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS("--delays", "1h", "--", "false"));
    client_send(desk->client, desk->queue.text, "{\"n\":1}", amqp_empty_table);
    client_send(desk->client, desk->queue.text, "{\"n\":2}", amqp_empty_table);
    desk_expect_depth(desk, format_name("%s.retry.3600000", desk->queue.text).text, 2);
    desk_stop_worker(desk);
    desk_script(desk, "rmqretry waiting $Q --delays 1h --field n=2 --json | jq -s length", 0,
                "1\n");
    desk_script(desk, "rmqretry retry-now $Q --delays 1h --field n=2", 0, "Sent back 1 of 2");
    received *retry = client_get(desk->client, desk->queue.text, PATIENCE_MS);
    assert_true(bytes_are(retry->body, "{\"n\":2}"));
    received_free(retry);
    client_delete(desk->client, format_name("%s.retry.3600000", desk->queue.text).text);
}

static void packed_bodies_are_read_and_stay_as_they_are(void **state) {
    test_desk *desk = *state;
    desk_script(desk,
                "seq 100 | jq -sc '{tenant: \"acme\", lines: .}' >order; gzip -k order; "
                "for_id() { " PACKED "--header x-failure-id=$1; }; "
                "for_id packed <order.gz; for_id mislabelled <order; "
                "head -c -4 order.gz | for_id cut; "
                "{ cat order; head -c 70000000 /dev/zero | tr '\\0' ' '; } | gzip -1 | for_id bomb",
                0, "");
    expect_selected(desk, "--field tenant=acme", "packed mislabelled ");
    expect_selected(desk, "--body 98,99,100", "packed mislabelled ");
    desk_script(desk, "rmqretry list $DLQ --body acme", 0, "unpacks to more than 64 MiB");
    desk_script(desk, "rmqretry show $DLQ packed | grep -A1 'unpacked from'", 0, "98,99,100]}");
    desk_script(desk, "rmqretry show $DLQ cut", 0, "as stored, because it is not packed as");
    desk_script(desk,
                "rmqretry replay $DLQ --field tenant=acme --limit 1 && rmqretry show $DLQ cut "
                "--json | jq -r .body.base64 | base64 -d | cmp - <(head -c -4 order.gz)",
                0, "Replayed 1 of 4");
    received *copy = client_get(desk->client, desk->queue.text, PATIENCE_MS);
    FILE *file = fopen(format_name("%s/replayed", desk->folder.text).text, "we");
    assert_non_null(file);
    fwrite(copy->body.bytes, 1, copy->body.len, file);
    fclose(file);
    received_free(copy);
    desk_script(desk, "cmp replayed order.gz", 0, "");
}

static void a_summary_counts_the_values_of_a_field(void **state) {
    test_desk *desk = *state;
    bury_orders(desk);
    desk_script(
        desk, "rmqretry summary $DLQ --group-by tenant --json | jq -j '\"\\(.count) \\(.value),\"'",
        0, "2 (unreadable),2 acme,1 \"\",1 acme2,");
    desk_script(desk, "rmqretry summary $DLQ --group-by items.sku | tr -s ' '", 0,
                " 3 - - (no value)\n 2 - - 1\n 1 - - (unreadable)\n 1 - - 2\n\n6 of 6 letters.\n");
    desk_script(desk, "rmqretry summary $DLQ --group-by id --field tenant=acme | tr -s ' '", 0,
                " 1 - - 9007199254740992\n 1 - - 9007199254740993\n");
}

static void a_summary_says_when_it_has_too_many_values_to_count_exactly(void **state) {
    test_desk *desk = *state;
    desk_script(desk, "seq 4097 | jq -c '{n: .}' | rmqretry publish $DLQ --lines", 0, "4097");
    desk_script(desk, "echo [$(rmqretry summary $DLQ --group-by n --limit 4096 2>&1 >out)]", 0,
                "[]");
    desk_script(desk, "rmqretry summary $DLQ --group-by n", 0, "counts may be too low");
}

static void a_summary_of_several_dlqs_shows_what_they_share(void **state) {
    test_desk *desk = *state;
    static const char *const letters[][2] = {{"a.dlq", "HTTP 503 for order 1"},
                                             {"a.dlq", "HTTP 503 for order 2"},
                                             {"a.dlq", "bad currency"},
                                             {"b.dlq", "HTTP 503 for order 3"},
                                             {"b.dlq", "HTTP 401 for order 4"}};
    client_declare(desk->client, "empty.dlq", QUEUE_CLASSIC, amqp_empty_table);
    for (size_t i = 0; i < sizeof letters / sizeof *letters; i++) {
        client_declare(desk->client, letters[i][0], QUEUE_CLASSIC, amqp_empty_table);
        client_send(desk->client, letters[i][0], "{}",
                    TABLE(entry_text("x-failure-reason", letters[i][1])));
    }
    const char *printed =
        desk_run(desk, ARGS("summary", "a.dlq", "empty.dlq", "b.dlq", "a.dlq"), 0);
    assert_contains(printed, "3 of 3 letters.\n\nb.dlq:\n");
    assert_contains(printed, "1 reason is in more than one DLQ:\n"
                             "REASON                COUNT  DLQ\n"
                             "HTTP 503 for order #      2  a.dlq\n"
                             "                          1  b.dlq\n");
    printed = desk_run(desk, ARGS("summary", "a.dlq", "missing.dlq", "b.dlq", "--json"), 1);
    assert_contains(printed, "\"dlq\":\"a.dlq\",\"also_in\":[\"b.dlq\"]}");
    assert_contains(printed, "\"dlq\":\"b.dlq\",\"also_in\":[]}");
    assert_contains(child_stderr(desk->last), "'missing.dlq' is left out");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST(fields_select_letters_and_doubts_are_counted),
        ON_EACH_DLQ(only_the_selected_letters_are_removed),
        DESK_TEST(waiting_retries_are_selected_too),
        DESK_TEST(packed_bodies_are_read_and_stay_as_they_are),
        DESK_TEST(a_summary_counts_the_values_of_a_field),
        DESK_TEST(a_summary_says_when_it_has_too_many_values_to_count_exactly),
        DESK_TEST_IN_VHOST(a_summary_of_several_dlqs_shows_what_they_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
