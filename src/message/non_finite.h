/*
 * Headers that hold NaN or an infinity. Another protocol or client can deliver one, but RabbitMQ
 * closes a 0-9-1 connection that publishes it. So a copy has such numbers as text.
 */
#ifndef RMQR_MESSAGE_NON_FINITE_H
#define RMQR_MESSAGE_NON_FINITE_H

#include "rmqretry.h"

#define RMQR_ALTERED_SIZE 256

/*
 * Changes the table in place, at every depth, and writes to `note` which headers it changed. False
 * if there were none.
 */
bool rmqr_spell_out_non_finite(amqp_table_t *headers, char note[RMQR_ALTERED_SIZE]);

#endif
