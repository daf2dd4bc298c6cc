/* From argv to checked values, by the command's tables. */
#include "cli/flags/command.h"
#include "cli/flags/values.h"
#include "cli/output/output.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* What getopt_long returns, beside ':' and '?'. */
enum { OPERAND = 1, HELP = 'h', FIRST_FLAG = 256 };
enum { HELPED = -1 };

static const cli_value *find_value(const cli_args *args, const char *name, size_t index) {
    for (size_t i = 0; i < args->value_count; i++)
        if (strcmp(args->values[i].flag->name, name) == 0 && index-- == 0)
            return &args->values[i];
    for (size_t i = 0; i < args->flag_count; i++)
        if (strcmp(args->flags[i]->name, name) == 0)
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

static bool in_range(const cli_value *value) {
    const cli_flag *flag = value->flag;
    bool left_to_library = flag->option && flag->most == 0;
    return left_to_library || (value->number >= flag->least && value->number <= flag->most);
}

static int read_duration(const cli_args *args, cli_value *value) {
    const cli_flag *flag = value->flag;
    int64_t duration_ms = 0;
    rmqr_error error;
    if (rmqr_parse_duration(value->text, &duration_ms, &error))
        return cli_usage_error(args, "--%s %s", flag->name, error.text);
    value->number = (double)duration_ms;
    if (in_range(value))
        return CLI_OK;
    bool low = value->number < flag->least;
    return cli_usage_error(args, "--%s '%s': it must be at %s %s", flag->name, value->text,
                           low ? "least" : "most",
                           cli_format_duration((int64_t)(low ? flag->least : flag->most)).text);
}

static int read_number(const cli_args *args, cli_value *value) {
    const cli_flag *flag = value->flag;
    bool whole = flag->kind == CLI_INTEGER;
    if (!cli_parse_number(value->text, &value->number) || (whole && strpbrk(value->text, ".eE")))
        return cli_usage_error(args, "--%s '%s': it must be %s", flag->name, value->text,
                               whole ? "a whole number" : "a number, such as 2 or 0.5");
    if (in_range(value))
        return CLI_OK;
    bool low = value->number < flag->least;
    return cli_usage_error(args, "--%s '%s': it must be at %s %.15g", flag->name, value->text,
                           low ? "least" : "most", low ? flag->least : flag->most);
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

/* `word` is as typed. Abbreviations are refused: a new flag would change what a script means. */
static int read_flag(cli_args *args, const char *word, bool value_missing) {
    int length = (int)strcspn(word, "=");
    const cli_flag *similar = NULL;
    for (size_t i = 0; length > 2 && word[1] == '-' && i < args->flag_count; i++) {
        const cli_flag *flag = args->flags[i];
        if (strncmp(flag->name, word + 2, (size_t)length - 2) != 0)
            continue;
        similar = similar ? similar : flag;
        if (flag->name[length - 2])
            continue;
        if (flag->kind == CLI_SWITCH && word[length])
            return cli_usage_error(args, "--%s takes no value", flag->name);
        /* "--to --dry-run" must not take the second flag for a queue's name. */
        if (value_missing || (optarg && !word[length] && strncmp(optarg, "--", 2) == 0))
            return cli_usage_error(args, "--%s needs a value: --%s=%s", flag->name, flag->name,
                                   flag->placeholder);
        return add_value(args, flag, optarg);
    }
    if (similar)
        return cli_usage_error(args, "%s has no flag %.*s: did you mean --%s?", args->command->name,
                               length, word, similar->name);
    return cli_usage_error(args, "%s has no flag %.*s%s", args->command->name, length, word,
                           args->command->takes_program ? " (put -- before the program)" : "");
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

static int parse(cli_args *args, const struct option *options, int argc, char **argv) {
    const char **operand = args->operands;
    opterr = 0;
    for (const char *word; (word = argv[optind]);) {
        /* musl's getopt stops at this operand. */
        if (strcmp(word, "-") == 0) {
            *operand++ = argv[optind++];
            continue;
        }
        optarg = NULL;
        /* The leading '-' keeps argv in order, so that what follows "--" can be told apart. */
        int found = getopt_long(argc, argv, "-:h", options, NULL);
        if (found == -1)
            break;
        if (found == HELP)
            return HELPED;
        if (found == OPERAND)
            *operand++ = optarg;
        else if (read_flag(args, word, found == ':'))
            return CLI_USAGE;
    }
    while (!args->command->takes_program && optind < argc)
        *operand++ = argv[optind++];
    args->program = argv + optind;
    const char *url = getenv("RMQRETRY_URL");
    /* Not taken for localhost, which may well be some other broker. */
    if (url && !*url && !cli_has(args, "url"))
        return cli_usage_error(args, "RMQRETRY_URL is empty: set it, unset it or give --url");
    return check_operands(args) ? CLI_USAGE : cli_check_options(args);
}

static void add_flags(cli_args *args, const cli_flag_group *group) {
    for (const cli_flag *flag = group->flags; flag->name; flag++) {
        args->flags = cli_must(reallocarray(args->flags, args->flag_count + 1, sizeof(cli_flag *)));
        args->flags[args->flag_count++] = flag;
    }
}

int cli_invoke(const cli_command *command, int argc, char **argv) {
    cli_args args = {.command = command,
                     .operands = cli_must(calloc((size_t)argc, sizeof *args.operands)),
                     .values = cli_must(calloc((size_t)argc, sizeof *args.values))};
    for (size_t i = 0; i < CLI_MAX_GROUPS && command->groups[i]; i++)
        add_flags(&args, command->groups[i]);
    add_flags(&args, &cli_connection_flags);

    struct option *options = cli_must(calloc(args.flag_count + 2, sizeof *options));
    for (size_t i = 0; i < args.flag_count; i++)
        options[i] = (struct option){args.flags[i]->name, args.flags[i]->kind != CLI_SWITCH, NULL,
                                     FIRST_FLAG + (int)i};
    options[args.flag_count] = (struct option){"help", no_argument, NULL, HELP};

    int exit_code = parse(&args, options, argc, argv);
    if (exit_code == CLI_OK) {
        exit_code = command->run(&args);
    } else if (exit_code == HELPED) {
        cli_print_help(command);
        exit_code = CLI_OK;
    }
    free(options);
    free(args.flags);
    free(args.values);
    free(args.operands);
    return exit_code;
}
