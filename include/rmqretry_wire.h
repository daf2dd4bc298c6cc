/*
 * rmqr_message_new for a client that is not librabbitmq. `properties` is AMQP 0-9-1's own encoding
 * of them, which most clients can write: the two bytes of flags, then the properties that are set.
 * Anything else is RMQR_E_INVALID.
 */
RMQR_API rmqr_message *rmqr_message_from_wire(const rmqr_engine *engine, amqp_bytes_t properties,
                                              amqp_bytes_t body, amqp_bytes_t exchange,
                                              amqp_bytes_t routing_key, rmqr_error *error);
