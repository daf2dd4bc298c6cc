/* Submitting and polling by hand, with no consumer. */
#ifndef HARNESS_SUBMITTER_H
#define HARNESS_SUBMITTER_H

#include "harness/scene.h"

/* For the scene's options and journal. The caller frees it. */
rmqr_engine *start_engine(test_scene *scene);

/* The caller frees the message. Its context is the message itself. */
rmqr_message *submit_failure(rmqr_engine *engine, const amqp_basic_properties_t *properties,
                             amqp_bytes_t body, int code);

bool engine_is_readable(const rmqr_engine *engine, int timeout_ms);

/* Waits on the descriptor for the next safe message, and checks its context and outcome. */
rmqr_message *await_safe(rmqr_engine *engine, rmqr_outcome outcome);

#endif
