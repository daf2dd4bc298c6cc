/* A user's program, valid as C and as C++: retries one message once, and prints the version. */
#include <err.h>
#include <rmqretry.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static rmqr_worker *worker;

static int succeed_the_second_time(rmqr_message *message, void *context) {
    (void)context;
    if (rmqr_message_attempt(message) == 1)
        return rmqr_fail(message, 1, "not yet");
    rmqr_worker_stop(worker);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 2)
        errx(2, "usage: user QUEUE");
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", RMQR_VERSION_MAJOR, RMQR_VERSION_MINOR,
             RMQR_VERSION_PATCH);
    if (strcmp(version, rmqr_version()) != 0)
        errx(1, "the header is %s and the library %s", version, rmqr_version());

    rmqr_error error;
    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), argv[1]);
    rmqr_options_set_handler(options, succeed_the_second_time, NULL);
    rmqr_options_set_retries(options, 1);
    rmqr_options_set_delay_ms(options, 10);
    worker = rmqr_worker_new(options, &error);
    rmqr_import *producer = worker ? rmqr_import_new(options, NULL, NULL, &error) : NULL;
    if (!producer ||
        rmqr_import_send(producer, argv[1], NULL, amqp_cstring_bytes("order"), 0, &error) ||
        rmqr_import_finish(producer, &error) || rmqr_worker_run(worker, &error))
        errx(1, "%s", error.text);
    const rmqr_engine *engine = rmqr_worker_engine(worker);
    if (rmqr_engine_count(engine, RMQR_COUNT_RETRIED) != 1 ||
        rmqr_engine_count(engine, RMQR_COUNT_SUCCEEDED) != 1)
        errx(1, "the message was not retried once and then handled");

    rmqr_import_free(producer);
    rmqr_worker_free(worker);
    rmqr_options_free(options);
    puts(version);
    return 0;
}
