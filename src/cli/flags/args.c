/* From argv to checked values, by the command's tables. */
#include "cli/flags/command.h"
#include "cli/flags/values.h"
#include "cli/keep.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { HELPED = -1 };

const cli_flag_group *cli_group_at(const cli_command *command, size_t index) {
    size_t count = 0;
    while (count < CLI_MAX_GROUPS && command->groups[count])
        count++;
    if (index == count)
        return &cli_connection_flags;
    return index < count ? command->groups[index] : NULL;
}

const cli_flag *cli_flag_at(const cli_command *command, size_t index) {
    const cli_flag_group *group = NULL;
    for (size_t i = 0; (group = cli_group_at(command, i)); i++)
        for (const cli_flag *flag = group->flags; flag->name; flag++)
            if (index-- == 0)
                return flag;
    return NULL;
}

/* The flag with this name, or else the first that begins with it, or NULL. */
static const cli_flag *find_flag(const cli_command *command, const char *name, size_t length) {
    const cli_flag *found = NULL;
    const cli_flag_group *group = NULL;
    for (size_t i = 0; (group = cli_group_at(command, i)); i++)
        for (const cli_flag *flag = group->flags; flag->name; flag++)
            if (strncmp(flag->name, name, length) == 0 && (!found || !flag->name[length]))
                found = flag;
    return found;
}

static const cli_value *find_value(const cli_args *args, const char *name, size_t index) {
    for (size_t i = 0; i < args->value_count; i++)
        if (strcmp(args->values[i].flag->name, name) == 0 && index-- == 0)
            return &args->values[i];
    const cli_flag *flag = find_flag(args->command, name, strlen(name));
    if (flag && strcmp(flag->name, name) == 0)
        return NULL;
    /* Our own slip, which would otherwise ignore what the user asked for. */
    cli_message("bug: %s reads --%s, which is not one of its flags", args->command->name, name);
    abort();
}

bool cli_has(const cli_args *args, const char *name) { return find_value(args, name, 0); }

const char *cli_text_at(const cli_args *args, const char *name, size_t index) {
    const cli_value *value = find_value(args, name, index);
    return value ? value->text : NULL;
}

const char *cli_text(const cli_args *args, const char *name) { return cli_text_at(args, name, 0); }

double cli_number(const cli_args *args, const char *name, double otherwise) {
    const cli_value *value = find_value(args, name, 0);
    return value ? value->number : otherwise;
}

int64_t cli_integer(const cli_args *args, const char *name, int64_t otherwise) {
    const cli_value *value = find_value(args, name, 0);
    /* The double nearest to INT64_MAX is just past it. */
    return !value ? otherwise : value->number >= 0x1p63 ? INT64_MAX : (int64_t)value->number;
}

static int check_range(const cli_args *args, const cli_value *value) {
    const cli_flag *flag = value->flag;
    bool left_to_library = flag->option && flag->most == 0;
    if (left_to_library || (value->number >= flag->least && value->number <= flag->most))
        return CLI_OK;
    bool low = value->number < flag->least;
    double bound = low ? flag->least : flag->most;
    return cli_usage_error(args, "--%s '%s': it must be at %s %s", flag->name, value->text,
                           low ? "least" : "most",
                           flag->kind == CLI_DURATION ? cli_format_duration((int64_t)bound).text
                                                      : cli_keep_format("%.15g", bound));
}

static int read_duration(const cli_args *args, cli_value *value) {
    int64_t duration_ms = 0;
    rmqr_error error;
    if (rmqr_parse_duration(value->text, &duration_ms, &error))
        return cli_usage_error(args, "--%s %s", value->flag->name, error.text);
    value->number = (double)duration_ms;
    return check_range(args, value);
}

static int read_number(const cli_args *args, cli_value *value) {
    bool whole = value->flag->kind == CLI_INTEGER;
    if (!cli_parse_number(value->text, &value->number) || (whole && strpbrk(value->text, ".eE")))
        return cli_usage_error(args, "--%s '%s': it must be %s", value->flag->name, value->text,
                               whole ? "a whole number" : "a number, such as 2 or 0.5");
    return check_range(args, value);
}

static int add_value(cli_args *args, const cli_flag *flag, const char *text) {
    if (flag->kind != CLI_TEXTS && flag->kind != CLI_SWITCH && cli_has(args, flag->name))
        return cli_usage_error(args, "--%s is given twice, but takes one value", flag->name);
    cli_value *value = &args->values[args->value_count++];
    *value = (cli_value){.flag = flag, .text = text};
    if (flag->kind == CLI_SWITCH)
        return CLI_OK;
    /* Most often an unset shell variable, and an empty filter would select everything. */
    if (!*text)
        return cli_usage_error(args, "the value of --%s is empty", flag->name);
    if (flag->kind == CLI_TEXT || flag->kind == CLI_TEXTS)
        return CLI_OK;
    return flag->kind == CLI_DURATION ? read_duration(args, value) : read_number(args, value);
}

/*
 * Reads a flag, and moves `*next` past its value if that is a word of its own. Abbreviations, which
 * getopt_long would take, are refused: a new flag would change what a script means.
 */
static int read_flag(cli_args *args, const char *word, char ***next) {
    const cli_command *command = args->command;
    int length = (int)strcspn(word, "=");
    const cli_flag *flag =
        length > 2 && word[1] == '-' ? find_flag(command, word + 2, (size_t)length - 2) : NULL;
    if (!flag)
        return cli_usage_error(args, "%s has no flag %.*s%s", command->name, length, word,
                               command->takes_program ? " (put -- before the program)" : "");
    if (flag->name[length - 2])
        return cli_usage_error(args, "%s has no flag %.*s: did you mean --%s?", command->name,
                               length, word, flag->name);
    if (flag->kind == CLI_SWITCH)
        return word[length] ? cli_usage_error(args, "--%s takes no value", flag->name)
                            : add_value(args, flag, NULL);
    if (word[length])
        return add_value(args, flag, word + length + 1);
    const char *value = *(*next)++;
    /* "--to --dry-run" must not take the second flag for a queue's name. */
    if (!value || strncmp(value, "--", 2) == 0)
        return cli_usage_error(args, "--%s needs a value: --%s=%s", flag->name, flag->name,
                               flag->placeholder);
    return add_value(args, flag, value);
}

static int check_operands(const cli_args *args) {
    const cli_command *command = args->command;
    const char *const *operand = args->operands;
    for (const char *name = command->operands; *name; operand++) {
        bool optional = *name == '[';
        const char *word = name + optional;
        int length = (int)strcspn(word, " .]");
        if (optional && !*operand)
            break;
        if (!*operand || !**operand)
            return cli_usage_error(args, "%.*s is %s", length, word,
                                   *operand ? "empty" : "missing");
        /* Else it could become the name of a queue, password and all. */
        if (strncasecmp(*operand, "amqp://", 7) == 0 || strncasecmp(*operand, "amqps://", 8) == 0)
            return cli_usage_error(args, "%.*s is a URL: give that with --url", length, word);
        if (word[length] != '.' || !operand[1])
            name += strcspn(name, " ");
        name += *name == ' ';
    }
    if (command->takes_program && !*args->program)
        return cli_usage_error(args, "the program is missing: write it last, after --");
    if (*operand)
        return cli_usage_error(args, "unexpected argument '%s': %s takes %s", *operand,
                               command->name, *command->operands ? command->operands : "none");
    return CLI_OK;
}

static int parse(cli_args *args, char **next) {
    const char **operand = args->operands;
    while (*next) {
        const char *word = *next++;
        if (strcmp(word, "--") == 0)
            break;
        if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
            return HELPED;
        if (word[0] != '-' || !word[1])
            *operand++ = word;
        else if (read_flag(args, word, &next))
            return CLI_USAGE;
    }
    while (!args->command->takes_program && *next)
        *operand++ = *next++;
    args->program = next;
    const char *url = getenv("RMQRETRY_URL");
    /* Not taken for localhost, which may well be some other broker. */
    if (url && !*url && !cli_has(args, "url"))
        return cli_usage_error(args, "RMQRETRY_URL is empty: set it, unset it or give --url");
    return check_operands(args) ? CLI_USAGE : cli_check_options(args);
}

int cli_invoke(const cli_command *command, int argc, char **argv) {
    cli_args args = {.command = command,
                     .operands = cli_must(calloc((size_t)argc, sizeof *args.operands)),
                     .values = cli_must(calloc((size_t)argc, sizeof *args.values))};
    int exit_code = parse(&args, argv + 1);
    if (exit_code == CLI_OK) {
        exit_code = command->run(&args);
    } else if (exit_code == HELPED) {
        cli_print_help(command);
        exit_code = CLI_OK;
    }
    free(args.values);
    free(args.operands);
    return exit_code;
}
