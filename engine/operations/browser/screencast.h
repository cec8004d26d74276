/* A browser's page as it changes. It moves to a page that opens, and away from one that closes.
 * Loop thread only. */
#pragma once

#include "engine/link/link.h"
#include "engine/operations/browser/tabs.h"

typedef struct Screencast Screencast;

/* These are called from the loop, and none but the last two may free the screencast. Their
 * arguments last until the return. */
typedef struct {
    /* First of all, and after each change. `shown` is NULL while there are no tabs. */
    void (*tabs)(GPtrArray *tabs, const Tab *shown, void *data);
    /* The size is in CSS pixels. */
    void (*frame)(GBytes *jpeg, uint32_t width, uint32_t height, void *data);
    void (*dialog)(const char *type, const char *message, const char *default_text, void *data);
    /* screencast_is_writable() may have become true. */
    void (*writable)(void *data);
    /* After screencast_flush(). */
    void (*flushed)(void *data);
    /* The last call. */
    void (*failed)(const GError *error, void *data);
} ScreencastHandlers;

/* `selector` is as for tabs_choose(). `handlers` must outlive the result. */
Screencast *screencast_begin(Link *link, GMainContext *context, const char *selector,
                             const ScreencastHandlers *handlers, void *data, GError **error);
void screencast_free(Screencast *screencast);

/* Moves to the tab that `selector` chooses, if there is one. */
void screencast_select_tab(Screencast *screencast, const char *selector);

/* As devtools_send(), to the page that is shown. With none, it is dropped. */
void screencast_send(Screencast *screencast, const char *method, json_t *parameters);

/* Has `flushed` called, perhaps at once, when the browser has all that was sent or the page is
 * gone. */
void screencast_flush(Screencast *screencast);

/* A sender that stops while this is false uses bounded memory. */
bool screencast_is_writable(Screencast *screencast);

/* While paused, it reads nothing from the page, and so soon calls no handler. */
void screencast_set_paused(Screencast *screencast, bool paused);
