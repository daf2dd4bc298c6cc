/* The flags that give a published message its headers and properties. */
#ifndef CLI_PUBLISH_PROPERTIES_H
#define CLI_PUBLISH_PROPERTIES_H

#include "cli/flags/command.h"

extern const cli_flag_group publish_property_flags;

/* It borrows from the arguments. Free the entries of the headers. */
typedef struct {
    amqp_basic_properties_t all;
    char expiration[24];
} publish_properties;

/* Start it zeroed. Prints what is wrong, and returns an exit code. */
int publish_properties_read(publish_properties *properties, const cli_args *args);

#endif
