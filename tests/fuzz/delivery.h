/* Turns a fuzzer's bytes into a delivery, and checks a copy of it. */
#ifndef FUZZ_DELIVERY_H
#define FUZZ_DELIVERY_H

#include "message/content.h"
#include "message/wire.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition);               \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* The smallest frame that AMQP allows, so that short inputs fill it. */
#define SMALL_FRAME 4096

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* NULL unless the bytes are encoded properties. */
static inline rmqr_content *delivery_of(amqp_bytes_t encoded) {
    amqp_pool_t pool;
    void *decoded = NULL;
    rmqr_content *content = NULL;
    init_amqp_pool(&pool, SMALL_FRAME);
    if (amqp_decode_properties(AMQP_BASIC_CLASS, &pool, encoded, &decoded) == AMQP_STATUS_OK)
        content = rmqr_content_clone(&(rmqr_content){
            *(amqp_basic_properties_t *)decoded, .body = amqp_cstring_bytes("body"),
            .exchange = amqp_cstring_bytes("shop"), .routing_key = amqp_cstring_bytes("key")});
    empty_amqp_pool(&pool);
    return content;
}

/* The input is a headers table without its length, so that any cut of it is still whole. */
static inline rmqr_content *delivery_with_headers(const uint8_t *data, size_t size) {
    uint8_t *encoded = malloc(size + 6);
    REQUIRE(encoded);
    encoded[0] = AMQP_BASIC_HEADERS_FLAG >> 8;
    encoded[1] = 0;
    for (int i = 0; i < 4; i++)
        encoded[2 + i] = (uint8_t)(size >> (24 - 8 * i));
    memcpy(encoded + 6, data, size);
    rmqr_content *content = delivery_of((amqp_bytes_t){size + 6, encoded});
    free(encoded);
    return content;
}

/* What the broker would deliver. The properties must encode within `budget`, as predicted. */
static inline rmqr_content *after_sending(amqp_basic_properties_t *properties, size_t budget) {
    char frame[SMALL_FRAME];
    int size = amqp_encode_properties(AMQP_BASIC_CLASS, properties, (amqp_bytes_t){budget, frame});
    REQUIRE(size > 0 && (uint64_t)size == rmqr_properties_size(properties));
    rmqr_content *content = delivery_of((amqp_bytes_t){(size_t)size, frame});
    REQUIRE(content);
    return content;
}

#endif
