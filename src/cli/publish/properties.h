/* The flags that give a published message its headers and properties. */
#ifndef CLI_PUBLISH_PROPERTIES_H
#define CLI_PUBLISH_PROPERTIES_H

#include "cli/flags/command.h"

extern const cli_flag_group publish_property_flags;

/* It borrows from the arguments. */
typedef struct {
    amqp_basic_properties_t all;
    char expiration[24];
} publish_properties;

/* Prints what is wrong, and returns an exit code. Release it either way. */
int publish_properties_read(publish_properties *properties, const cli_args *args);
void publish_properties_release(publish_properties *properties);

#endif
