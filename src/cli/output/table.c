#include "cli/output/table.h"

#include "cli/output/buffer.h"

enum { BATCH_ROWS = 1000, GAP = 2 };

struct cli_table {
    FILE *stream;
    const cli_column *columns;
    size_t column_count;
    size_t cell_count; /* with the titles, and those that have been printed */
    cli_buffer batch;  /* cells, each with its NUL */
    size_t widths[];   /* they only grow, so batches line up unless a wider cell comes late */
};

/* Returns the first cell of the next row. */
static const char *print_row(const cli_table *table, const char *cell) {
    size_t start = 0;   /* of the column */
    size_t printed = 0; /* spaces come only before more text */
    for (size_t i = 0; i < table->column_count; i++, cell += strlen(cell) + 1) {
        if (!*table->columns[i].title)
            continue;
        size_t width = cli_columns(cell);
        size_t at = table->columns[i].right ? start + table->widths[i] - width : start;
        if (*cell) {
            fprintf(table->stream, "%*s%s", (int)(at - printed), "", cell);
            printed = at + width;
        }
        start += table->widths[i] + GAP;
    }
    fputc('\n', table->stream);
    return cell;
}

static void print_batch(cli_table *table) {
    const char *cell = table->batch.bytes;
    while (table->stream && cell < table->batch.bytes + table->batch.length)
        cell = print_row(table, cell);
    table->batch.length = 0;
}

static void add_cell(cli_table *table, const char *text) {
    size_t column = table->cell_count++ % table->column_count;
    char *cell = cli_safe_text(amqp_cstring_bytes(text), table->columns[column].max_width);
    size_t width = cli_columns(cell);
    if (width > table->widths[column])
        table->widths[column] = width;
    cli_buffer_add(&table->batch, cell, strlen(cell) + 1);
    free(cell);
    if (table->cell_count % (table->column_count * BATCH_ROWS) == 0)
        print_batch(table);
}

cli_table *cli_table_new(const cli_column *columns, size_t count) {
    cli_table *table = cli_must(calloc(1, sizeof *table + count * sizeof(size_t)));
    *table = (cli_table){.stream = stdout, .columns = columns, .column_count = count};
    for (size_t i = 0; i < count; i++)
        add_cell(table, columns[i].title);
    return table;
}

void cli_table_print_on(cli_table *table, FILE *stream) { table->stream = stream; }

void cli_table_text(cli_table *table, const char *text) { add_cell(table, *text ? text : "-"); }

void cli_table_format(cli_table *table, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = cli_vformat(format, arguments);
    va_end(arguments);
    add_cell(table, text);
    free(text);
}

void cli_table_finish(cli_table *table) {
    if (!table)
        return;
    if (table->cell_count > table->column_count)
        print_batch(table);
    free(table->batch.bytes);
    free(table);
}
