/* Runs tine-assemble, the helper that makes the disks of images. It runs confined and never as
 * root, so other work on untrusted disks and files is done there too.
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
 *     tine-assemble --scan=COUNT [--uid=N --gid=N] [--kvm] ARGUMENT... < PROGRAM
 *
 * reads BASE_DISK and KERNEL. For each number below COUNT, it runs PROGRAM, which is tine-scan, on
 * SCANNED_DISK in libguestfs's appliance, writes FINDINGS, and leaves the disk with its journal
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

#include <sys/types.h>

#include "cow-store/base/task.h"

#define ASSEMBLE_PROGRAM "tine-assemble"

#define ASSEMBLE_ROOTFS "rootfs.tar"
#define ASSEMBLE_BASE_DISK "base.raw"
#define ASSEMBLE_DISK "disk.raw"
#define ASSEMBLE_KERNEL "vmlinuz"
#define ASSEMBLE_MODULES "modules.cpio"
#define ASSEMBLE_BOOT "boot.pb" /* a record.Boot with a command line, and perhaps a config */
#define ASSEMBLE_SCANNED_DISK "scanned-%zu.raw"
#define ASSEMBLE_FINDINGS "findings-%zu"

#define ASSEMBLE_IGNORE_QUERY "(a(ayay)aay)"

/* How much of a source, once it is decompressed, tells its kind. Btrfs's signature is the last. */
#define ASSEMBLE_HEAD_BYTES ((size_t)68 * 1024)
#define ASSEMBLE_NEEDS_MORE TINE_ERROR_UNAVAILABLE

/* These start lines of its output. The first is followed by "DONE TOTAL STEP", and the second by a
 * TineError's number, a space and the message. */
#define ASSEMBLE_PROGRESS "progress "
#define ASSEMBLE_FAILURE "failure "

typedef struct {
    /* An existing folder of the caller's, with about 2 GiB free. It may be private. */
    const char *directory;
    /* KVM is known to work. Otherwise libguestfs emulates. */
    bool kvm;
    /* Whom tine-assemble runs as when the caller is root, and then not 0. */
    uid_t uid;
    gid_t gid;
    /* For a recipe: the setting of that name. It may be NULL or empty. */
    const char *debian_mirror;
} ImageBuildOptions;

/* Runs tine-assemble in the options' folder. `arguments` end with NULL, and come after those that
 * the options make. An `input_fd` of 0 is none. Blocks. */
bool assemble_run(const ImageBuildOptions *options, const char *const *arguments, int input_fd,
                  Task *task, GError **error);

/* Fails, naming what is missing, unless tine-assemble can start libguestfs on this host. */
bool appliance_check_host(GError **error);
