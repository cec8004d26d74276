/* Accepts connections on a GMainContext. Any thread may make a listener; the loop's frees it. */
#pragma once

#include <glib.h>

typedef struct Listener Listener;

/* Takes over `fd`, which does not block and closes on exec. */
typedef void (*ListenerAcceptFunc)(int fd, void *data);

/* Takes over `fd`, a listening socket. */
Listener *listener_new(int fd, GMainContext *context, ListenerAcceptFunc accepted, void *data);

/* Another descriptor of its socket, which closes on exec; or -1. */
int listener_copy_fd(const Listener *listener);

void listener_free(Listener *listener);
