/* Text in aligned columns. Every cell is escaped. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct Table Table;

Table *table_new(void);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

/* Adds a row with a copy of each cell. */
void table_add(Table *table, const char *first, ...) G_GNUC_NULL_TERMINATED;

/* Adds a row of a name and a size, such as "1.5 GiB". */
void table_add_size(Table *table, const char *name, uint64_t bytes);

/* These two add colour, if stdout is a terminal. The first makes the first row bold, and colours
 * the columns headed STATE or STATUS by their words. The second does that for one column. */
void table_mark_headings(Table *table);
void table_mark_states(Table *table, size_t column);

/* Free with g_free(). */
char *table_format(const Table *table);

void table_print(const Table *table);
