#include "grpc-api/clients/common/output/table.h"

#include <stdio.h>
#include <string.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/common/output/text.h"

enum {
    COLUMN_LIMIT = 12,
    COLUMN_GAP = 2
};

struct Table {
    GPtrArray *rows; /* of GStrv */
    size_t widths[COLUMN_LIMIT];
    bool has_headings;
    bool has_states[COLUMN_LIMIT];
};

Table *table_new(void)
{
    Table *table = g_new0(Table, 1);
    table->rows = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    return table;
}

void table_free(Table *table)
{
    g_ptr_array_unref(table->rows);
    g_free(table);
}

void table_add(Table *table, const char *first, ...)
{
    GStrv row = g_new0(char *, COLUMN_LIMIT + 1);
    va_list cells;
    va_start(cells, first);
    size_t column = 0;
    for (const char *cell = first; cell; cell = va_arg(cells, const char *), column++) {
        g_assert(column < COLUMN_LIMIT);
        row[column] = text_escape(cell, strlen(cell));
        table->widths[column] = MAX(table->widths[column], text_width(row[column]));
    }
    va_end(cells);
    g_ptr_array_add(table->rows, row);
}

void table_add_size(Table *table, const char *name, uint64_t bytes)
{
    g_autofree char *size = size_format(bytes);
    table_add(table, name, size, NULL);
}

void table_mark_headings(Table *table)
{
    table->has_headings = true;
    GStrv headings = table->rows->pdata[0];
    for (size_t column = 0; headings[column]; column++)
        if (g_str_equal(headings[column], "STATE") || g_str_equal(headings[column], "STATUS"))
            table_mark_states(table, column);
}

void table_mark_states(Table *table, size_t column)
{
    table->has_states[column] = true;
}

static char *cell_paint(const Table *table, size_t row, size_t column)
{
    const char *cell = ((GStrv)table->rows->pdata[row])[column];
    if (row == 0 && table->has_headings)
        return colour_paint(stdout, COLOUR_BOLD, cell);
    return colour_paint(stdout, table->has_states[column] ? colour_of_state(cell) : COLOUR_NONE,
                        cell);
}

char *table_format(const Table *table)
{
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < table->rows->len; i++) {
        GStrv row = table->rows->pdata[i];
        size_t padding = 0;
        for (size_t column = 0; row[column]; column++) {
            if (*row[column]) {
                g_autofree char *cell = cell_paint(table, i, column);
                g_string_append_printf(text, "%*s%s", (int)padding, "", cell);
                padding = 0;
            }
            padding += table->widths[column] - text_width(row[column]) + COLUMN_GAP;
        }
        g_string_append_c(text, '\n');
    }
    return g_string_free(text, false);
}

void table_print(const Table *table)
{
    g_autofree char *text = table_format(table);
    fputs(text, stdout);
}
