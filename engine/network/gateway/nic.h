/* The socket to QEMU's NIC, which carries each frame after its length. Network thread only. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct NicSocket NicSocket;

/* Neither may free the socket. */
typedef struct {
    void (*received)(const uint8_t *frame, size_t size, void *data);
    void (*drained)(void *data); /* it is no longer congested */
} NicHandlers;

/* Takes over `fd`. Once QEMU has gone, frames are silently dropped. */
NicSocket *nic_new(GMainContext *context, int fd, const NicHandlers *handlers, void *data);
void nic_free(NicSocket *nic);

/* Like any Ethernet, it drops a frame when far too many are waiting. */
void nic_send(NicSocket *nic, const uint8_t *frame, size_t size);

/* While it is, nothing is read from the guest, and nothing should be read for it. */
bool nic_is_congested(const NicSocket *nic);
