/* Keeps work that nobody waits for out of the way of work that somebody does. Any thread may call.
 */
#pragma once

#include <glib.h>

typedef struct Lull Lull;

Lull *lull_new(void);
void lull_free(Lull *lull);

/* There is no lull between these two. They nest, and do not block. */
typedef Lull Rush;
Rush *rush_begin(Lull *lull);
void rush_end(Rush *rush);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rush, rush_end)

/* Blocks until there has been no rush for a moment, or, on a busy engine, for a second or two. */
void lull_await(Lull *lull);
