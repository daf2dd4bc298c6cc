/* The checks on an ordered queue. Neither has anything to say of any other. */
#ifndef SIMULATOR_ORDER_H
#define SIMULATOR_ORDER_H

#include "simulator/world.h"

bool share_a_key(const order *one, const order *other);
/* As it starts: each earlier order of its key has succeeded, or is discarded or a dead letter. */
void require_its_turn(const order *one);

#endif
