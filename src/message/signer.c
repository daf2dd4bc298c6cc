#include "message/signer.h"

#include "base/text.h"

#include <sched.h>

/* The broker cuts its text at 255 bytes, so only the start of a long name is sure to be in it. */
#define SURELY_QUOTED 64

static void lock(rmqr_signer *signer) {
    while (atomic_exchange(&signer->locked, true))
        sched_yield();
}

static void unlock(rmqr_signer *signer) { atomic_store(&signer->locked, false); }

static void set_name(rmqr_signer *signer, amqp_bytes_t name) {
    if (name.len == 0 || name.len >= sizeof signer->name)
        return;
    lock(signer);
    memcpy(signer->name, name.bytes, name.len);
    signer->name[name.len] = '\0';
    unlock(signer);
}

void rmqr_signer_logged_in(rmqr_signer *signer, const char *user) {
    set_name(signer, amqp_cstring_bytes(user));
    signer->gave_up = false;
    /* It may have been the lack of a connection that left the question unanswered. */
    rmqr_question asked = RMQR_ASKED;
    atomic_compare_exchange_strong(&signer->question, &asked, RMQR_NOT_ASKED);
}

static bool mentions(amqp_bytes_t text, const char *words, size_t length) {
    return text.len > 0 && memmem(text.bytes, text.len, words, length);
}

/*
 * From "user_id property set to 'X' but authenticated user was 'NAME'". X can be any text that a
 * follow-up carried, so the words are looked for from the end. A text that was cut ends in dots.
 */
static amqp_bytes_t stated_name(amqp_bytes_t text) {
    static const char words[] = "' but authenticated user was '";
    const size_t length = sizeof words - 1;
    char *bytes = text.bytes;
    if (text.len == 0 || bytes[text.len - 1] != '\'')
        return amqp_empty_bytes;
    for (size_t start = text.len - 1; start >= length; start--)
        if (memcmp(bytes + start - length, words, length) == 0)
            return (amqp_bytes_t){text.len - 1 - start, bytes + start};
    return amqp_empty_bytes;
}

void rmqr_signer_hear_close(rmqr_signer *signer, amqp_bytes_t reply_text) {
    if (!rmqr_bytes_start(reply_text, "PRECONDITION_FAILED - user_id"))
        return;
    amqp_bytes_t name = stated_name(reply_text);
    if (name.len > 0)
        set_name(signer, name);
    else if (mentions(reply_text, signer->name, strnlen(signer->name, SURELY_QUOTED)))
        signer->gave_up = true;
}

amqp_bytes_t rmqr_signer_signature(const rmqr_signer *signer, const char *guess) {
    if (!signer || signer->gave_up)
        return amqp_empty_bytes;
    if (*signer->name)
        return amqp_cstring_bytes(signer->name);
    return amqp_cstring_bytes(guess ? guess : RMQR_SIGNER_QUESTION);
}

static bool is_named(rmqr_signer *signer, amqp_bytes_t name) {
    if (!signer)
        return false;
    lock(signer);
    bool same = rmqr_bytes_are(name, signer->name);
    unlock(signer);
    return same;
}

bool rmqr_signer_is(rmqr_signer *signer, amqp_bytes_t login) {
    return login.len > 0 && is_named(signer, login);
}

bool rmqr_signer_need_name(rmqr_signer *signer) {
    if (!is_named(signer, amqp_empty_bytes))
        return false;
    rmqr_question first = RMQR_NOT_ASKED;
    atomic_compare_exchange_strong(&signer->question, &first, RMQR_ASKING);
    return rmqr_signer_is_asking(signer);
}
