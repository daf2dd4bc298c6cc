/* rmqretry export and import. */
#include "harness/desk.h"

#define FIXTURE "\"$ROOT/tests/fixtures/export-v1.jsonl\""

static void expect_body(test_desk *desk, amqp_bytes_t body) {
    received *message = client_get(desk->client, desk->queue.text, PATIENCE_MS);
    assert_int_equal(message->body.len, body.len);
    assert_memory_equal(message->body.bytes, body.bytes, body.len);
    received_free(message);
}

static void the_version_1_fixture_is_imported(void **state) {
    test_desk *desk = *state;
    desk_script(desk, "rmqretry import " FIXTURE " --to $Q", 0, "Published 3 of 3 messages.");
    received *first = client_get(desk->client, desk->queue.text, PATIENCE_MS);
    assert_true(bytes_are(first->body, "{\"order\": 7, \"note\": \"naïve }\\\" 😀\"}\r\n"));
    assert_true(bytes_are(first->properties.message_id, "m-7"));
    assert_true(table_int(first->headers, "int64") == -INT64_MAX);
    assert_true(bytes_are(table_bytes(first->headers, ""), "empty key"));
    assert_true(table_bool(first->headers, "x-replayed-from-dlq"));
    received_free(first);
    expect_body(desk, (amqp_bytes_t){6, "\0\1\2\xfd\xfe\xff"});
    expect_body(desk, (amqp_bytes_t){0, ""});
}

static void every_type_survives_the_broker_an_export_and_jq(void **state) {
    desk_script(*state,
                "head -1 " FIXTURE " >sent && rmqretry import sent --to $DLQ && rmqretry export "
                "$DLQ first && rmqretry purge $DLQ --yes &&"
                " jq -S . first | rmqretry import - --to $DLQ && rmqretry export $DLQ got && "
                "own='[.body, .properties, (.headers | map(select(.key | tostring | "
                "startswith(\"x-\") | not)) | sort)]' && diff <(jq -S \"$own\" sent) "
                "<(jq -S \"$own\" got) && jq \"$own[2] | length\" got",
                0, "\n21\n");
}

static void a_mended_letter_goes_to_its_queue_and_the_dlq_is_untouched(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "EURO", "poison", "unknown currency");
    desk_bury(desk, "other", "exhausted", "slow");
    desk_script(desk,
                "rmqretry export $DLQ f --class poison && { printf '\\xef\\xbb\\xbf\\n'; "
                "jq -s 'map(.body = \"EUR\")' f; } | sed 's/$/\\r/' >mended && "
                "rmqretry import mended --dry-run && rmqretry import - <mended",
                0, "Would publish 1 message.\nPublished 1 of 1 message.\n");
    expect_body(desk, amqp_cstring_bytes("EUR"));
    desk_expect_depth(desk, desk->queue.text, 0);
    desk_expect_ids(desk, "EURO other ");
}

/* Runs the section's first block. */
static void follow_runbook(test_desk *desk, const char *section, int exit_code, const char *text) {
    desk_script(desk,
                format_name("sed -n '/^#* %s$/,/^```$/p' \"$ROOT/docs/runbook.md\" | "
                            "sed \"1,/^...sh$/d; \\$d; s/orders.dlq/$DLQ/\""
                            " >recipe && . ./recipe",
                            section)
                    .text,
                exit_code, text);
}

static void bury_order(test_desk *desk, const char *id, const char *body) {
    client_send(desk->client, desk->dlq.text, body,
                TABLE(entry_text("x-failure-id", id),
                      entry_text("x-original-queue", desk->queue.text),
                      entry_text("x-failure-reason", "unknown currency")));
}

static void the_runbooks_recipes_delete_only_what_they_have_saved(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "old", "poison", "unknown currency");
    bury_order(desk, "a", "{\"currency\": \"EURO\"}");
    follow_runbook(desk, "Mend a payload", 1, "1 stuck");
    desk_script(desk, "rmqretry purge $DLQ --older-than 30d --json --yes >>deleted.jsonl", 0,
                "Deleted 1 of 1");
    desk_script(desk, "jq -r .id deleted.jsonl", 0, "old\n");
    desk_expect_depth(desk, desk->dlq.text, 0);

    received *mended = client_get(desk->client, desk->queue.text, PATIENCE_MS);
    assert_true(bytes_are(mended->body, "{\"currency\":\"EUR\"}\n"));
    received_free(mended);
}

static void an_export_is_private_whole_and_overwrites_nothing(void **state) {
    test_desk *desk = *state;
    client_send_numbered(desk->client, desk->dlq.text, 200);
    desk_script(desk, "umask 0; rmqretry export $DLQ f && echo $(ls) $(stat -c %a f) $(wc -l <f)",
                0, "f 600 200\n");
    desk_script(desk, "rmqretry export $DLQ f --limit 1", 1, "exists already");
    desk_script(desk, "ln -s nowhere link; rmqretry export $DLQ link", 1, "exists already");
    desk_script(desk, "ulimit -f 8; rmqretry export $DLQ cut", 1, "cannot write 'cut'");
    desk_script(desk, "rmqretry export $DLQ - >/dev/full", 1, "No space left");
    desk_script(desk, "rmqretry export $DLQ no/f", 1, "cannot create 'no/f'");
    desk_script(desk, "echo [$(ls) $(wc -l <f)]", 0, "[f link 200]");
    desk_expect_depth(desk, desk->dlq.text, 200);
}

static void an_error_anywhere_in_a_file_publishes_nothing(void **state) {
    test_desk *desk = *state;
    static const char *const cases[][2] = {
        {"{format: 1, queue: $q, bodi: \"\"}", "line 2: unknown key \"bodi\"; nothing was"},
        {"{format: 1, queue: ($q + \"x\"), body: \"\"}", "line 2: there is no queue"},
        {"{format: 1, body: \"\"}", "line 2: the record has no \"queue\": add one, or use --to"},
        {"{format: 1, queue: $q, body: \"\", headers: [{key: \"k\", type: \"string\", value: "
         "(\"x\" * 140000)}]}",
         "line 2: its properties take"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        desk_script(desk,
                    format_name("jq -nc --arg q $Q '{format: 1, queue: $q, body: \"\"}, %s' | "
                                "rmqretry import -",
                                cases[i][0])
                        .text,
                    1, cases[i][1]);
    desk_script(desk, "echo | rmqretry import -", 1, "holds no records");
    desk_script(desk, "rmqretry import absent", 1, "cannot read absent");
    desk_script(desk, "rmqretry import .", 1, "Is a directory");
    assert_int_equal(client_depth(desk->client, desk->queue.text), 0);
}

static void an_import_that_fails_half_way_says_how_far_it_came(void **state) {
    test_desk *desk = *state;
    client_delete(desk->client, desk->queue.text);
    client_declare(desk->client, desk->queue.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 3), entry_text("x-overflow", "reject-publish")));
    test_child *import = desk_start(
        desk, "jq -nc 'range(10) | {format: 1, body: tostring}' | rmqretry import - --to $Q");
    command_finish(import, 1);
    assert_string_equal(child_stdout(import), "Published 3 of 10 messages.\n");
    assert_contains(child_stderr(import), "standard input: line 4: ");
    child_free(import);
    desk_expect_depth(desk, desk->queue.text, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        AT_DESK(the_version_1_fixture_is_imported, QUEUE_CLASSIC),
        ON_EACH_DLQ(every_type_survives_the_broker_an_export_and_jq),
        AT_DESK(a_mended_letter_goes_to_its_queue_and_the_dlq_is_untouched, QUEUE_QUORUM),
        AT_DESK(the_runbooks_recipes_delete_only_what_they_have_saved, QUEUE_QUORUM),
        AT_DESK(an_export_is_private_whole_and_overwrites_nothing, QUEUE_CLASSIC),
        AT_DESK(an_error_anywhere_in_a_file_publishes_nothing, QUEUE_CLASSIC),
        AT_DESK(an_import_that_fails_half_way_says_how_far_it_came, QUEUE_CLASSIC),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
