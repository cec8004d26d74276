/* A VM's serial console. It keeps the newest output, by offset, across the VM's QEMU processes.
 * Readers pull at their own pace, and the guest never waits for one. Any thread may call, and
 * nothing blocks. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Console Console;

Console *console_new(GMainContext *loop);
Console *console_ref(Console *console);
void console_unref(Console *console);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Console, console_unref)

/* Takes `fd`, a socket to QEMU's serial port. */
void console_attach(Console *console, int fd);

/* Reads what is left, and closes the socket. */
void console_detach(Console *console);

/* False once no more output can come from the present QEMU process, or there is none. */
bool console_is_attached(Console *console);

/* Copies up to `size` bytes from `*offset` on, or from the oldest that is kept, and moves `*offset`
 * past them. Start from 0. Returns 0 at the end. */
size_t console_read(Console *console, uint64_t *offset, void *data, size_t size);

/* Types at the console. Returns how much is done with, which is less than `size` while the port's
 * buffer is full. Without a machine, the keys go nowhere. */
size_t console_write(Console *console, const void *data, size_t size);

/* The last `count` lines, as printable ASCII. Free with g_free(). */
char *console_last_lines(Console *console, unsigned count);

/* Calls `changed(data)` on the loop thread after new output, and after a detach. To stop, destroy
 * and unreference the source, on the loop thread. */
GSource *console_watch(Console *console, GSourceFunc changed, void *data);

/* Whether there is such a source. */
bool console_is_watched(Console *console);
