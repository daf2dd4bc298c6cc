/* Messages from a client that has no amqp_basic_properties_t to give. */
#include "base/error.h"

/* The decoder ignores what follows the last property, so wrong bytes could pass for none. */
static int check_length(amqp_basic_properties_t *decoded, amqp_pool_t *pool, size_t length) {
    /* The encoder wants room to spare. */
    amqp_bytes_t room;
    amqp_pool_alloc_bytes(pool, length + 1, &room);
    if (!room.bytes)
        return AMQP_STATUS_NO_MEMORY;
    int used = amqp_encode_properties(AMQP_BASIC_CLASS, decoded, room);
    return used >= 0 && (size_t)used == length ? AMQP_STATUS_OK : AMQP_STATUS_BAD_AMQP_DATA;
}

rmqr_message *rmqr_message_from_wire(const rmqr_engine *engine, amqp_bytes_t properties,
                                     amqp_bytes_t body, amqp_bytes_t exchange,
                                     amqp_bytes_t routing_key, rmqr_error *error) {
    amqp_pool_t pool;
    init_amqp_pool(&pool, 4096);
    void *decoded = NULL;
    int status = properties.bytes
                     ? amqp_decode_properties(AMQP_BASIC_CLASS, &pool, properties, &decoded)
                     : AMQP_STATUS_BAD_AMQP_DATA;
    if (status == AMQP_STATUS_OK)
        status = check_length(decoded, &pool, properties.len);

    rmqr_message *message = NULL;
    if (status == AMQP_STATUS_OK)
        message = rmqr_message_new(engine, decoded, body, exchange, routing_key, error);
    else if (status == AMQP_STATUS_NO_MEMORY)
        rmqr_error_no_memory(error);
    else
        rmqr_error_set(error, RMQR_E_INVALID,
                       "these %zu bytes are not AMQP 0-9-1 properties: pass the content header "
                       "from its two bytes of flags to its end, without the 12 bytes before them",
                       properties.len);
    empty_amqp_pool(&pool);
    return message;
}
