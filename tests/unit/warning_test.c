/* The default event callback, with every kind of stderr. Each case runs in a child process. */
#include "base/warning.h"
#include "harness/command.h"
#include "support/test.h"
#include "support/wait.h"

#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static const rmqr_event warning = {
    .type = RMQR_EVENT_WARNING, .name = "warning", .queue = "or\nders", .text = "look \x1b[2J"};
#define LINE "rmqretry: warning [or ders] look  [2J\n"

/* The child must end by itself, with its signals and the flags of stderr as they were. */
static void with_stderr(int target, void (*act)(void)) {
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_MS / 1000);
        signal(SIGPIPE, SIG_DFL);
        signal(SIGXFSZ, SIG_DFL);
        dup2(target, STDERR_FILENO);
        act();
        sigset_t blocked;
        sigprocmask(SIG_BLOCK, NULL, &blocked);
        _exit(sigismember(&blocked, SIGPIPE));
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_false(fcntl(target, F_GETFL) & O_NONBLOCK);
    close(target);
}

static void warn_once(void) { rmqr_print_warning(&warning, NULL); }

/* More than a pipe, a socket or a terminal holds. */
static void warn_often(void) {
    for (int i = 0; i < 3000; i++)
        warn_once();
}

static const char *read_and_close(int reader) {
    static char text[1024];
    ssize_t length = read(reader, text, sizeof text - 1);
    text[length > 0 ? length : 0] = '\0';
    close(reader);
    return text;
}

static void open_pipe(int ends[2]) { assert_int_equal(pipe(ends), 0); }
static void open_socket(int ends[2]) {
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
}
static void open_terminal(int ends[2]) {
    struct termios raw = {0};
    cfmakeraw(&raw);
    assert_int_equal(openpty(&ends[0], &ends[1], NULL, &raw, NULL), 0);
}

static void a_stderr_that_is_full_or_has_no_reader_does_no_harm(void **state) {
    (void)state;
    void (*const kinds[])(int[2]) = {open_pipe, open_socket, open_terminal};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        int ends[2];
        kinds[i](ends);
        with_stderr(dup(ends[1]), warn_often);
        assert_memory_equal(read_and_close(ends[0]), LINE, strlen(LINE));
        with_stderr(ends[1], warn_once);
    }
}

static void warn_past_the_size_limit(void) {
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * strlen(LINE), 2 * strlen(LINE)});
    for (int i = 0; i < 3; i++)
        warn_once();
}

static void a_file_at_its_size_limit_does_no_harm(void **state) {
    (void)state;
    int file = memfd_create("log", 0);
    with_stderr(dup(file), warn_past_the_size_limit);
    lseek(file, 0, SEEK_SET);
    assert_string_equal(read_and_close(file), LINE LINE);
}

static void warn_into_a_connection_and_then_nowhere(void) {
    fcntl(STDERR_FILENO, F_SETFD, FD_CLOEXEC);
    warn_once();
    close(STDERR_FILENO);
    warn_once();
}

static void a_connection_that_took_the_number_of_stderr_gets_nothing(void **state) {
    (void)state;
    int ends[2];
    open_socket(ends);
    with_stderr(ends[1], warn_into_a_connection_and_then_nowhere);
    assert_string_equal(read_and_close(ends[0]), "");
}

static void tell_of_messages(void) {
    static const rmqr_event events[] = {
        {.type = RMQR_EVENT_RETRIED},
        {.type = RMQR_EVENT_DEFERRED},
        {.type = RMQR_EVENT_SUSPECTED},
        {.type = RMQR_EVENT_DEAD_LETTERED, .failure_class = "poison"},
        {.type = RMQR_EVENT_DEAD_LETTERED, .failure_class = "exhausted"},
        {.type = RMQR_EVENT_DEAD_LETTERED, .failure_class = "crash"},
        {.type = RMQR_EVENT_DELAY_CAPPED},
    };
    for (size_t i = 0; i < sizeof events / sizeof *events; i++) {
        rmqr_event event = events[i];
        event.name = "event";
        event.text = (char[]){(char)('0' + i), '\0'};
        event.message = (const rmqr_message *)&event;
        rmqr_print_warning(&event, NULL);
    }
}

static void only_what_the_handler_cannot_know_is_said_of_a_message(void **state) {
    (void)state;
    int ends[2];
    open_pipe(ends);
    with_stderr(ends[1], tell_of_messages);
    assert_string_equal(read_and_close(ends[0]), "rmqretry: event 5\nrmqretry: event 6\n");
}

static void read_a_stray_variable(void) {
    setenv("WARNING_TEST_COLOUR", "blue", 1);
    rmqr_options *options = rmqr_options_new(NULL, "orders");
    rmqr_options_read_environment(options, "WARNING_TEST_");
    rmqr_options_free(options);
}

static void new_options_print_their_warnings(void **state) {
    (void)state;
    int ends[2];
    open_pipe(ends);
    with_stderr(ends[1], read_a_stray_variable);
    assert_contains(read_and_close(ends[0]), "ignored: WARNING_TEST_COLOUR\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stderr_that_is_full_or_has_no_reader_does_no_harm),
        cmocka_unit_test(a_file_at_its_size_limit_does_no_harm),
        cmocka_unit_test(a_connection_that_took_the_number_of_stderr_gets_nothing),
        cmocka_unit_test(only_what_the_handler_cannot_know_is_said_of_a_message),
        cmocka_unit_test(new_options_print_their_warnings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
