/* --ids-from: a file of ids, as a program writes them or as people paste them. */
#include "cli/dlq/scan.h"
#include "cli/output/output.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

enum { OUR_ID_LENGTH = 16, UUID_LENGTH = 36 };

/* What surrounds a pasted id: also a byte order mark, and a no-break and a zero-width space. */
static const char *const padding[] = {" ", "\t",           ",",        ";",           "\"", "'",
                                      "`", "\xef\xbb\xbf", "\xc2\xa0", "\xe2\x80\x8b"};

static size_t padding_at(const char *text) {
    for (size_t i = 0; i < sizeof padding / sizeof *padding; i++)
        if (strncmp(text, padding[i], strlen(padding[i])) == 0)
            return strlen(padding[i]);
    return 0;
}

static char *trim(char *line) {
    for (size_t length; (length = padding_at(line)) > 0;)
        line += length;
    char *end = line;
    for (char *at = line; *at;) {
        size_t length = padding_at(at);
        at += length > 0 ? length : 1;
        if (length == 0)
            end = at;
    }
    *end = '\0';
    return line;
}

static bool is_random_id(const char *word, size_t length) {
    return (length == OUR_ID_LENGTH && strspn(word, "0123456789abcdef") == length) ||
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

/* A line of export or of list --json. Its body, headers and reason may mention other letters. */
static bool add_id_of_record(dlq_names *ids, const char *line) {
    json_t *record = *line == '{' ? json_loads(line, JSON_ALLOW_NUL, NULL) : NULL;
    const char *id = json_string_value(json_object_get(record, "id"));
    bool is_ours = id && (json_object_get(record, "format") || json_object_get(record, "class"));
    if (is_ours)
        dlq_names_add(ids, id);
    json_decref(record);
    return is_ours;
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

static void add_lines(dlq_names *ids, char *text) {
    blank_colours(text);
    for (char *line; (line = strsep(&text, "\r\n"));) {
        line = trim(line);
        if (add_id_of_record(ids, line))
            continue;
        keep_id_column(line);
        bool is_row = strpbrk(line, " \t,;|=\"[(");
        if (*line && !(is_row && add_random_ids(ids, line)))
            dlq_names_add(ids, line);
    }
}

/* With a NUL after it. NULL, with errno set, on failure. */
static char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    char *text = NULL;
    FILE *copy = cli_must(open_memstream(&text, size));
    char chunk[BUFSIZ];
    for (size_t length; (length = fread(chunk, 1, sizeof chunk, file)) > 0;)
        cli_must(fwrite(chunk, 1, length, copy) == length ? copy : NULL);
    int failure = ferror(file) ? errno : 0;
    fclose(file);
    fclose(copy);
    if (!failure)
        return cli_must(text);
    free(text);
    errno = failure;
    return NULL;
}

/* Excel and PowerShell write it, with a byte order mark. Leaves `*text` alone if it is not. */
static void convert_utf16(char **text, size_t *size) {
    if (strncmp(*text, "\xff\xfe", 2) != 0 && strncmp(*text, "\xfe\xff", 2) != 0)
        return;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return;
    size_t unread = *size;
    size_t room = 2 * *size;
    char *converted = cli_must(calloc(room + 1, 1));
    char *from = *text;
    char *to = converted;
    if (iconv(converter, &from, &unread, &to, &room) == (size_t)-1) {
        free(converted);
    } else {
        free(*text);
        *text = converted;
        *size = (size_t)(to - converted);
    }
    iconv_close(converter);
}

static int read_ids(dlq_names *ids, const char *path) {
    size_t size = 0;
    char *text = read_file(path, &size);
    if (!text)
        return cli_fail("cannot read '%s': %s", path, strerror(errno));
    convert_utf16(&text, &size);
    bool is_text = strlen(text) == size;
    if (is_text)
        add_lines(ids, text);
    free(text);
    return is_text ? CLI_OK
                   : cli_fail("cannot read '%s': it is neither UTF-8, nor UTF-16 with a byte order "
                              "mark. Save it as text or CSV",
                              path);
}

int dlq_with_listed_ids(const cli_args *args,
                        int (*command)(const cli_args *args, dlq_names *listed)) {
    const char *path = cli_text(args, "ids-from");
    if (!path)
        return command(args, NULL);
    if (cli_has(args, "id"))
        return cli_usage_error(args, "--id and --ids-from both name the letters: choose one");
    dlq_names listed = {0};
    int exit_code = read_ids(&listed, path);
    dlq_names_sort(&listed);
    /* A scan with no id to match would take every letter. */
    if (exit_code == CLI_OK && listed.count == 0)
        cli_message("'%s' has no ids, so there is nothing to %s", path, args->command->name);
    else if (exit_code == CLI_OK)
        exit_code = command(args, &listed);
    dlq_names_release(&listed);
    return exit_code;
}

void dlq_report_unmet_ids(const dlq_names *listed, const char *dlq) {
    /* After an interrupted run, most of a long list has gone already. */
    enum { MOST_NAMED = 100 };
    size_t different = 0;
    size_t unmet = 0;
    for (size_t i = 0; i < listed->count; i++) {
        const dlq_name *id = &listed->list[i];
        if (i > 0 && strcmp(id->text, id[-1].text) == 0)
            continue;
        different++;
        if (id->met)
            continue;
        if (++unmet <= MOST_NAMED)
            cli_message("warning: no matching letter has the id '%s'", id->text);
    }
    if (unmet > 0)
        cli_message("warning: no match in '%s' for %zu of the %zu listed id%s%s", dlq, unmet,
                    different, dlq_plural(different),
                    unmet > MOST_NAMED ? ", of which only some are named above" : "");
}
