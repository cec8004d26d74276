/* Text in aligned columns. Every cell is escaped. */
#pragma once

#include <glib.h>

typedef struct Table Table;

Table *table_new(void);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

/* Adds a row with a copy of each cell. */
void table_add(Table *table, const char *first, ...) G_GNUC_NULL_TERMINATED;

/* Free with g_free(). */
char *table_format(const Table *table);

void table_print(const Table *table);
