/* A port of 127.0.0.1 that leads to the GDB stub of a replay, for one debugger at a time. Like a
 * forward, it serves only the engine's owner. Nothing here blocks. */
#pragma once

#include <poll.h>

#include "engine/qemu/machine.h"

enum {
    DEBUGGER_WATCHES = 2
};

typedef struct Debugger Debugger;

/* Port 0 is any that is free. */
Debugger *debugger_listen(uint32_t port, GError **error);

/* A debugger that is attached is told that the program has exited. */
void debugger_free(Debugger *debugger);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Debugger, debugger_free)

const char *debugger_address(const Debugger *debugger);

/* Fills in what to poll for, before debugger_serve(). */
void debugger_watch(const Debugger *debugger, struct pollfd watches[DEBUGGER_WATCHES]);
void debugger_serve(Debugger *debugger, Machine *machine);
