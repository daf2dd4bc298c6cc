/*
 * Copies the command's man page from stdin to stdout, and writes anew, from the command's tables,
 * what lies between a line `.\" generated: PART` and a line `.\" end`. PART is "synopsis", a
 * command's name, "other commands" for those that had no part before it, or "shared flags".
 */
#include "cli/commands.h"

#include <stdlib.h>
#include <string.h>

#define BEGIN ".\\\" generated: "
#define END ".\\\" end"

enum { MAX_ITEMS = 64, WIDTH = 90 };

/* With `wrap`, long lines are broken, a line feed starts a paragraph, and one ends the text. */
static void print_roff(const char *text, bool wrap) {
    for (int column = 0; *text; text++) {
        if (wrap && (*text == '\n' || (*text == ' ' && column > WIDTH))) {
            fputs(*text == ' ' ? "\n" : column > 0 ? "\n.PP\n" : "", stdout);
            column = 0;
            continue;
        }
        if (column == 0 && (*text == '.' || *text == '\''))
            fputs("\\&", stdout);
        if (*text == '-' || *text == '\\')
            fputs(*text == '-' ? "\\-" : "\\e", stdout);
        else
            putchar(*text);
        column = *text == '\n' ? 0 : column + 1;
    }
    if (wrap)
        putchar('\n');
}

static void print_flags(const cli_flag_group *group) {
    for (const cli_flag *flag = group->flags; flag->name; flag++) {
        fputs(flag->kind == CLI_SWITCH ? ".TP\n.B \\-\\-" : ".TP\n.BI \\-\\-", stdout);
        print_roff(flag->name, false);
        if (flag->kind != CLI_SWITCH)
            printf(" \" %s\"", flag->placeholder);
        putchar('\n');
        print_roff(flag->help, true);
    }
}

/* A command may take a group without its first flags, so a group is known by its end. */
static const cli_flag *end_of(const cli_flag_group *group) {
    const cli_flag *flag = group->flags;
    while (flag->name)
        flag++;
    return flag;
}

static bool has_group(const cli_command *command, const cli_flag_group *group) {
    for (size_t i = 0; cli_group_at(command, i); i++)
        if (end_of(cli_group_at(command, i)) == end_of(group))
            return true;
    return false;
}

static size_t count_users(const cli_flag_group *group, size_t before) {
    size_t users = 0;
    for (size_t i = 0; i < before && cli_command_at(i); i++)
        users += has_group(cli_command_at(i), group);
    return users;
}

static bool is_shared(const cli_flag_group *group) { return count_users(group, SIZE_MAX) > 1; }

/* Without the remark in brackets that some have. */
static void print_title(const cli_flag_group *group) {
    const char *remark = strstr(group->title, " (");
    size_t length = remark ? (size_t)(remark - group->title) : strlen(group->title);
    fwrite(group->title, 1, length, stdout);
}

static void name_shared_groups(const cli_command *command) {
    const cli_flag_group *group = NULL;
    bool any = false;
    for (size_t i = 0; (group = cli_group_at(command, i)) != &cli_connection_flags; i++) {
        if (!is_shared(group))
            continue;
        fputs(any ? ", " : ".PP\nShared flags: ", stdout);
        print_title(group);
        any = true;
    }
    if (any)
        puts(".");
}

static const char *program_of(const cli_command *command) {
    return command->takes_program ? " \\-\\- PROGRAM [ARGUMENT]..." : "";
}

static void print_synopsis(void) {
    const cli_command *command = NULL;
    for (size_t i = 0; (command = cli_command_at(i)); i++)
        printf("\\fBrmqretry %s\\fR [\\fIFLAG\\fR]... \\fI%s%s\\fR\n", command->name,
               command->operands, program_of(command));
}

static void print_command(const cli_command *command) {
    printf(".SS \"%s %s%s\"\n", command->name, command->operands, program_of(command));
    print_roff(command->description, true);
    name_shared_groups(command);
    const cli_flag_group *group = NULL;
    for (size_t i = 0; (group = cli_group_at(command, i)); i++)
        if (!is_shared(group))
            print_flags(group);
    puts(".TP\nExample:\n.nf");
    print_roff(command->example, false);
    puts("\n.fi");
}

static void print_shared_flags(void) {
    const cli_command *command = NULL;
    const cli_flag_group *group = NULL;
    for (size_t i = 0; (command = cli_command_at(i)); i++)
        for (size_t j = 0; (group = cli_group_at(command, j)); j++)
            if (count_users(group, i) == 0 && is_shared(group)) {
                printf(".SS \"%s\"\n", group->title);
                print_flags(group);
            }
}

/* With no `name`, all that have not been printed yet. */
static void print_commands(const char *name) {
    static bool printed[MAX_ITEMS];
    const cli_command *command = NULL;
    for (size_t i = 0; i < MAX_ITEMS && (command = cli_command_at(i)); i++) {
        if (printed[i] || (name && strcmp(name, command->name) != 0))
            continue;
        print_command(command);
        printed[i] = true;
    }
}

static bool print_part(const char *part) {
    if (strcmp(part, "synopsis") == 0)
        print_synopsis();
    else if (strcmp(part, "shared flags") == 0)
        print_shared_flags();
    else if (strcmp(part, "other commands") == 0)
        print_commands(NULL);
    else if (cli_command_named(part))
        print_commands(part);
    else
        return false;
    return true;
}

int main(void) {
    char *line = NULL;
    size_t size = 0;
    bool inside = false;
    bool sound = true;
    while (sound && getline(&line, &size, stdin) > 0) {
        line[strcspn(line, "\n")] = '\0';
        if (strcmp(line, END) == 0)
            inside = false;
        if (!inside)
            puts(line);
        if (strncmp(line, BEGIN, strlen(BEGIN)) == 0) {
            sound = !inside && print_part(line + strlen(BEGIN));
            inside = true;
        }
    }
    if (inside)
        fprintf(stderr, "manual: a part is unknown, or the one before has no end: %s\n", line);
    free(line);
    return inside || fflush(stdout) != 0;
}
