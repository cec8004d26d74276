/* The part of the store's file that this process has mapped in. */
#pragma once

#include "cow-store/store/database.h"

/* Whatever has read the whole store leaves all of it resident, where it counts as this process's
 * memory and is the last cache that the kernel reclaims. This hands it back to the page cache.
 * Readers are not disturbed. Any thread may call. */
void database_shed_pages(Database *database);
