/* cc worker.c $(pkg-config --cflags --libs rmqretry) && RMQRETRY_URL=amqp://localhost ./a.out */
#include <err.h>
#include <errno.h>
#include <rmqretry.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static rmqr_worker *worker;
static void stop(int signal_number) { (void)signal_number, rmqr_worker_stop(worker); }

static int handle(rmqr_message *message, void *output) {
    amqp_bytes_t body = rmqr_message_body(message);
    if (body.len == 0)
        return rmqr_fail(message, EINVAL, "the order is empty");
    if (fprintf(output, "got an order of %zu bytes\n", body.len) < 0 || fflush(output) != 0)
        return rmqr_fail(message, EIO, "cannot record the order");
    return 0;
}

static rmqr_verdict classify(rmqr_message *message, int code, void *context) {
    (void)message, (void)context;
    return code == EINVAL ? RMQR_POISON : RMQR_TRANSIENT; /* to the DLQ, or retry with backoff */
}

int main(int argc, char **argv) {
    rmqr_error error;
    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), argc > 1 ? argv[1] : "orders");
    rmqr_options_set_handler(options, handle, stdout);
    rmqr_options_set_classifier(options, classify, NULL);
    worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    if (!worker)
        errx(1, "%s", error.text);
    signal(SIGINT, stop), signal(SIGTERM, stop);
    if (rmqr_worker_run(worker, &error) != RMQR_OK)
        errx(1, "%s", error.text);
    signal(SIGINT, SIG_DFL), signal(SIGTERM, SIG_DFL);
    rmqr_worker_free(worker);
}
