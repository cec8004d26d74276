/* The guest's end of a link, with one port open, which sends back what it gets. */
#pragma once

enum {
    ECHO_PORT = 7
};

/* A thread function. It takes over the socket GPOINTER_TO_INT(fd), and returns when that closes. */
void *echo_guest_run(void *fd);
