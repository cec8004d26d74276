/* The initramfs of one boot: the image's modules, this release's agent, and what the image says
 * about its programs. Calls block. */
#pragma once

#include "snapshot/content.h"

GBytes *boot_archive_load(Store *store, const Record__Boot *boot, GError **error);

/* The agent's part of it. */
GBytes *boot_archive_of_agent(GError **error);
