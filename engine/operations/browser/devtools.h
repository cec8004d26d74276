/* One connection to the debugging port of a guest's Chromium. Loop thread only. Nothing here has a
 * time limit, and nothing that the guest sends is trusted. */
#pragma once

#include "engine/link/link.h"
#include "engine/operations/browser/json.h"

typedef struct Devtools Devtools;

/* These are called from the loop, and each may free the connection. */
typedef struct {
    /* `message` lasts until the return. */
    void (*message)(json_t *message, void *data);
    /* The last call, and always a failure. TINE_ERROR_UNAVAILABLE if the page or VM went away. */
    void (*failed)(const GError *error, void *data);
    /* devtools_is_writable() may have become true. May be NULL. */
    void (*writable)(void *data);
} DevtoolsHandlers;

/* Asks for the list of targets, which is the one message. `handlers` must outlive the result. */
Devtools *devtools_list(Link *link, const DevtoolsHandlers *handlers, void *data, GError **error);

/* Begins a session with the page that has this id. Its messages are replies and events. */
Devtools *devtools_attach(Link *link, const char *id, const DevtoolsHandlers *handlers, void *data,
                          GError **error);

/* No handler is called after this. */
void devtools_free(Devtools *devtools);

/* Queues a command for a page, and returns the `id` that its reply will have. Takes over
 * `parameters`, an object or NULL. */
int32_t devtools_send(Devtools *devtools, const char *method, json_t *parameters);

/* A sender that stops while this is false uses bounded memory. */
bool devtools_is_writable(Devtools *devtools);

/* While paused, it reads no more, and the browser soon stops sending. */
void devtools_set_paused(Devtools *devtools, bool paused);

/* Fails with the browser's reason if `reply` says that its command failed. */
bool devtools_check_reply(json_t *reply, GError **error);
