#include "cli/run/spawn.h"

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

/* `files` become its stdin, stdout and stderr. */
static int start(pid_t *pid, char **argv, char **environment, const int files[3]) {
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
    int failure = 0;
    for (int stream = STDIN_FILENO; !failure && stream <= STDERR_FILENO; stream++)
        if (files[stream] >= 0)
            failure = posix_spawn_file_actions_adddup2(&actions, files[stream], stream);
    if (!failure)
        failure = posix_spawnp(pid, argv[0], &actions, &attributes, argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

static void close_file(int *file) {
    if (*file >= 0)
        close(*file);
    *file = -1;
}

int run_spawn(run_child *child, char **argv, char **environment, amqp_bytes_t input,
              bool capture_output) {
    int output[2] = {-1, -1};
    int errors[2] = {-1, -1};
    int body = memfd_create("rmqretry-body", MFD_CLOEXEC);
    bool opened = body >= 0 && pipe2(errors, O_CLOEXEC) == 0 &&
                  (!capture_output || pipe2(output, O_CLOEXEC) == 0);
    int failure = opened ? write_body(body, input) : errno;
    if (!failure)
        failure = start(&child->pid, argv, environment, (const int[]){body, output[1], errors[1]});
    close_file(&body);
    close_file(&output[1]);
    close_file(&errors[1]);
    if (failure) {
        close_file(&output[0]);
        close_file(&errors[0]);
    }
    child->output = output[0];
    child->errors = errors[0];
    return failure;
}
