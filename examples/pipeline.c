/*
 * One stage of a pipeline: each message goes on to the next queue in capitals, with the same
 * correlation_id. The input is acked only once the broker has the output. While OUT_QUEUE is full,
 * the inputs wait. If it stays missing, the outputs go to the DLQ, from where you can replay them.
 *
 *     cc pipeline.c $(pkg-config --cflags --libs rmqretry)
 *     RMQRETRY_URL=amqp://localhost ./a.out IN_QUEUE OUT_QUEUE
 */
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <rmqretry.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static rmqr_worker *worker;

static void stop(int signal_number) {
    (void)signal_number;
    rmqr_worker_stop(worker);
}

static int handle(rmqr_message *message, void *out_queue) {
    amqp_bytes_t body = rmqr_message_body(message);
    unsigned char *capitals = malloc(body.len + 1);
    if (!capitals)
        return rmqr_fail(message, ENOMEM, "out of memory");
    for (size_t i = 0; i < body.len; i++)
        capitals[i] = (unsigned char)toupper(((const unsigned char *)body.bytes)[i]);

    /* A fault can repeat an output, and the next stage can tell by this id. */
    const amqp_basic_properties_t *input = rmqr_message_properties(message);
    amqp_basic_properties_t output = {0};
    if (input->_flags & AMQP_BASIC_CORRELATION_ID_FLAG) {
        output._flags = AMQP_BASIC_CORRELATION_ID_FLAG;
        output.correlation_id = input->correlation_id;
    }
    rmqr_emit(message, "", out_queue, &output, (amqp_bytes_t){body.len, capitals});
    free(capitals);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 3)
        errx(2, "usage: RMQRETRY_URL=amqp://HOST pipeline IN_QUEUE OUT_QUEUE");
    rmqr_error error;
    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), argv[1]);
    rmqr_options_set_handler(options, handle, argv[2]);
    rmqr_options_set_event_callback(options, rmqr_log_text, stderr);
    worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    if (!worker)
        errx(1, "%s", error.text);
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    if (rmqr_worker_run(worker, &error) != RMQR_OK)
        errx(1, "%s", error.text);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    rmqr_worker_free(worker);
}
