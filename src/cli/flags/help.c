/* A command's --help. */
#include "cli/flags/command.h"

#include <string.h>

enum { WIDTH = 80, HELP_COLUMN = 26 };

void cli_print_wrapped(const char *text, int indent, int width) {
    int column = indent;
    while (*text) {
        int length = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + length > width) {
            printf("\n%*s", indent, "");
            column = indent;
        }
        column += printf("%s%.*s", column > indent ? " " : "", length, text);
        text += length;
        if (*text == '\n') {
            printf("\n%*s", indent, "");
            column = indent;
        }
        text += *text != '\0';
    }
    putchar('\n');
}

static void print_group(const cli_flag_group *group) {
    printf("\n%s:\n", group->title);
    for (const cli_flag *flag = group->flags; flag->name; flag++) {
        bool bare = flag->kind == CLI_SWITCH;
        int column =
            printf("  --%s%s%s", flag->name, bare ? "" : " ", bare ? "" : flag->placeholder);
        if (column + 2 > HELP_COLUMN) {
            putchar('\n');
            column = 0;
        }
        printf("%*s", HELP_COLUMN - column, "");
        cli_print_wrapped(flag->help, HELP_COLUMN, WIDTH);
    }
}

void cli_print_help(const cli_command *command) {
    printf("Usage: rmqretry %s [FLAG]... %s%s\n\n", command->name, command->operands,
           command->takes_program ? " -- PROGRAM [ARGUMENT]..." : "");
    cli_print_wrapped(command->description, 0, WIDTH);
    for (size_t i = 0; cli_group_at(command, i); i++)
        print_group(cli_group_at(command, i));
    puts("\nA duration reads 250ms, 5s, 10m, 1h30m or 7d.\n\nExample:");
    for (const char *line = command->example; *line;) {
        int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length + (line[length] == '\n');
    }
}
