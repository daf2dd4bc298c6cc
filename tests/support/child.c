#include "support/child.h"

#include "support/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STREAMS = 3 };

struct test_child {
    pid_t pid;
    int status; /* -1 while it runs */
    int files[STREAMS];
    char *texts[STREAMS];
};

static int memory_file(const char *text) {
    int fd = memfd_create("child", MFD_CLOEXEC);
    size_t length = text ? strlen(text) : 0;
    if (fd < 0 || (length > 0 && pwrite(fd, text, length, 0) != (ssize_t)length))
        fail_test("cannot make a memory file: %s", strerror(errno));
    /* Else processes that share the file could write over each other. */
    fcntl(fd, F_SETFL, O_APPEND);
    return fd;
}

static size_t count(const char *const list[]) {
    size_t n = 0;
    while (list && list[n])
        n++;
    return n;
}

static bool overridden(const char *variable, const char *const env[]) {
    for (; env && *env; env++)
        if (strncmp(variable, *env, strcspn(*env, "=") + 1) == 0)
            return true;
    return false;
}

static const char **environment_with(const char *const env[]) {
    const char *const *ours = (const char *const *)environ;
    const char **all = must_alloc((count(env) + count(ours) + 1) * sizeof *all);
    size_t n = 0;
    for (; *ours; ours++)
        if (!overridden(*ours, env))
            all[n++] = *ours;
    for (; env && *env; env++)
        all[n++] = *env;
    return all;
}

/* A test that runs in the background inherits an ignored SIGINT; its children must not. */
static void reset_signals(posix_spawnattr_t *attributes) {
    sigset_t signals;
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(attributes, &signals);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
}

test_child *child_spawn(const char *const argv[], const char *const env[], const char *input) {
    test_child *child = must_alloc(sizeof *child);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    reset_signals(&attributes);
    for (int fd = 0; fd < STREAMS; fd++) {
        child->files[fd] = memory_file(fd == STDIN_FILENO ? input : NULL);
        posix_spawn_file_actions_adddup2(&actions, child->files[fd], fd);
    }
    const char **all = environment_with(env);
    int error = posix_spawnp(&child->pid, argv[0], &actions, &attributes, (char *const *)argv,
                             (char *const *)all);
    free(all);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (error)
        fail_test("cannot start %s: %s", argv[0], strerror(error));
    child->status = -1;
    return child;
}

pid_t child_pid(const test_child *child) { return child->pid; }

bool child_running(test_child *child) {
    int status;
    if (child->status < 0 && waitpid(child->pid, &status, WNOHANG) == child->pid)
        child->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return child->status < 0;
}

void child_signal(test_child *child, int signal_number) {
    if (child_running(child))
        kill(child->pid, signal_number);
}

int child_wait(test_child *child, int64_t timeout_ms) {
    const int64_t deadline = now_ms() + timeout_ms;
    while (child_running(child)) {
        if (now_ms() > deadline) {
            child_signal(child, SIGKILL);
            fail_test("a child still ran after %lld ms; its stderr:\n%s", (long long)timeout_ms,
                      child_stderr(child));
        }
        sleep_ms(5);
    }
    return child->status;
}

static const char *read_stream(test_child *child, int fd) {
    struct stat file;
    if (fstat(child->files[fd], &file) != 0)
        fail_test("fstat: %s", strerror(errno));
    free(child->texts[fd]);
    child->texts[fd] = must_alloc((size_t)file.st_size + 1);
    if (pread(child->files[fd], child->texts[fd], (size_t)file.st_size, 0) != file.st_size)
        fail_test("cannot read a child's output");
    return child->texts[fd];
}

const char *child_stdout(test_child *child) { return read_stream(child, STDOUT_FILENO); }

const char *child_stderr(test_child *child) { return read_stream(child, STDERR_FILENO); }

void child_free(test_child *child) {
    if (!child)
        return;
    child_signal(child, SIGKILL);
    child_wait(child, PATIENCE_MS);
    for (int fd = 0; fd < STREAMS; fd++) {
        close(child->files[fd]);
        free(child->texts[fd]);
    }
    free(child);
}
