/* How to use the program that makes the disk of an image:
 *
 *     tine-assemble --size=BYTES [--direct] [--uid=N --gid=N] [--kvm]
 *
 * reads ROOTFS in its current folder, and writes DISK, KERNEL and MODULES. libguestfs makes the
 * disk, or with --direct the writer that imports use.
 *
 *     tine-assemble --import [--size=BYTES] [--uid=N --gid=N] [--kvm]
 *                   [--tag=TAG | --pull=REFERENCE [--insecure]] < SOURCE
 *
 * reads BASE_DISK and KERNEL, and writes DISK and BOOT. SOURCE must be a regular file.
 *
 *     tine-assemble --identify [--partial] [--uid=N --gid=N] [--tag=TAG] < SOURCE
 *
 * fails as --import would for a SOURCE that begins wrongly, and uses no other file. With --partial,
 * SOURCE is only the start, and it fails with NEEDS_MORE if that is too little to tell.
 *
 *     tine-assemble --survey=COUNT [--uid=N --gid=N] [--kvm] ARGUMENT... < PROGRAM
 *
 * reads BASE_DISK and KERNEL. For each number below COUNT, it runs PROGRAM, which is tine-scan,
 * on SURVEYED_DISK in libguestfs's appliance, writes FINDINGS, and leaves the disk with its journal
 * replayed.
 *
 *     tine-assemble --ignored [--uid=N --gid=N] <> QUERY
 *
 * reads a GVariant of the type IGNORE_QUERY: the names and contents of a working tree's .gitignore
 * files and of some in its .git, and then paths of files. All are plain, and relative to its top.
 * It writes a byte for each path over the start of QUERY: 1 if git ignores that file, or else 0.
 *
 * The ids count only for root, who must give them. On SIGTERM it stops, and cleans up all but those
 * files. */
#pragma once

#define ASSEMBLE_PROGRAM "tine-assemble"

#define ASSEMBLE_ROOTFS "rootfs.tar"
#define ASSEMBLE_BASE_DISK "base.raw"
#define ASSEMBLE_DISK "disk.raw"
#define ASSEMBLE_KERNEL "vmlinuz"
#define ASSEMBLE_MODULES "modules.cpio"
#define ASSEMBLE_BOOT "boot.pb" /* a record.Boot with a command line, and perhaps a config */
#define ASSEMBLE_SURVEYED_DISK "surveyed-%zu.raw"
#define ASSEMBLE_FINDINGS "findings-%zu"

#define ASSEMBLE_IGNORE_QUERY "(a(ayay)aay)"

/* How much of a source, once it is decompressed, tells its kind. Btrfs's signature is the last. */
#define ASSEMBLE_HEAD_BYTES ((size_t)68 * 1024)
#define ASSEMBLE_NEEDS_MORE TINE_ERROR_UNAVAILABLE

/* These start lines of its output. The first goes on "DONE TOTAL STEP", and the second with a
 * TineError's number, a space and the message. */
#define ASSEMBLE_PROGRESS "progress "
#define ASSEMBLE_FAILURE "failure "
