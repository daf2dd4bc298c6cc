/* What a command is, and how it reads its arguments. Its --help is made from the same tables. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "rmqretry.h"

#include <stdio.h>

enum { CLI_OK = 0, CLI_FAILED = 1, CLI_USAGE = 2 };

typedef enum {
    CLI_SWITCH,  /* takes no value */
    CLI_TEXT,    /* not empty */
    CLI_TEXTS,   /* the same, and the only kind that may be given more than once */
    CLI_INTEGER, /* from `least` to `most`, as are the next two */
    CLI_NUMBER,
    CLI_DURATION /* in milliseconds */
} cli_kind;

typedef struct {
    const char *name; /* without the dashes */
    cli_kind kind;
    const char *placeholder; /* for the value in --help, such as "N" */
    const char *help;        /* wrapped when printed */
    double least, most;
    /*
     * The library's option that it sets, if any. The library then checks the value, and its errors
     * name the flag. A switch sets it to true, or to false if the flag begins with "no-".
     */
    const char *option;
} cli_flag;

typedef struct {
    const char *title;
    const cli_flag *flags; /* ends with {0} */
} cli_flag_group;

typedef struct cli_args cli_args;

enum { CLI_MAX_GROUPS = 6 };

typedef struct {
    const char *name;
    const char *operands;    /* such as "DLQ ID"; the last may be "[QUEUE]" or "QUEUE..." */
    bool takes_program;      /* the operands are followed by "-- PROGRAM [ARGUMENT]..." */
    const char *summary;     /* a few words for the list of commands */
    const char *description; /* wrapped when printed; "\n\n" parts paragraphs */
    const char *example;     /* one command a line */
    const cli_flag_group *groups[CLI_MAX_GROUPS]; /* cli_connection_flags is always added */
    int (*run)(const cli_args *args);             /* returns the exit code */
} cli_command;

typedef struct {
    const cli_flag *flag;
    const char *text;
    double number;
} cli_value;

struct cli_args {
    const cli_command *command;
    const char **operands; /* as the command names them; none is empty, and NULL follows */
    char **program;        /* ends with NULL */
    cli_value *values;
    size_t value_count;
};

/* The command's groups of flags, the connection's last, and then NULL. */
const cli_flag_group *cli_group_at(const cli_command *command, size_t index);

/* The flags of all those groups, and then NULL. */
const cli_flag *cli_flag_at(const cli_command *command, size_t index);

/* Parses the arguments (argv[0] is the command's name), runs the command, returns its exit code. */
int cli_invoke(const cli_command *command, int argc, char **argv);

/* Values are checked before the command runs. `name` must be one of the command's flags. */
bool cli_has(const cli_args *args, const char *name);
/* NULL if it was not given, or given no more than `index` times. */
const char *cli_text(const cli_args *args, const char *name);
const char *cli_text_at(const cli_args *args, const char *name, size_t index);
/* For integers and durations. */
int64_t cli_integer(const cli_args *args, const char *name, int64_t otherwise);
double cli_number(const cli_args *args, const char *name, double otherwise);

/* Prints the message and a pointer to --help, and returns CLI_USAGE. */
int cli_usage_error(const cli_args *args, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void cli_print_help(const cli_command *command);

/* Continues a line that has reached `indent`, and ends it. */
void cli_print_wrapped(const char *text, int indent, int width);

/* ---- Using the library ---- */

extern const cli_flag_group cli_connection_flags;

/* The first URL to use, which may have others after it. */
const char *cli_first_url(const cli_args *args);

/* Options with the flags applied. `queue` may be NULL. */
rmqr_options *cli_options_new(const cli_args *args, const char *queue);

/* The same for the queue that is the first operand. */
rmqr_options *cli_worker_options_new(const cli_args *args);

/* Has the library check each value by itself. Prints what is wrong, and returns an exit code. */
int cli_check_options(const cli_args *args);

/* The login for the first URL, decoded. Prints what is wrong, and returns an exit code. */
int cli_login_of(const cli_args *args, rmqr_login *login);

/* Prints the error. RMQR_E_INVALID is CLI_USAGE, others CLI_FAILED. */
int cli_library_error(const cli_args *args, const rmqr_error *error);

#endif
