#include "amqp/refresh.h"

#include "amqp/frame.h"
#include "base/clock.h"
#include "base/error.h"

#include <arpa/inet.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define REFRESH_SOONEST_MS 200
/* For a token that the broker took although our clock says that it has expired. */
#define REFRESH_BLINDLY_MS 5000

enum { UPDATE_SECRET = 0x000a0046 };
static const unsigned char secret_updated[] = {1, 0, 0, 0, 0, 0, 4, 0, 0x0a, 0, 0x47, 0xce};

static void digest_password(const rmqr_login *login, unsigned char digest[32]) {
    SHA256((const unsigned char *)login->password, strlen(login->password), digest);
}

/* Halfway to the expiry, so that a source that fails or lags is asked several times more. */
static void schedule_refresh(rmqr_refresh *refresh) {
    int64_t now_ms = rmqr_now_ms();
    refresh->due_at_ms =
        now_ms + (refresh->expires_at_ms == RMQR_NEVER
                      ? REFRESH_BLINDLY_MS
                      : rmqr_max((refresh->expires_at_ms - now_ms) / 2, REFRESH_SOONEST_MS));
}

static void adopt_login(rmqr_refresh *refresh, const rmqr_login *login) {
    digest_password(login, refresh->digest);
    refresh->expires_at_ms =
        login->valid_for_ms > 0 ? rmqr_now_ms() + login->valid_for_ms : RMQR_NEVER;
    schedule_refresh(refresh);
    if (login->valid_for_ms == 0)
        refresh->due_at_ms = 0;
}

void rmqr_refresh_start(rmqr_refresh *refresh, const rmqr_url *url, struct ssl_st *tls,
                        const rmqr_login *login) {
    *refresh = (rmqr_refresh){.url = url, .tls = tls};
    memcpy(refresh->user, login->user, sizeof refresh->user);
    adopt_login(refresh, login);
}

/* Returns how many bytes it moved, 0 if the socket is not ready, or -1 if it is broken. */
static ssize_t move_bytes(const rmqr_refresh *refresh, amqp_connection_state_t connection,
                          bool sending, void *bytes, size_t size) {
    if (refresh->tls) {
        ERR_clear_error();
        int moved = sending ? SSL_write(refresh->tls, bytes, (int)size)
                            : SSL_read(refresh->tls, bytes, (int)size);
        int why = SSL_get_error(refresh->tls, moved);
        return moved > 0 ? moved : -(why != SSL_ERROR_WANT_READ && why != SSL_ERROR_WANT_WRITE);
    }
    int socket = amqp_get_sockfd(connection);
    ssize_t moved = sending ? send(socket, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                            : recv(socket, bytes, size, MSG_DONTWAIT);
    return moved > 0 ? moved : -(moved == 0 || (errno != EAGAIN && errno != EINTR));
}

static bool becomes_writable(amqp_connection_state_t connection, int64_t deadline_ms) {
    struct pollfd socket = {.fd = amqp_get_sockfd(connection), .events = POLLOUT};
    return poll(&socket, 1, rmqr_ms_until(deadline_ms)) != 0;
}

bool rmqr_refresh_write(const rmqr_refresh *refresh, amqp_connection_state_t connection,
                        unsigned char *bytes, size_t size, int64_t deadline_ms) {
    for (size_t sent = 0; sent < size;) {
        ssize_t moved = move_bytes(refresh, connection, true, bytes + sent, size - sent);
        if (moved < 0 || (moved == 0 && rmqr_now_ms() >= deadline_ms))
            return false;
        if (moved == 0)
            becomes_writable(connection, deadline_ms);
        sent += (size_t)moved;
    }
    return true;
}

static bool send_secret(rmqr_refresh *refresh, amqp_connection_state_t connection,
                        const char *secret) {
    static const char reason[] = "\x07refresh"; /* a short string, after its length */
    size_t length = strlen(secret);
    size_t size = RMQR_FRAME_OVERHEAD + 8 + length + strlen(reason);
    unsigned char *frame = malloc(size);
    if (!frame)
        return false;
    unsigned char *at = rmqr_frame_put(frame + RMQR_FRAME_START, 4, UPDATE_SECRET);
    at = mempcpy(rmqr_frame_put(at, 4, length), secret, length);
    rmqr_frame_enclose(frame, AMQP_FRAME_METHOD, 0, mempcpy(at, reason, strlen(reason)));
    bool sent = rmqr_refresh_write(refresh, connection, frame, size, refresh->answer_by_ms);
    OPENSSL_cleanse(frame, size);
    free(frame);
    return sent;
}

static void refresh_with(rmqr_refresh *refresh, amqp_connection_state_t connection,
                         const rmqr_options *options, rmqr_login *login, rmqr_error *error) {
    rmqr_error cause = {RMQR_OK, "no new one has been supplied"};
    unsigned char digest[sizeof refresh->digest];
    bool was_read = !rmqr_credentials_read(options, refresh->url, login, &cause);
    if (was_read)
        digest_password(login, digest);
    if (was_read && strcmp(login->user, refresh->user) != 0) {
        rmqr_error_set(error, RMQR_E_CONNECTION,
                       "the user has changed, which needs a new connection");
    } else if (was_read && memcmp(digest, refresh->digest, sizeof digest) != 0) {
        adopt_login(refresh, login);
        refresh->answer_by_ms = rmqr_now_ms() + options->network_timeout_ms;
        if (!send_secret(refresh, connection, login->password))
            rmqr_error_set(error, RMQR_E_CONNECTION, "cannot send the broker the new password");
    } else if (was_read && login->valid_for_ms >= 0) {
        adopt_login(refresh, login);
    } else if (rmqr_now_ms() < refresh->expires_at_ms) {
        schedule_refresh(refresh);
    } else {
        /* The broker may keep such a connection open, and only refuse what is asked of it. */
        rmqr_error_set(error, RMQR_E_ACCESS, "the password or token has expired: %s", cause.text);
    }
}

int64_t rmqr_refresh_step(rmqr_refresh *refresh, amqp_connection_state_t connection,
                          const rmqr_options *options, bool blocked, rmqr_error *error) {
    if (!refresh->due_at_ms && !refresh->answer_by_ms)
        return RMQR_NEVER;
    int64_t now_ms = rmqr_now_ms();
    if (refresh->answer_by_ms) {
        if (blocked && now_ms < refresh->expires_at_ms)
            refresh->answer_by_ms = now_ms + options->network_timeout_ms;
        if (now_ms >= refresh->answer_by_ms)
            rmqr_error_set(error, RMQR_E_TIMEOUT, "the broker did not confirm the new password");
        return refresh->answer_by_ms;
    }
    if (now_ms < refresh->due_at_ms)
        return refresh->due_at_ms;
    /* We can take over the reading only where librabbitmq holds no part of a frame. */
    if (blocked || amqp_data_in_buffer(connection) || amqp_frames_enqueued(connection) ||
        !amqp_release_buffers_ok(connection) || !becomes_writable(connection, now_ms))
        return now_ms + REFRESH_SOONEST_MS;
    rmqr_login *login = malloc(sizeof *login);
    if (login)
        refresh_with(refresh, connection, options, login, error);
    rmqr_login_free(login);
    return now_ms + REFRESH_SOONEST_MS;
}

/* librabbitmq may take the bytes in several helpings. They never go past the end of a frame. */
static int hand_over(amqp_connection_state_t connection, unsigned char *bytes, size_t size,
                     amqp_frame_t *frame) {
    for (size_t used = 0; used < size;) {
        int taken = amqp_handle_input(connection, (amqp_bytes_t){size - used, bytes + used}, frame);
        if (taken < 0)
            return taken;
        used += (size_t)taken;
    }
    return AMQP_STATUS_OK;
}

/* Enough of a frame to know whether it is the answer. */
static size_t head_size(const rmqr_refresh *refresh) {
    bool may_be_answer = refresh->head_length >= RMQR_FRAME_START &&
                         memcmp(refresh->head, secret_updated, RMQR_FRAME_START) == 0;
    return may_be_answer ? sizeof secret_updated : RMQR_FRAME_START;
}

static int take_head(rmqr_refresh *refresh, amqp_connection_state_t connection,
                     amqp_frame_t *frame) {
    size_t length = refresh->head_length;
    refresh->head_length = 0;
    if (length == sizeof secret_updated && memcmp(refresh->head, secret_updated, length) == 0) {
        refresh->answer_by_ms = 0;
        /* Like a heartbeat, it shows only that the broker is there. */
        frame->frame_type = AMQP_FRAME_HEARTBEAT;
        return AMQP_STATUS_OK;
    }
    uint32_t payload = 0;
    memcpy(&payload, refresh->head + 3, sizeof payload);
    refresh->frame_left = (size_t)ntohl(payload) + RMQR_FRAME_OVERHEAD - length;
    return hand_over(connection, refresh->head, length, frame);
}

int rmqr_refresh_read_frame(rmqr_refresh *refresh, amqp_connection_state_t connection,
                            amqp_frame_t *frame) {
    /* With a timeout of 0, some versions never notice that the broker's heartbeats have ended. */
    if (!refresh->answer_by_ms)
        return amqp_simple_wait_frame_noblock(connection, frame, &(struct timeval){0, 1});
    int status = AMQP_STATUS_OK;
    for (frame->frame_type = 0; status == AMQP_STATUS_OK && frame->frame_type == 0;) {
        unsigned char piece[4096];
        size_t left = refresh->frame_left;
        ssize_t got =
            left ? move_bytes(refresh, connection, false, piece,
                              left < sizeof piece ? left : sizeof piece)
                 : move_bytes(refresh, connection, false, refresh->head + refresh->head_length,
                              head_size(refresh) - refresh->head_length);
        if (got <= 0)
            return got ? AMQP_STATUS_CONNECTION_CLOSED : AMQP_STATUS_TIMEOUT;
        if (left) {
            refresh->frame_left -= (size_t)got;
            status = hand_over(connection, piece, (size_t)got, frame);
            continue;
        }
        refresh->head_length += (size_t)got;
        if (refresh->head_length == head_size(refresh))
            status = take_head(refresh, connection, frame);
    }
    return status;
}

bool rmqr_refresh_has_buffered(const rmqr_refresh *refresh) {
    return refresh->tls && SSL_pending(refresh->tls) > 0;
}
