#include "cli/run/spawn.h"

#include "cli/run/variables.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <unistd.h>

/* The limit on descriptors can be a billion, and no parent leaves one that high. */
enum { MAX_INHERITED_DESCRIPTOR = 65535 };

void run_spawn_prepare(void) {
    /* If our parent left it ignored, the kernel would throw the exit codes away. */
    signal(SIGCHLD, SIG_DFL);
    long limit = sysconf(_SC_OPEN_MAX);
    for (int file = STDERR_FILENO + 1; file < limit && file <= MAX_INHERITED_DESCRIPTOR; file++)
        fcntl(file, F_SETFD, FD_CLOEXEC);
}

/*
 * Stdin is a file in memory. With a pipe, a program would take half a body for the whole if we were
 * killed while writing it.
 */
static int write_body(int file, amqp_bytes_t body) {
    for (size_t done = 0; done < body.len;) {
        ssize_t written =
            pwrite(file, (const char *)body.bytes + done, body.len - done, (off_t)done);
        if (written < 0)
            return errno;
        done += (size_t)written;
    }
    return 0;
}

static int start(pid_t *pid, char **argv, char **environment, int input, int errors) {
    /* Our threads block signals and we ignore SIGPIPE, and exec would pass both on. */
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    /* In a session of its own it misses Ctrl-C, and cannot hang on a prompt at our terminal. */
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int failure = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (!failure)
        failure = posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
    if (!failure)
        failure = posix_spawnp(pid, argv[0], &actions, &attributes, argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

static int start_on(run_child *child, char **argv, char **environment, int input) {
    int errors[2];
    if (pipe2(errors, O_CLOEXEC) != 0)
        return errno;
    int failure = start(&child->pid, argv, environment, input, errors[1]);
    close(errors[1]);
    if (failure)
        close(errors[0]);
    child->errors = errors[0];
    return failure;
}

int run_spawn(run_child *child, char **argv, const char *queue, const rmqr_message *message) {
    int input = memfd_create("rmqretry-body", MFD_CLOEXEC);
    if (input < 0)
        return errno;
    int failure = write_body(input, rmqr_message_body(message));
    run_variables variables = run_variables_new(queue, message);
    if (!failure)
        failure = start_on(child, argv, variables.list, input);
    run_variables_free(&variables);
    close(input);
    return failure;
}
