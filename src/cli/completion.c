/* rmqretry completion */
#include "cli/commands.h"

#include <string.h>

static bool is_any(const cli_flag *flag) { return flag; }

static bool takes_value(const cli_flag *flag) { return flag->kind != CLI_SWITCH; }

static bool takes_file(const cli_flag *flag) {
    return takes_value(flag) && strcmp(flag->placeholder, "FILE") == 0;
}

/* ---- bash ---- */

static void print_flags(const char *variable, const cli_command *command,
                        bool (*chosen)(const cli_flag *)) {
    printf("        %s='", variable);
    const cli_flag *flag = NULL;
    for (size_t i = 0; (flag = cli_flag_at(command, i)); i++)
        if (chosen(flag))
            printf(" --%s", flag->name);
    puts(" '");
}

static void print_bash(void) {
    const cli_command *command = NULL;
    fputs("# Completion of rmqretry for bash, from 'rmqretry completion bash'.\n"
          "_rmqretry() {\n"
          "    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}\n"
          "    local flags='' values='' files='' operands='' kind=() i\n"
          "    COMPREPLY=()\n"
          "    # Bash makes a word of the = in --flag=value.\n"
          "    if [[ $word == = ]]; then word=''; fi\n"
          "    if [[ $previous == = ]]; then previous=${COMP_WORDS[COMP_CWORD - 2]}; fi\n"
          "    case ${COMP_WORDS[1]} in\n",
          stdout);
    for (size_t i = 0; (command = cli_command_at(i)); i++) {
        printf("    %s)\n        operands='%s'\n", command->name, command->operands);
        print_flags("flags", command, is_any);
        print_flags("values", command, takes_value);
        print_flags("files", command, takes_file);
        puts("        ;;");
    }
    fputs("    esac\n"
          "    for ((i = 2; i < COMP_CWORD; i++)); do\n"
          "        if [[ ${COMP_WORDS[i]} == -- ]]; then break; fi\n"
          "    done\n"
          "    if ((COMP_CWORD == 1)) || [[ $COMP_CWORD == 2 && $previous == help ]]; then\n"
          "        kind=(-W '--help --version help",
          stdout);
    for (size_t i = 0; (command = cli_command_at(i)); i++)
        printf(" %s", command->name);
    fputs("')\n"
          "    elif ((i == COMP_CWORD - 1)) && [[ $word != */* ]]; then\n"
          "        kind=(-c)\n"
          "    elif ((i < COMP_CWORD)) || [[ $files == *\" $previous \"* ]]; then\n"
          "        kind=(-f)\n"
          "    elif [[ $values == *\" $previous \"* ]]; then\n"
          "        return\n"
          "    elif [[ $word == -* ]]; then\n"
          "        kind=(-W \"--help $flags\")\n"
          "    elif [[ $operands == *FILE* ]]; then\n"
          "        kind=(-f)\n"
          "    elif [[ $operands == SHELL ]]; then\n"
          "        kind=(-W 'bash zsh')\n"
          "    else\n"
          "        return\n"
          "    fi\n"
          "    if [[ ${kind[0]} == -f ]]; then compopt -o filenames 2>/dev/null; fi\n"
          "    mapfile -t COMPREPLY < <(compgen \"${kind[@]}\" -- \"$word\")\n"
          "}\n"
          "complete -F _rmqretry rmqretry\n",
          stdout);
}

/* ---- zsh ---- */

/* For inside single quotes, up to the first aside. `special` needs a backslash there. */
static void print_brief(const char *text, const char *special) {
    for (; *text && *text != ';' && strncmp(text, " (", 2) != 0; text++) {
        if (strchr(special, *text))
            putchar('\\');
        if (*text == '\'')
            fputs("'\\'", stdout); /* which, with the quote itself, makes '\'' */
        putchar(*text);
    }
}

static void print_specification(const cli_flag *flag) {
    printf(" \\\n            '%s--%s%s[", flag->kind == CLI_TEXTS ? "*" : "", flag->name,
           flag->kind == CLI_SWITCH ? "" : "=");
    print_brief(flag->help, "[]:\\");
    putchar(']');
    if (flag->kind != CLI_SWITCH) {
        putchar(':');
        print_brief(flag->placeholder, ":\\");
        fputs(takes_file(flag) ? ":_files" : ":()", stdout);
    }
    putchar('\'');
}

static void print_zsh(void) {
    const cli_command *command = NULL;
    fputs("#compdef rmqretry\n"
          "# Completion of rmqretry for zsh, from 'rmqretry completion zsh'.\n"
          "_rmqretry() {\n"
          "    local -a subcommands=(\n",
          stdout);
    for (size_t i = 0; (command = cli_command_at(i)); i++) {
        printf("        '%s:", command->name);
        print_brief(command->summary, "\\");
        puts("'");
    }
    fputs("    )\n"
          "    local dashes=${words[(i)--]}\n"
          "    if ((CURRENT == 2)) || [[ $CURRENT == 3 && $words[2] == help ]]; then\n"
          "        _describe command subcommands\n"
          "        return\n"
          "    elif ((dashes < CURRENT)); then\n"
          "        shift $dashes words\n"
          "        ((CURRENT -= dashes))\n"
          "        _normal\n"
          "        return\n"
          "    fi\n"
          "    shift words\n"
          "    ((CURRENT--))\n"
          "    case $words[1] in\n",
          stdout);
    for (size_t i = 0; (command = cli_command_at(i)); i++) {
        printf("    %s)\n        _arguments '--help[show the flags]'", command->name);
        for (size_t j = 0; cli_flag_at(command, j); j++)
            print_specification(cli_flag_at(command, j));
        printf(" \\\n            '*:%s:%s'\n        ;;\n", command->operands,
               strstr(command->operands, "FILE")    ? "_files"
               : strstr(command->operands, "SHELL") ? "(bash zsh)"
                                                    : "()");
    }
    fputs("    esac\n"
          "}\n"
          "if [[ $funcstack[1] == _rmqretry ]]; then\n"
          "    _rmqretry \"$@\"\n"
          "else\n"
          "    compdef _rmqretry rmqretry\n"
          "fi\n",
          stdout);
}

static int run_completion(const cli_args *args) {
    if (strcmp(args->operands[0], "bash") == 0)
        print_bash();
    else if (strcmp(args->operands[0], "zsh") == 0)
        print_zsh();
    else
        return cli_usage_error(args, "SHELL must be bash or zsh");
    return CLI_OK;
}

const cli_command cli_completion = {
    .name = "completion",
    .operands = "SHELL",
    .summary = "print a script that completes commands and flags in bash or zsh",
    .description = "Prints a completion script for SHELL, which is bash or zsh. It does not "
                   "connect. 'make install-cli' installs both scripts.",
    .example = "source <(rmqretry completion bash)",
    .run = run_completion};
