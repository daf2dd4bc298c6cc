/* The export format, and the reading of files in it. */
#include "cli/export/reader.h"
#include "harness/command.h"
#include "harness/fields.h"
#include "support/fail.h"
#include "support/name.h"
#include "support/test.h"

#include <stdlib.h>
#include <string.h>

/* Texts here use ' for ". */
#define RECORD "{'format':1,'body':'a}\\'\\\\'}"
#define WITH(keys) "{'format':1,'body':''," keys "}"
#define HEADER(type, value) WITH("'headers':[{'key':'k','type':'" type "','value':" value "}]")

static bool collect(const dlq_record *record, void *list, rmqr_error *error) {
    (void)error;
    json_t *object = json_object();
    return json_array_append_new(list, object) == 0 && dlq_record_to_json(record, object);
}

/* The records as they would be exported again, or NULL. */
static json_t *read_text(const char *text, rmqr_error *error) {
    FILE *input = tmpfile();
    assert_non_null(input);
    for (; *text; text++)
        fputc(*text == '\'' ? '"' : *text, input);
    assert_int_equal(fseek(input, 0, SEEK_SET), 0);
    json_t *records = json_array();
    bool valid = dlq_read_records(input, DLQ_MAX_RECORD_MIB, collect, records, error);
    fclose(input);
    if (!valid)
        json_decref(records);
    return valid ? records : NULL;
}

static void expect_same(const char *text, const char *clean) {
    rmqr_error error;
    json_t *got = read_text(text, &error);
    json_t *expected = read_text(clean, &error);
    if (!got || !expected)
        fail_test("%s: %s", text, error.text);
    assert_true(json_array_size(got) > 0);
    char *dumps[] = {json_dumps(got, 0), json_dumps(expected, 0)};
    assert_string_equal(dumps[0], dumps[1]);
    free(dumps[0]);
    free(dumps[1]);
    json_decref(got);
    json_decref(expected);
}

static void expect_refusal(const char *text, const char *message) {
    rmqr_error error;
    if (read_text(text, &error))
        fail_test("%.200s was accepted", text);
    assert_contains(error.text, message);
}

static bool check_fixture(const dlq_record *record, void *lines, rmqr_error *error) {
    (void)error;
    amqp_table_t headers = record->properties.headers;
    if (record->line == 1)
        assert_has_entries(
            headers,
            TABLE(entry_text("string", "café"), entry_bool("bool", true),
                  entry_value("not text", FIELD(UTF8, bytes, {2, "\xff"})),
                  entry_value("bytes", FIELD(BYTES, bytes, {4, "\0\1\xfe\xff"})),
                  entry_value("int8", FIELD(I8, i8, INT8_MIN)),
                  entry_value("uint8", FIELD(U8, u8, UINT8_MAX)),
                  entry_value("int16", FIELD(I16, i16, INT16_MIN)),
                  entry_value("uint16", FIELD(U16, u16, UINT16_MAX)), entry_int("int32", INT32_MIN),
                  entry_value("uint32", FIELD(U32, u32, UINT32_MAX)),
                  entry_value("int64", FIELD(I64, i64, -INT64_MAX)),
                  entry_value("timestamp", FIELD(TIMESTAMP, u64, (UINT64_C(1) << 53) + 1)),
                  entry_value("float", FIELD(F32, f32, 0.1F)),
                  entry_value("double", FIELD(F64, f64, 1e300)),
                  entry_value("minus zero", FIELD(F64, f64, -0.0)),
                  entry_value("decimal", FIELD(DECIMAL, decimal, {2, 1999})),
                  entry_value("void", FIELD(VOID, u8, 0)), entry_text("", "empty key"),
                  entry_text("\xffk", "binary key")));
    if (record->line == 2)
        assert_has_entries(headers, TABLE(entry_value("uint64", FIELD(U64, u64, UINT64_MAX))));

    /* Written again over the line that it came from, it changes nothing. */
    json_t *line = json_array_get(lines, record->line - 1);
    json_t *again = json_copy(line);
    json_object_del(again, "headers");
    assert_true(dlq_record_to_json(record, again));
    assert_true(json_equal(again, line));
    json_decref(again);
    return json_object_clear(line) == 0;
}

static void the_version_1_fixture_keeps_its_meaning_and_its_spelling(void **state) {
    (void)state;
    FILE *input = fopen("tests/fixtures/export-v1.jsonl", "r");
    assert_non_null(input);
    json_t *lines = json_array();
    for (int i = 0; i < 3; i++)
        json_array_append_new(lines, json_loadf(input, JSON_DISABLE_EOF_CHECK, NULL));
    assert_int_equal(fseek(input, 0, SEEK_SET), 0);
    rmqr_error error;
    assert_true(dlq_read_records(input, DLQ_MAX_RECORD_MIB, check_fixture, lines, &error));
    char *unvisited = json_dumps(lines, JSON_COMPACT);
    assert_string_equal(unvisited, "[{},{},{}]");
    free(unvisited);
    json_decref(lines);
    fclose(input);
}

static void files_as_editors_and_jq_save_them_read_like_a_clean_one(void **state) {
    (void)state;
    static const char *const files[] = {
        RECORD "\r\n" RECORD "\r\n",
        "\xef\xbb\xbf" RECORD "\n\xef\xbb\xbf" RECORD,
        "\n \t\n" RECORD "\n\n" RECORD "\n\n",
        "{\n  'body': 'a}\\'\\\\',\n  'format': 1.0\n}" RECORD,
        "[\n" RECORD ",\n" RECORD "\n]\n",
        "[" RECORD ",]\n[]\n[" RECORD "]",
    };
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        expect_same(files[i], RECORD "\n" RECORD "\n");
    expect_same(HEADER("double", "-0"), HEADER("double", "-0.0"));
    expect_same(HEADER("double", "100000000000000000000"), HEADER("double", "1e20"));
    expect_same(HEADER("int64", "-42"), HEADER("int64", "'-42'"));
    expect_same(HEADER("bytes", "{'base64':'YWJj\\nZA==\\n'}"), HEADER("bytes", "'abcd'"));
    expect_same(HEADER("bytes", "'\\u0000'"), HEADER("bytes", "{'base64':'AA=='}"));
}

static void a_mistake_is_refused_with_its_line_and_key(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {RECORD "\r\n\r\n" WITH("'heders':[]"), "line 3: unknown key \"heders\""},
        {"\n{\n'format':1\n'body':''}", "line 4: '}' expected"},
        {RECORD "\n{'format':1,\n'body':'cut", "in the record that starts on line 2"},
        {"{'format':1,'body':''\n" RECORD, "in the record that starts on line 1"},
        {"[" RECORD ",\n", "line 2: the file ends inside a list"},
        {RECORD "\nnull", "line 2: expected a record"},
        {"\xff\xfe{", "line 1: not UTF-8"},
        {"{'format':1,'body':'caf\xe9'}", "line 1: not UTF-8"},
        {"{'format':2,'novelty':1}", "format 2 is newer"},
        {"{'format':'1','body':''}", ".format: expected the number 1"},
        {"{'id':'a'}", "no \"format\" key"},
        {"{'format':1}", ".body: missing"},
        {"{'format':1,'body':{'order':7}}", "tojson"},
        {WITH("'body':''"), "duplicate object key"},
        {WITH("'queue':'a\\u0000b'"), ".queue: holds a NUL"},
        {WITH("'properties':{'content-type':''}"), ".properties.content-type: unknown property"},
        {WITH("'properties':{'priority':256}"), "from 0 to 255"},
        {WITH("'headers':{'k':'v'}"), ".headers: expected a list"},
        {HEADER("int", "1"), ".headers[0].type: expected string"},
        {HEADER("int8", "128"), ".headers[0].value: expected a whole number from -128 to 127"},
        {HEADER("int32", "1.5"), "whole number"},
        {HEADER("int64", "9007199254740993"), "in a string"},
        {HEADER("int64", "'9223372036854775808'"), "a signed 64-bit"},
        {HEADER("uint64", "'-1'"), "an unsigned 64-bit"},
        {HEADER("timestamp", "''"), "an unsigned 64-bit"},
        {HEADER("float", "1e39"), "fits a float"},
        {HEADER("double", "'nan'"), "expected a number"},
        {HEADER("decimal", "{'unscaled':1}"), ".value.scale: expected"},
        {HEADER("array", "[{'type':'bool','value':1}]"), ".headers[0].value[0].value: expected"},
        {HEADER("bytes", "{'base64':'YWJj-WJj'}"), "not valid base64"},
        {HEADER("bytes", "{'base64':'YWJjZ'}"), "not valid base64"},
        {HEADER("bytes", "{'base64':'YQ==YQ=='}"), "not valid base64"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_refusal(cases[i][0], cases[i][1]);
    expect_refusal(format_name(WITH("'properties':{'type':'%256s'}"), "").text, "255 bytes");
}

static void a_record_past_the_limits_is_refused(void **state) {
    (void)state;
    size_t size = 2 * DLQ_MAX_RECORD_VALUES + 100;
    char *text = must_alloc(size + 1);
    char *list = stpcpy(text, "{'id':[");
    for (char *at = list; at + 2 <= text + size; at += 2)
        stpcpy(at, "0,");
    expect_refusal(text, "line 1: the record is over the limit");
    *stpcpy(list, "]\n{'id':[0") = ',';
    expect_refusal(text, "line 2: '}' expected");
    memset(list, '[', 5000);
    expect_refusal(text, "line 1: maximum parsing depth");
    free(text);
}

static size_t largest_allocation;

static void *note_allocation(size_t size) {
    if (size > largest_allocation)
        largest_allocation = size;
    return malloc(size);
}

static bool note_body_size(const dlq_record *record, void *total, rmqr_error *error) {
    (void)error;
    *(size_t *)total += record->body.len;
    return true;
}

/* Reads a record whose body is `piece` many times, and then a small one, under a limit of 8 MiB. */
static size_t read_large(const char *piece, size_t times, rmqr_error *error) {
    FILE *input = tmpfile();
    assert_non_null(input);
    fputs("{\"format\":1,\"body\":\"", input);
    for (size_t i = 0; i < times; i++)
        fputs(piece, input);
    fputs("\"}\n{\"format\":1,\"body\":\"x\"}", input);
    assert_int_equal(fseek(input, 0, SEEK_SET), 0);
    size_t total = 0;
    bool valid = dlq_read_records(input, 8, note_body_size, &total, error);
    fclose(input);
    return valid ? total : 0;
}

static void a_huge_record_is_refused_before_it_is_parsed(void **state) {
    (void)state;
    rmqr_error error;
    json_set_alloc_funcs(note_allocation, free);
    assert_int_equal(read_large("0123456789", 840000, &error), 0);
    json_set_alloc_funcs(malloc, free);
    assert_contains(error.text, "line 1: the record is over the limit of 8 MiB");
    assert_in_range(largest_allocation, 1, 3000000);
}

static void escapes_do_not_count_against_the_limit(void **state) {
    (void)state;
    rmqr_error error;
    assert_int_equal(read_large("\\u0001\\\"}", 1000000, &error), 3000001);
}

static void null_is_absent_wherever_something_may_be(void **state) {
    (void)state;
    expect_same("{'format': 1, 'body': '', 'properties': {'message_id': null, 'priority': null, "
                "'timestamp': null, 'type': 't', 'headers': null}}",
                "{'format': 1, 'body': '', 'properties': {'type': 't'}}");
    expect_same("{'format': 1, 'body': '', 'queue': null, 'properties': null, 'headers': null, "
                "'message_id': null}",
                "{'format': 1, 'body': ''}");
    expect_refusal("{'format': 1, 'body': null}", ".body: expected a string");
    expect_refusal("{'format': 1, 'body': '', 'message_id': 'm'}", "unknown key");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_version_1_fixture_keeps_its_meaning_and_its_spelling),
        cmocka_unit_test(files_as_editors_and_jq_save_them_read_like_a_clean_one),
        cmocka_unit_test(null_is_absent_wherever_something_may_be),
        cmocka_unit_test(a_mistake_is_refused_with_its_line_and_key),
        cmocka_unit_test(a_record_past_the_limits_is_refused),
        cmocka_unit_test(a_huge_record_is_refused_before_it_is_parsed),
        cmocka_unit_test(escapes_do_not_count_against_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
