#include "cli/output/output.h"

#include "cli/flags/command.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PROGRESS_EVERY_MS = 50 };

static int stdout_errno;
static atomic_bool progress_shown;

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

int64_t cli_clock_ms(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

char *cli_vformat(const char *format, va_list arguments) {
    char *text = NULL;
    return cli_must(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *cli_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = cli_vformat(format, arguments);
    va_end(arguments);
    return text;
}

bool cli_ends_with(const char *text, const char *ending) {
    size_t length = strlen(text);
    return length >= strlen(ending) && strcmp(text + length - strlen(ending), ending) == 0;
}

char *cli_shell_word(const char *text) {
    const char *plain = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-./:@,";
    if (*text && !text[strspn(text, plain)])
        return cli_format("%s", text);
    char *safe = cli_safe_text(amqp_cstring_bytes(text), 0);
    bool printable = strcmp(safe, text) == 0;
    free(safe);
    char *word = NULL;
    size_t size = 0;
    FILE *stream = cli_must(open_memstream(&word, &size));
    fputs(printable ? "'" : "$'", stream);
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++)
        if (!printable && (*byte < ' ' || *byte > '~' || *byte == '\'' || *byte == '\\'))
            fprintf(stream, "\\%03o", *byte);
        else if (*byte == '\'')
            fputs("'\\''", stream);
        else
            fputc(*byte, stream);
    fputc('\'', stream);
    fclose(stream);
    return cli_must(word);
}

void cli_progress(const char *format, ...) {
    static int64_t due_ms;
    if (cli_now_ms() < due_ms)
        return;
    due_ms = cli_now_ms() + PROGRESS_EVERY_MS;
    if (!isatty(STDERR_FILENO))
        return;
    char line[80];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\r%s\033[K", line);
    progress_shown = true;
}

void cli_progress_clear(void) {
    if (atomic_exchange(&progress_shown, false))
        fputs("\r\033[K", stderr);
}

/* Takes `raw`. A URL that was typed in the wrong place comes back in an error about that place. */
static void print_message(char *raw) {
    char *text = cli_safe_text(amqp_cstring_bytes(raw), 0);
    cli_progress_clear();
    const char *url = strstr(text, "://");
    const char *host = url ? strrchr(url, '@') : NULL;
    if (host)
        fprintf(stderr, "rmqretry: %.*s***%s\n", (int)(url + 3 - text), text, host);
    else
        fprintf(stderr, "rmqretry: %s\n", text);
    free(text);
    free(raw);
}

void cli_message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message(cli_vformat(format, arguments));
    va_end(arguments);
}

int cli_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message(cli_vformat(format, arguments));
    va_end(arguments);
    return CLI_FAILED;
}

int cli_usage_error(const cli_args *args, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message(cli_vformat(format, arguments));
    va_end(arguments);
    fprintf(stderr, "Try 'rmqretry %s --help'.\n", args->command->name);
    return CLI_USAGE;
}

bool cli_stdout_ok(void) {
    if (ferror(stdout) && !stdout_errno)
        stdout_errno = errno ? errno : EIO;
    return !stdout_errno;
}

void cli_copy_stream(FILE *from, FILE *to) {
    char chunk[BUFSIZ];
    while (!feof(from) && !ferror(from) && !ferror(to))
        fwrite(chunk, 1, fread(chunk, 1, sizeof chunk, from), to);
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
