#include "cli/run/spawn.h"

#include "cli/output/output.h"
#include "cli/run/log.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { VARIABLES = 10, MAX_VALUE = 255 };

typedef struct {
    char ours[VARIABLES][64 + MAX_VALUE * sizeof "\\x00"];
    size_t count;
} variables;

/* A variable cannot hold a NUL, and cutting there would make different ids look the same. */
static void add_bytes(variables *all, const char *name, amqp_bytes_t value) {
    char *end = all->ours[all->count++];
    end += sprintf(end, "RMQRETRY_%s=", name);
    const char *bytes = value.bytes;
    for (size_t i = 0; i < value.len && i < MAX_VALUE; i++)
        end = bytes[i] ? mempcpy(end, &bytes[i], 1) : stpcpy(end, "\\x00");
    *end = '\0';
}

static void add_number(variables *all, const char *name, int value) {
    sprintf(all->ours[all->count++], "RMQRETRY_%s=%d", name, value);
}

static void describe(variables *all, const char *queue, const rmqr_message *message) {
    add_bytes(all, "QUEUE", amqp_cstring_bytes(queue));
    add_number(all, "ATTEMPT", rmqr_message_attempt(message));
    add_number(all, "RETRY_COUNT", rmqr_message_attempt(message) - 1);
    add_number(all, "LAST_ATTEMPT", rmqr_message_is_last_attempt(message));
    add_number(all, "REPLAYED", rmqr_message_is_replayed(message));
    add_bytes(all, "EXCHANGE", rmqr_message_exchange(message));
    add_bytes(all, "ROUTING_KEY", rmqr_message_routing_key(message));
    add_bytes(all, "MESSAGE_ID", RUN_PROPERTY(message, AMQP_BASIC_MESSAGE_ID_FLAG, message_id));
    add_bytes(all, "CORRELATION_ID",
              RUN_PROPERTY(message, AMQP_BASIC_CORRELATION_ID_FLAG, correlation_id));
    add_bytes(all, "CONTENT_TYPE",
              RUN_PROPERTY(message, AMQP_BASIC_CONTENT_TYPE_FLAG, content_type));
}

static bool same_name(const char *variable, const char *other) {
    return strncmp(variable, other, strcspn(other, "=") + 1) == 0;
}

/* Ours, then what we inherited but for the broker's password. You free the list alone. */
static char **environment_of(variables *all) {
    size_t inherited = 0;
    while (environ[inherited])
        inherited++;
    char **list = cli_must(calloc(all->count + inherited + 1, sizeof *list));
    size_t used = 0;
    for (; used < all->count; used++)
        list[used] = all->ours[used];
    for (char **variable = environ; *variable; variable++) {
        bool hidden = same_name(*variable, "RMQRETRY_URL=");
        for (size_t i = 0; i < all->count; i++)
            hidden |= same_name(*variable, all->ours[i]);
        if (!hidden)
            list[used++] = *variable;
    }
    return list;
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
        failure = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    if (!failure)
        failure = posix_spawnp(pid, argv[0], &actions, &attributes, argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

static int start_on(run_child *child, const cli_args *args, const rmqr_message *message,
                    int input) {
    int errors[2];
    if (pipe2(errors, O_CLOEXEC) != 0)
        return errno;
    variables all = {0};
    describe(&all, args->operands[0], message);
    char **environment = environment_of(&all);
    int failure = start(&child->pid, args->program, environment, input, errors[1]);
    free(environment);
    close(errors[1]);
    if (failure)
        close(errors[0]);
    child->errors = errors[0];
    return failure;
}

int run_spawn(run_child *child, const cli_args *args, const rmqr_message *message) {
    int input = memfd_create("rmqretry-body", MFD_CLOEXEC);
    if (input < 0)
        return errno;
    int failure = write_body(input, rmqr_message_body(message));
    if (!failure)
        failure = start_on(child, args, message, input);
    close(input);
    return failure;
}
