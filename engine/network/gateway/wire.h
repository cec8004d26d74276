/* The socket to QEMU's NIC, which carries each frame after its length. Hub thread only. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Wire Wire;

/* Neither may free the wire. */
typedef struct {
    void (*received)(const uint8_t *frame, size_t size, void *data);
    void (*drained)(void *data); /* it is no longer congested */
} WireHandlers;

/* Takes over `fd`. Once QEMU has gone, the wire lies still and drops what it is given. */
Wire *wire_new(GMainContext *context, int fd, const WireHandlers *handlers, void *data);
void wire_free(Wire *wire);

/* Like any Ethernet, it drops a frame when far too many are waiting. */
void wire_send(Wire *wire, const uint8_t *frame, size_t size);

/* While it is, nothing is read from the guest, and nothing should be read for it. */
bool wire_is_congested(const Wire *wire);
