/*
 * Giving an open connection a new password or token before the old one expires.
 *
 * librabbitmq 0.11 can neither write connection.update-secret nor survive reading its answer, and
 * to reconnect instead would make the broker deliver every unacked message again. So we write that
 * one frame ourselves, and until the answer has come we read the socket in librabbitmq's place.
 */
#ifndef RMQR_AMQP_REFRESH_H
#define RMQR_AMQP_REFRESH_H

#include "amqp/credentials.h"

/* All zero for a connection that somebody else has opened. */
typedef struct {
    const rmqr_url *url;
    struct ssl_st *tls; /* librabbitmq's, or NULL */
    char user[sizeof((rmqr_login *)0)->user];
    unsigned char digest[32]; /* of the password that the broker has */
    int64_t due_at_ms, expires_at_ms;

    int64_t answer_by_ms;   /* 0 unless an answer is awaited */
    unsigned char head[12]; /* the start of the frame that is being read */
    size_t head_length;
    size_t frame_left; /* what follows the head */
} rmqr_refresh;

/* After a login. `url` must outlive the connection. */
void rmqr_refresh_start(rmqr_refresh *refresh, const rmqr_url *url, struct ssl_st *tls,
                        const rmqr_login *login);

/*
 * Refreshes the password if that is due, without waiting for the broker, and returns when to call
 * it again. Sets `error` if the connection must be given up. `blocked`: an alarm keeps the broker
 * from reading.
 */
int64_t rmqr_refresh_step(rmqr_refresh *refresh, amqp_connection_state_t connection,
                          const rmqr_options *options, bool blocked, rmqr_error *error);

/* Sends whole frames past librabbitmq. Only after a start, which tells whether there is TLS. */
bool rmqr_refresh_write(const rmqr_refresh *refresh, amqp_connection_state_t connection,
                        unsigned char *bytes, size_t size, int64_t deadline_ms);

/* In place of amqp_simple_wait_frame_noblock. AMQP_STATUS_TIMEOUT if no whole frame has come. */
int rmqr_refresh_read_frame(rmqr_refresh *refresh, amqp_connection_state_t connection,
                            amqp_frame_t *frame);

/* True if there is more to read, of which poll() would not tell. */
bool rmqr_refresh_has_buffered(const rmqr_refresh *refresh);

#endif
