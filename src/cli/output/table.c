#include "cli/output/table.h"

#include "cli/output/output.h"

#include <stdarg.h>
#include <stdlib.h>

enum { BATCH_ROWS = 1000, GAP = 2 };

struct cli_table {
    const cli_column *columns;
    size_t column_count;
    size_t *widths; /* they only grow, so batches line up unless a wider cell comes late */
    char **cells;
    size_t cell_count;
    bool has_rows;
};

static void print_batch(cli_table *table) {
    size_t spaces = 0; /* owed, and printed only before more text */
    for (size_t i = 0; i < table->cell_count; i++) {
        size_t column = i % table->column_count;
        char *cell = table->cells[i];
        size_t padding = table->widths[column] - cli_columns(cell);
        bool right = table->columns[column].right;
        spaces += right ? padding : 0;
        if (*cell) {
            printf("%*s%s", (int)spaces, "", cell);
            spaces = 0;
        }
        spaces += GAP + (right ? 0 : padding);
        if (column == table->column_count - 1) {
            putchar('\n');
            spaces = 0;
        }
        free(cell);
    }
    table->cell_count = 0;
}

static void add_cell(cli_table *table, amqp_bytes_t bytes) {
    size_t column = table->cell_count % table->column_count;
    char *cell = cli_safe_text(bytes, table->columns[column].max_width);
    size_t width = cli_columns(cell);
    if (width > table->widths[column])
        table->widths[column] = width;
    table->cells[table->cell_count++] = cell;
    if (table->cell_count == table->column_count * BATCH_ROWS)
        print_batch(table);
}

cli_table *cli_table_new(const cli_column *columns, size_t count) {
    cli_table *table = cli_must(malloc(sizeof *table));
    *table = (cli_table){.columns = columns,
                         .column_count = count,
                         .widths = cli_must(calloc(count, sizeof(size_t))),
                         .cells = cli_must(calloc(count * BATCH_ROWS, sizeof(char *)))};
    for (size_t i = 0; i < count; i++)
        add_cell(table, amqp_cstring_bytes(columns[i].title));
    return table;
}

void cli_table_bytes(cli_table *table, amqp_bytes_t bytes) {
    table->has_rows = true;
    add_cell(table, bytes);
}

void cli_table_format(cli_table *table, const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    cli_table_bytes(table, amqp_cstring_bytes(cli_must(length < 0 ? NULL : text)));
    free(text);
}

void cli_table_finish(cli_table *table) {
    if (!table)
        return;
    if (table->has_rows)
        print_batch(table);
    for (size_t i = 0; i < table->cell_count; i++)
        free(table->cells[i]);
    free(table->cells);
    free(table->widths);
    free(table);
}
