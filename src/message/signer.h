/*
 * The login with which copies are signed.
 *
 * The broker refuses a user_id that is not the publisher's own login. So a copy carries its sender
 * in x-original-user-id, which anyone could write, and our login as its user_id, which nobody else
 * can. With a token, a certificate or a connect hook we are not told our login's name, but the
 * broker states it when it refuses a wrong one.
 */
#ifndef RMQR_MESSAGE_SIGNER_H
#define RMQR_MESSAGE_SIGNER_H

#include "rmqretry.h"

#include <stdatomic.h>

/* A user_id to provoke that refusal with. It shows in the broker's log. */
#define RMQR_SIGNER_QUESTION "(rmqretry asks for its own name)"

typedef enum { RMQR_NOT_ASKED, RMQR_ASKING, RMQR_ASKED } rmqr_question;

/* Starts as zeros. One serves all the queues of a publishing connection. */
typedef struct {
    atomic_bool locked; /* only for as long as it takes to copy or compare the name */
    char name[256];     /* empty while it is unknown */
    bool gave_up;       /* the broker refused a signature, and did not say what it would take */
    _Atomic rmqr_question question;
    atomic_bool has_warned_of_a_stranger;
} rmqr_signer;

/* These three are for the thread that publishes. */

/* `user` is empty if the login does not tell. A name that the broker has stated is then kept. */
void rmqr_signer_logged_in(rmqr_signer *signer, const char *user);
/* For the text with which the broker has closed a channel. */
void rmqr_signer_hear_close(rmqr_signer *signer, amqp_bytes_t reply_text);
/* What to sign with, or nothing. `signer` and `guess` may be NULL. */
amqp_bytes_t rmqr_signer_signature(const rmqr_signer *signer, const char *guess);

/* The rest are for any thread, and the first two accept a NULL signer. */

bool rmqr_signer_is(rmqr_signer *signer, amqp_bytes_t login);
/* Says that the name is needed. True if it is unknown, and the broker is yet to be asked. */
bool rmqr_signer_need_name(rmqr_signer *signer);

static inline bool rmqr_signer_is_asking(const rmqr_signer *signer) {
    return signer->question == RMQR_ASKING;
}

static inline void rmqr_signer_stop_asking(rmqr_signer *signer) { signer->question = RMQR_ASKED; }

#endif
