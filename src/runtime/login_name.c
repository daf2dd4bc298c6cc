/*
 * Learning the name of a login that does not tell it, such as a token. The broker logs an error for
 * that, so it is done once, and only when a message has a sender. See message/signer.h.
 */
#include "runtime/engine.h"

#include "base/clock.h"
#include "base/thread.h"

/* Under rmqr_consume the program's own connection is not served meanwhile. */
#define PATIENCE_MS 5000

/* An empty message for no queue, with a user_id that is nobody's. */
static void send_question(rmqr_link *link) {
    amqp_bytes_t question = amqp_cstring_bytes(RMQR_SIGNER_QUESTION);
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_USER_ID_FLAG, .user_id = question};
    amqp_basic_publish_t publish = {.exchange = amqp_cstring_bytes(link->options->exchange),
                                    .routing_key = question};
    amqp_frame_t header = {AMQP_FRAME_HEADER,
                           RMQR_SIDE_CHANNEL,
                           {.properties = {.class_id = AMQP_BASIC_CLASS, .decoded = &properties}}};
    rmqr_link_send_method(link, RMQR_SIDE_CHANNEL, AMQP_BASIC_PUBLISH_METHOD, &publish);
    rmqr_link_send(link, &header);
}

static rmqr_status round_trip(rmqr_link *link, rmqr_error *error) {
    return rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_CHANNEL_FLOW_METHOD,
                          &(amqp_channel_flow_t){true}, NULL, error);
}

void rmqr_login_name_ask(rmqr_publishing *publishing) {
    rmqr_link *link = &publishing->link;
    rmqr_error refusal;
    /* The first round trip opens the channel. */
    if (round_trip(link, NULL) == RMQR_OK) {
        send_question(link);
        if (round_trip(link, &refusal) == RMQR_E_CONFLICT)
            rmqr_signer_hear_close(&publishing->signer, amqp_cstring_bytes(refusal.text));
    }
    pthread_mutex_lock(&publishing->lock);
    rmqr_signer_stop_asking(&publishing->signer);
    pthread_cond_broadcast(&publishing->changed);
    pthread_mutex_unlock(&publishing->lock);
}

void rmqr_login_name_await(rmqr_message *message) {
    if (!rmqr_message_doubts_signature(message))
        return;
    rmqr_publishing *publishing = rmqr_engine_of(message->context)->publishing;
    if (rmqr_signer_is_asking(&publishing->signer)) {
        int64_t deadline_ms = rmqr_now_ms() + PATIENCE_MS;
        rmqr_wakeup_send(publishing->wakeup_fd);
        pthread_mutex_lock(&publishing->lock);
        for (bool in_time = true; in_time && rmqr_signer_is_asking(&publishing->signer);)
            in_time = rmqr_cond_wait(&publishing->changed, &publishing->lock, deadline_ms);
        pthread_mutex_unlock(&publishing->lock);
        /* In an outage, the messages behind this one must not each wait as long. */
        rmqr_signer_stop_asking(&publishing->signer);
    }
    rmqr_message_check_signature(message);
}
