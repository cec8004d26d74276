/* The two ways to run tine-scan on a snapshot. Calls block. `paths` are absolute and plain, and end
 * with NULL. SCAN_GIT may come before them. */
#pragma once

#include "engine/core/core.h"
#include "engine/operations/compare/compare.h"

/* In an inspection VM: a scratch copy with no network and no audit record, whose programs are
 * stopped. A snapshot without memory is booted with no init. Unsynced writes are seen. */
ScanResult *inspection_vm_scan(Engine *engine, Entry *snapshot, const char *const *paths,
                               Task *task, GError **error);

/* Has the agent of such a VM send a file or a folder. */
bool inspection_vm_download(Engine *engine, Entry *snapshot, const Agent__DownloadRequest *download,
                            TreePartFunc take, void *data, Task *task, GError **error);

/* From the disks alone, in libguestfs's appliance, which boots the kernel of `base`, so that no
 * code of the guest's runs. Fills `scans` for one or two snapshots. The caller frees those that are
 * set, even after a failure. */
bool offline_scan(Engine *engine, Entry *const *snapshots, size_t count, const char *const *paths,
                  bool follow, ScanResult **scans, Task *task, GError **error);
