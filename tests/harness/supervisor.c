#include "harness/supervisor.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

/* A worker writes one line for each of these: the letter, and then any message's body. */
enum { CONSUMING = 'r', STARTED = 's', FINISHED = 'f', COPIED = 'c' };

static const char *program;

/* ---- The worker's side ---- */

static rmqr_worker *worker;
static long work_ms, hang_from;

static test_name body_of(const rmqr_message *message) {
    const amqp_bytes_t body = rmqr_message_body(message);
    return format_name("%.*s", (int)body.len, (const char *)body.bytes);
}

static void tell(char what, const rmqr_message *message) {
    const test_name line = format_name("%c%s\n", what, message ? body_of(message).text : "");
    if (write(STDOUT_FILENO, line.text, strlen(line.text)) < 0)
        _exit(1);
}

static void segfault(void) {
    volatile char *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = 0;
}

static int handle(rmqr_message *message, void *context) {
    (void)context;
    const test_name body = body_of(message);
    tell(STARTED, message);
    sleep_ms(work_ms);
    if (strcmp(body.text, "abort") == 0)
        abort();
    if (strcmp(body.text, "segfault") == 0)
        segfault();
    while (hang_from > 0 && strtol(body.text, NULL, 10) >= hang_from)
        pause();
    tell(FINISHED, message);
    return 0;
}

static void hear(const rmqr_event *event, void *context) {
    (void)context;
    if (event->type == RMQR_EVENT_SUSPECTED || event->type == RMQR_EVENT_DEFERRED)
        tell(COPIED, event->message);
    else if (event->type == RMQR_EVENT_CONSUMING)
        tell(CONSUMING, NULL);
}

static void stop_on_signal(int number) {
    (void)number;
    rmqr_worker_stop(worker); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe here */
}

static rmqr_status run_worker(const char *queue, char *settings, rmqr_error *error) {
    rmqr_options *options = numbered_options(broker_url(), queue);
    rmqr_options_set_handler(options, handle, NULL);
    rmqr_options_set_event_callback(options, hear, NULL);
    rmqr_options_set_stop_timeout_ms(options, 4000); /* a last run waits for three of these */
    for (char *value; (value = strsep(&settings, " ")) && *value;) {
        const char *name = strsep(&value, "=");
        if (rmqr_options_set(options, name, value, error) != RMQR_OK)
            return error->status;
    }
    worker = rmqr_worker_new(options, error);
    if (!worker)
        return error->status;
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = stop_on_signal}, NULL);
    return rmqr_worker_run(worker, error);
}

void supervisor_init(int argc, char **argv) {
    program = argv[0];
    if (argc != 5)
        return;
    /* No core files, and no sanitizer's report of the intended fault. */
    prctl(PR_SET_DUMPABLE, 0);
    signal(SIGSEGV, SIG_DFL);
    work_ms = strtol(argv[3], NULL, 10);
    hang_from = strtol(argv[4], NULL, 10);
    rmqr_error error;
    const rmqr_status status = run_worker(argv[1], argv[2], &error);
    if (status != RMQR_OK)
        fprintf(stderr, "%s\n", error.text);
    _exit((int)status);
}

/* ---- The test's side ---- */

static void note_success(supervisor *self, int number) {
    self->finished++;
    if (self->scene->successes[number]++ > 0)
        return;
    if (number < self->highest)
        self->out_of_order++;
    else
        self->highest = number;
}

static void read_output(supervisor *self) {
    const char *output = child_stdout(self->child);
    for (const char *end; (end = strchr(output + self->read, '\n'));) {
        const char *line = output + self->read;
        char *after_number = NULL;
        const int number = (int)strtol(line + 1, &after_number, 10);
        self->started += *line == STARTED;
        self->copies += *line == COPIED && after_number == end;
        if (*line == CONSUMING)
            self->consuming = true;
        if (*line == FINISHED)
            note_success(self, number);
        self->read = (size_t)(end + 1 - output);
    }
}

static int bury(supervisor *self) {
    const int status = child_wait(self->child, PATIENCE_MS);
    read_output(self);
    fputs(child_stderr(self->child), stderr);
    child_free(self->child);
    self->child = NULL;
    self->consuming = false;
    return status;
}

static void count_crash(supervisor *self, int status) {
    if (status != 128 + SIGABRT && status != 128 + SIGSEGV)
        fail_test("a worker ended with status %d", status);
    self->crashes++;
}

void supervisor_poll(supervisor *self) {
    if (!self->child) {
        self->child = child_spawn(ARGS(program, self->scene->queue.text, self->options,
                                       format_name("%d", self->work_ms).text,
                                       format_name("%d", self->hang_from).text),
                                  NULL, NULL);
        self->read = 0;
        self->started = self->finished = 0;
    }
    read_output(self);
    if (!child_running(self->child))
        count_crash(self, bury(self));
}

void supervisor_kill(supervisor *self) {
    child_signal(self->child, SIGKILL);
    bury(self);
}

void supervisor_send(supervisor *self, int count, const char *culprit, const int *places,
                     int culprits) {
    for (int number = 0; number < count; number++) {
        for (int i = 0; i < culprits; i++)
            if (places[i] == number)
                scene_send(self->scene, culprit);
        scene_send(self->scene, format_name("%d", number).text);
    }
}

static int count_dead(test_scene *scene) {
    const int64_t depth = client_depth(scene->client, scene->dlq.text);
    return depth > 0 ? (int)depth : 0;
}

static bool are_queues_empty(test_scene *scene) {
    return client_depth(scene->client, scene->lane.text) <= 0 && scene_depth(scene) == 0 &&
           client_depth(scene->client, scene->suspects.text) <= 0;
}

/* False if the stop has turned up more work, such as a duplicate of a culprit. */
static bool stop(supervisor *self) {
    child_signal(self->child, SIGTERM);
    const int status = bury(self);
    if (status != 0)
        count_crash(self, status);
    return status == 0 && are_queues_empty(self->scene);
}

int supervisor_finish(supervisor *self, int count, const char *culprit, int culprits) {
    test_scene *scene = self->scene;
    do {
        SUPERVISE_UNTIL(self,
                        self->consuming && are_queues_empty(scene) &&
                            scene_succeeded(scene, count) + count_dead(scene) >= count + culprits);
    } while (!stop(self));
    const int letters = count_dead(scene);
    for (int i = 0; i < letters; i++)
        scene_expect_dead(scene, culprit, "crash");
    assert_int_equal(scene_succeeded(scene, count), count);
    return letters;
}
