/* Aligned tables. */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include <stdbool.h>
#include <stdio.h>

typedef struct {
    const char *title; /* "" hides the column */
    bool right;        /* aligned to the right, as numbers are */
    size_t max_width;  /* longer cells are cut; 0 for no limit */
} cli_column;

typedef struct cli_table cli_table;

/* Borrows `columns`. Rows are printed in batches, so a table of any length takes little memory. */
cli_table *cli_table_new(const cli_column *columns, size_t count);

/* The rows that are not printed yet go here in place of stdout, or nowhere if it is NULL. */
void cli_table_print_on(cli_table *table, FILE *stream);

/* Each adds the next cell, row by row. Any bytes are safe. The first shows "" as "-". */
void cli_table_text(cli_table *table, const char *text);
void cli_table_format(cli_table *table, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* At the end of a row, prints the rest and frees it. With no rows it prints nothing. Takes NULL. */
void cli_table_finish(cli_table *table);

#endif
