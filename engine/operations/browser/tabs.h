/* A browser's pages, and the choice among them. Here a page is a Tab, since a Page is the store's.
 * No I/O. */
#pragma once

#include "engine/operations/browser/json.h"

typedef struct {
    char *id;
    char *url;
    char *title;
} Tab;

/* The pages among Chromium's list of targets, in its order, which is newest first. Returns an array
 * that owns them. */
GPtrArray *tabs_read(json_t *targets, GError **error);

/* NULL if there is none. `id` may be NULL. */
const Tab *tabs_find(GPtrArray *tabs, const char *id);

/* The tab whose id is `selector`, or else the newest with that in its address or title. An empty
 * selector is for the newest that is not blank, or failing that the newest. */
const Tab *tabs_choose(GPtrArray *tabs, const char *selector, GError **error);
