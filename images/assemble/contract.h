/* How to use the program that turns a root file system into an image:
 *
 *     tine-assemble --size=BYTES [--uid=N --gid=N] [--kvm]
 *
 * It reads one file in its current folder, and writes three. The ids count only for root, who must
 * give them. On SIGTERM it stops, and cleans up all but those files. */
#pragma once

#define ASSEMBLE_PROGRAM "tine-assemble"

#define ASSEMBLE_ROOTFS "rootfs.tar"

#define ASSEMBLE_DISK "disk.raw"
#define ASSEMBLE_KERNEL "vmlinuz"
#define ASSEMBLE_MODULES "modules.cpio"

/* Starts a line on stdout that goes on "DONE TOTAL STEP". After a failure, the last line on stderr
 * says why. */
#define ASSEMBLE_PROGRESS "progress "
