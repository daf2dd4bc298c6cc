/* Writing a frame by hand: its type, channel and size, then the payload, then one byte. */
#ifndef RMQR_AMQP_FRAME_H
#define RMQR_AMQP_FRAME_H

#include "message/wire.h"

enum { RMQR_FRAME_START = 7, RMQR_FRAME_OVERHEAD = 8 };

/* Writes a number of `width` bytes. Like the next, it returns the end of what it has written. */
static inline unsigned char *rmqr_frame_put(unsigned char *at, size_t width, uint64_t number) {
    for (; width > 0; width--)
        *at++ = (unsigned char)(number >> 8 * (width - 1));
    return at;
}

/* Completes a frame whose payload is in place, from RMQR_FRAME_START up to `end`. */
static inline unsigned char *rmqr_frame_enclose(unsigned char *frame, uint8_t type,
                                                amqp_channel_t channel, unsigned char *end) {
    frame[0] = type;
    rmqr_frame_put(frame + 1, 2, channel);
    rmqr_frame_put(frame + 3, 4, (uint64_t)(end - frame - RMQR_FRAME_START));
    return rmqr_frame_put(end, 1, AMQP_FRAME_END);
}

#endif
