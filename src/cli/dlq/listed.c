/* --ids-from: a file of ids, as a program writes them or as people paste them. */
#include "cli/dlq/scan.h"
#include "cli/output/buffer.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <iconv.h>

enum { UUID_LENGTH = 36 };

const cli_flag_group dlq_listed_flags = {
    "Listed letters",
    (const cli_flag[]){
        {"ids-from", CLI_TEXT, "FILE",
         "only letters whose whole ids are in this file, one letter for each mention: an export, "
         "ids on their own lines, or rows of a spreadsheet or a log; an empty file selects nothing",
         .option = NULL},
        {0}}};

/* What surrounds a pasted id: also a byte order mark, and a no-break and a zero-width space. */
static const char *const padding[] = {" ",  "\t", "\r", "\n",           ",",        ";",
                                      "\"", "'",  "`",  "\xef\xbb\xbf", "\xc2\xa0", "\xe2\x80\x8b"};

static size_t padding_at(const char *text) {
    for (size_t i = 0; i < sizeof padding / sizeof *padding; i++)
        if (strncmp(text, padding[i], strlen(padding[i])) == 0)
            return strlen(padding[i]);
    return 0;
}

static void trim_end(char *line) {
    char *end = line;
    for (char *at = line; *at;) {
        size_t length = padding_at(at);
        at += length > 0 ? length : 1;
        if (length == 0)
            end = at;
    }
    *end = '\0';
}

static bool is_random_id(const char *word, size_t length) {
    return (length == DLQ_ID_LENGTH && strspn(word, "0123456789abcdef") == length) ||
           (length == UUID_LENGTH && strspn(word, "0123456789abcdefABCDEF-") == length);
}

/*
 * Of a row's words, only random ids count. Any other word, such as a number of retries, could be
 * the id of a letter that nobody meant. False if there is none.
 */
static bool add_random_ids(dlq_names *ids, const char *row) {
    size_t before = ids->count;
    for (const char *word = row; *word;) {
        size_t length = 0;
        while (isalnum((unsigned char)word[length]) || word[length] == '-' || word[length] == '_')
            length++;
        /* A row that repeats an id still means one letter. */
        if (is_random_id(word, length) && !memmem(row, (size_t)(word - row), word, length)) {
            char id[UUID_LENGTH + 1];
            snprintf(id, sizeof id, "%.*s", (int)length, word);
            dlq_names_add(ids, id);
        }
        word += length > 0 ? length : 1;
    }
    return ids->count > before;
}

/*
 * A record of export or of list --json, on any number of lines and perhaps in an array. Its body,
 * headers and reason may mention other letters. Returns its length, or 0 if `text` begins with
 * none.
 */
static size_t add_id_of_record(dlq_names *ids, const char *text) {
    const char *start = text + strspn(text, "[ \t\r\n");
    json_error_t end = {0};
    size_t flags = JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;
    json_t *record = *start == '{' ? json_loads(start, flags, &end) : NULL;
    const char *id = json_string_value(json_object_get(record, "id"));
    bool is_ours = id && (json_object_get(record, "format") || json_object_get(record, "class"));
    if (is_ours)
        dlq_names_add(ids, id);
    json_decref(record);
    return is_ours ? (size_t)(start - text) + (size_t)end.position : 0;
}

/* A row of our tables has the id, a gap, and other columns, whose reason may mention an id too. */
static void keep_id_column(char *row) {
    size_t length = strcspn(row, " ");
    size_t gap = strspn(row + length, " ");
    const char *next = row + length + gap;
    if (is_random_id(row, length) && gap >= 2 && !is_random_id(next, strcspn(next, " ")))
        row[length] = '\0';
}

/* A log may have been saved with its colours, which are ESC [ PARAMETERS m. */
static void blank_colours(char *text) {
    for (char *code = text; (code = strstr(code, "\033[")); code++) {
        size_t length = 2 + strspn(code + 2, "0123456789;");
        if (code[length] == 'm')
            memset(code, ' ', length + 1);
    }
}

static void add_line(dlq_names *ids, char *line) {
    trim_end(line);
    keep_id_column(line);
    bool is_row = strpbrk(line, " \t,;|=\"[(");
    bool ends_array = strcmp(line, "]") == 0;
    if (!ends_array && !(is_row && add_random_ids(ids, line)))
        dlq_names_add(ids, line);
}

static void add_lines(dlq_names *ids, char *text) {
    blank_colours(text);
    while (text && *text) {
        size_t taken = padding_at(text);
        if (taken == 0)
            taken = add_id_of_record(ids, text);
        text += taken;
        if (taken == 0)
            add_line(ids, strsep(&text, "\r\n"));
    }
}

/* Excel and PowerShell write it, with a byte order mark. Leaves `text` alone if it is not. */
static void convert_utf16(cli_buffer *text) {
    if (text->length < 2 ||
        (memcmp(text->bytes, "\xff\xfe", 2) != 0 && memcmp(text->bytes, "\xfe\xff", 2) != 0))
        return;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return;
    size_t unread = text->length;
    size_t room = 2 * text->length;
    char *converted = cli_must(malloc(room));
    char *to = converted;
    if (iconv(converter, &(char *){text->bytes}, &unread, &to, &room) != (size_t)-1) {
        text->length = 0;
        cli_buffer_add(text, converted, (size_t)(to - converted));
    }
    free(converted);
    iconv_close(converter);
}

/* Returns why it cannot, or NULL. */
static const char *read_text(int file, cli_buffer *text) {
    for (ssize_t length; (length = cli_buffer_read(text, file)) != 0;)
        if (length < 0)
            return strerror(errno);
    convert_utf16(text);
    if (strlen(text->bytes) < text->length)
        return "it is neither UTF-8, nor UTF-16 with a byte order mark. Save it as text or CSV";
    return NULL;
}

int dlq_read_ids(dlq_names *ids, const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return cli_fail("cannot read '%s': %s", path, strerror(errno));
    cli_buffer text = {0};
    const char *problem = read_text(file, &text);
    close(file);
    if (!problem)
        add_lines(ids, text.bytes);
    free(text.bytes);
    return problem ? cli_fail("cannot read '%s': %s", path, problem) : CLI_OK;
}
