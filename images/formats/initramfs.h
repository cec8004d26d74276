/* What a kernel needs to reach an image's root file system.
 *
 * The initramfs is a run of uncompressed newc archives. The first belongs to the image and holds
 * /modules/NN-name.ko and /kvm-modules/NN-name.ko, to be loaded in name order. The second holds the
 * agent, so that every cold boot of any image gets the current one. A third may hold the image's
 * config. Calls block. */
#pragma once

#include "cow-store/base/error.h"

/* For the kernel of a built-in image. A panic stops at pvpanic, and does not reboot. */
#define IMAGE_KERNEL_COMMAND_LINE \
    "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 panic=0 no_timer_check tsc=reliable " \
    "cryptomgr.notests"

/* An archive of the modules that a guest needs to mount its disk and reach the engine, from a
 * kernel's folder under /lib/modules. Each module comes after those it depends on, and one that is
 * built in is left out. */
GBytes *initramfs_wrap_modules(const char *directory, GError **error);

/* Fails unless such an archive also has the modules that give a guest /dev/kvm. */
bool initramfs_check_kvm(GBytes *modules, GError **error);

/* An archive of the program at `agent_path` as /init, and /dev/console. The same program always
 * gives the same bytes. */
GBytes *initramfs_wrap_agent(const char *agent_path, GError **error);

/* An archive of an encoded agent.Config as /config. */
GBytes *initramfs_wrap_config(const void *config, size_t size, GError **error);
