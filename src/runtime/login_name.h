/*
 * Learning the name of a login that does not tell it, such as a token. The broker logs an error for
 * that, so it is done once, and only when a message has a sender. See message/signer.h.
 */
#ifndef RMQR_RUNTIME_LOGIN_NAME_H
#define RMQR_RUNTIME_LOGIN_NAME_H

#include "runtime/engine.h"

/* On the publishing thread, when the signer is asking. It waits for the broker's answer. */
void rmqr_login_name_ask(rmqr_publishing *publishing);

/* Before a handler runs: waits briefly, if the message's sender depends on that answer. */
void rmqr_login_name_await(rmqr_message *message);

#endif
