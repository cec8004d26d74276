/* Text in aligned columns. Every cell is escaped. */
#pragma once

#include <glib.h>

typedef struct Table Table;

Table *table_new(void);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

/* Adds a row with a copy of each cell. */
void table_add(Table *table, const char *first, ...) G_GNUC_NULL_TERMINATED;

/* These two give it colour, where stdout takes that. The first row holds headings, and those under
 * STATE or STATUS are states; or one column holds states. */
void table_mark_headings(Table *table);
void table_mark_states(Table *table, size_t column);

/* Free with g_free(). */
char *table_format(const Table *table);

void table_print(const Table *table);
