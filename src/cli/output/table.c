#include "cli/output/table.h"

#include "cli/output/output.h"

#include <stdlib.h>

enum { BATCH_ROWS = 1000, GAP = 2 };

struct cli_table {
    FILE *stream;
    const cli_column *columns;
    size_t column_count;
    size_t *widths; /* they only grow, so batches line up unless a wider cell comes late */
    char **cells;
    size_t cell_count;
    bool has_rows;
};

static void drop_batch(cli_table *table) {
    while (table->cell_count > 0)
        free(table->cells[--table->cell_count]);
}

static void print_row(const cli_table *table, char *const *cells) {
    size_t start = 0;   /* of the column */
    size_t printed = 0; /* spaces come only before more text */
    for (size_t i = 0; i < table->column_count; i++) {
        if (!*table->columns[i].title)
            continue;
        size_t width = cli_columns(cells[i]);
        size_t at = table->columns[i].right ? start + table->widths[i] - width : start;
        if (*cells[i]) {
            fprintf(table->stream, "%*s%s", (int)(at - printed), "", cells[i]);
            printed = at + width;
        }
        start += table->widths[i] + GAP;
    }
    fputc('\n', table->stream);
}

static void print_batch(cli_table *table) {
    for (size_t i = 0; table->stream && i < table->cell_count; i += table->column_count)
        print_row(table, table->cells + i);
    drop_batch(table);
}

static void add_cell(cli_table *table, const char *text) {
    size_t column = table->cell_count % table->column_count;
    char *cell = cli_safe_text(amqp_cstring_bytes(text), table->columns[column].max_width);
    size_t width = cli_columns(cell);
    if (width > table->widths[column])
        table->widths[column] = width;
    table->cells[table->cell_count++] = cell;
    if (table->cell_count == table->column_count * BATCH_ROWS)
        print_batch(table);
}

cli_table *cli_table_new(const cli_column *columns, size_t count) {
    cli_table *table = cli_must(malloc(sizeof *table));
    *table = (cli_table){.stream = stdout,
                         .columns = columns,
                         .column_count = count,
                         .widths = cli_must(calloc(count, sizeof(size_t))),
                         .cells = cli_must(calloc(count * BATCH_ROWS, sizeof(char *)))};
    for (size_t i = 0; i < count; i++)
        add_cell(table, columns[i].title);
    return table;
}

void cli_table_print_on(cli_table *table, FILE *stream) { table->stream = stream; }

void cli_table_text(cli_table *table, const char *text) {
    table->has_rows = true;
    add_cell(table, *text ? text : "-");
}

void cli_table_format(cli_table *table, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = cli_vformat(format, arguments);
    va_end(arguments);
    table->has_rows = true;
    add_cell(table, text);
    free(text);
}

void cli_table_finish(cli_table *table) {
    if (!table)
        return;
    if (table->has_rows)
        print_batch(table);
    drop_batch(table);
    free(table->cells);
    free(table->widths);
    free(table);
}
