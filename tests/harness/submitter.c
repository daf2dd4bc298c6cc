#include "harness/submitter.h"

#include "core/message.h"
#include <poll.h>

rmqr_engine *start_engine(test_scene *scene) {
    rmqr_error error;
    journal_attach(scene->journal, scene->options);
    rmqr_engine *engine = rmqr_engine_new(scene->options, &error);
    if (!engine)
        fail_test("rmqr_engine_new: %s", error.text);
    return engine;
}

rmqr_message *submit_failure(rmqr_engine *engine, const amqp_basic_properties_t *properties,
                             amqp_bytes_t body, int code) {
    rmqr_error error;
    rmqr_message *message = rmqr_message_new(engine, properties, body, amqp_empty_bytes,
                                             amqp_cstring_bytes("key"), &error);
    if (!message || rmqr_submit(engine, message, code, "it failed", message, &error) != RMQR_OK)
        fail_test("cannot submit: %s", error.text);
    return message;
}

bool engine_is_readable(const rmqr_engine *engine, int timeout_ms) {
    return poll(&(struct pollfd){.fd = rmqr_engine_fd(engine), .events = POLLIN}, 1, timeout_ms) ==
           1;
}

rmqr_message *await_safe(rmqr_engine *engine, rmqr_outcome outcome) {
    assert_true(engine_is_readable(engine, PATIENCE_MS));
    void *context = NULL;
    rmqr_message *message = rmqr_poll(engine, &context);
    assert_non_null(message);
    assert_ptr_equal(context, message);
    assert_int_equal(message->outcome, outcome);
    return message;
}
