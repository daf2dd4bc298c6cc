#include "cli/output/output.h"

#include "cli/flags/command.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int stdout_errno;

void *cli_must(void *pointer) {
    if (pointer)
        return pointer;
    fputs("rmqretry: out of memory\n", stderr);
    _exit(CLI_FAILED);
}

static void *must_allocate(size_t size) { return cli_must(malloc(size)); }

void cli_output_init(void) {
    /* Else a socket would take the number of a closed stream, and the broker would get our text. */
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            _exit(CLI_FAILED);
    /* Output is UTF-8 even under cron, which sets no locale. */
    setlocale(LC_CTYPE, "C.UTF-8");
    signal(SIGPIPE, SIG_IGN);
    json_set_alloc_funcs(must_allocate, free);
}

/* A URL that was typed in the wrong place comes back in an error about that place. */
static void print_message(const char *format, va_list arguments)
    __attribute__((format(printf, 1, 0)));
static void print_message(const char *format, va_list arguments) {
    char *raw = NULL;
    if (vasprintf(&raw, format, arguments) < 0)
        raw = NULL;
    char *text = cli_safe_text(amqp_cstring_bytes(cli_must(raw)), 0);
    const char *plain = strcasestr(text, "amqp://");
    const char *secure = strcasestr(text, "amqps://");
    const char *url = !plain || (secure && secure < plain) ? secure : plain;
    const char *host = url ? strrchr(url, '@') : NULL;
    if (host)
        fprintf(stderr, "rmqretry: %.*s***%s\n", (int)(strchr(url, '/') + 2 - text), text, host);
    else
        fprintf(stderr, "rmqretry: %s\n", text);
    free(text);
    free(raw);
}

void cli_message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
}

int cli_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
    return CLI_FAILED;
}

int cli_usage_error(const cli_args *args, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
    fprintf(stderr, "Try 'rmqretry %s --help'.\n", args->command->name);
    return CLI_USAGE;
}

bool cli_stdout_ok(void) {
    if (ferror(stdout) && !stdout_errno)
        stdout_errno = errno ? errno : EIO;
    return !stdout_errno;
}

int cli_stdout_finish(int exit_code) {
    fflush(stdout);
    if (cli_stdout_ok())
        return exit_code;
    /* A reader such as head has what it wanted. */
    if (stdout_errno != EPIPE)
        cli_message("cannot write to standard output: %s", strerror(stdout_errno));
    return exit_code == CLI_OK ? CLI_FAILED : exit_code;
}
