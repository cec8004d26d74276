#pragma once

/* Waits for the device that leads to the host, and opens it without blocking. That is the
 * virtio-serial port `tine.agent`, or the serial port that the kernel's `tine.port=` names. */
int device_open(void);
