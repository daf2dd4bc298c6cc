/* Aligned tables on stdout. */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include "rmqretry.h"

typedef struct {
    const char *title;
    bool right;       /* aligned to the right, as numbers are */
    size_t max_width; /* longer cells are cut; 0 for no limit */
} cli_column;

typedef struct cli_table cli_table;

/* Borrows `columns`. Rows are printed in batches, so a table of any length takes little memory. */
cli_table *cli_table_new(const cli_column *columns, size_t count);

/* Each adds the next cell, from left to right and then on a new row. Any bytes are safe. */
void cli_table_bytes(cli_table *table, amqp_bytes_t bytes);
void cli_table_format(cli_table *table, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Prints the remaining rows and frees the table. One with no rows prints nothing. Takes NULL. */
void cli_table_finish(cli_table *table);

#endif
