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

/* When `wrap`, a long line is broken, a line feed starts a paragraph, and the text ends its line.
 */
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

static bool has_group(const cli_command *command, const cli_flag_group *group) {
    size_t i = 0;
    while (cli_group_at(command, i) && cli_group_at(command, i) != group)
        i++;
    return cli_group_at(command, i);
}

static size_t count_users(const cli_flag_group *group, size_t before) {
    size_t users = 0;
    for (size_t i = 0; i < before && cli_command_at(i); i++)
        users += has_group(cli_command_at(i), group);
    return users;
}

static const char *program_of(const cli_command *command) {
    return command->takes_program ? " \\-\\- PROGRAM [ARGUMENT]..." : "";
}

static void print_command(const cli_command *command) {
    printf(".SS \"%s %s%s\"\n", command->name, command->operands, program_of(command));
    print_roff(command->description, true);
    const cli_flag_group *group = NULL;
    int shared = 0;
    for (size_t i = 0; (group = cli_group_at(command, i)) != &cli_connection_flags; i++)
        if (count_users(group, SIZE_MAX) > 1)
            printf("%s%.*s", shared++ ? ", " : ".PP\nIt takes these SHARED FLAGS: ",
                   (int)(strstr(group->title, " (") ? strcspn(group->title, "(") - 1
                                                    : strlen(group->title)),
                   group->title);
    if (shared)
        puts(".");
    for (size_t i = 0; (group = cli_group_at(command, i)); i++)
        if (count_users(group, SIZE_MAX) == 1)
            print_flags(group);
    puts(".PP\n.RS\n.EX");
    print_roff(command->example, false);
    puts("\n.EE\n.nh\n.RE");
}

static void print_shared_flags(void) {
    const cli_command *command = NULL;
    const cli_flag_group *group = NULL;
    for (size_t i = 0; (command = cli_command_at(i)); i++)
        for (size_t j = 0; (group = cli_group_at(command, j)); j++)
            if (count_users(group, i) == 0 && count_users(group, SIZE_MAX) > 1) {
                printf(".SS \"%s\"\n", group->title);
                print_flags(group);
            }
}

static bool print_part(const char *part) {
    static bool printed[MAX_ITEMS];
    bool others = strcmp(part, "other commands") == 0;
    bool synopsis = strcmp(part, "synopsis") == 0;
    bool shared = strcmp(part, "shared flags") == 0;
    if (shared)
        print_shared_flags();
    const cli_command *command = NULL;
    for (size_t i = 0; i < MAX_ITEMS && (command = cli_command_at(i)); i++) {
        if (synopsis)
            printf("\\fBrmqretry %s\\fR [\\fIFLAG\\fR]... \\fI%s%s\\fR\n", command->name,
                   command->operands, program_of(command));
        if (!printed[i] && (others || strcmp(part, command->name) == 0)) {
            print_command(command);
            printed[i] = true;
        }
    }
    return others || synopsis || shared || cli_command_named(part);
}

int main(void) {
    char *line = NULL;
    size_t size = 0;
    bool inside = false;
    bool sound = true;
    while (sound && getline(&line, &size, stdin) > 0) {
        line[strcspn(line, "\n")] = '\0';
        inside &= strcmp(line, END) != 0;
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
