/* The agent's home is a small file system in memory, and the working directory of all its
 * processes, which name its files by relative paths. It lies under /dev because every init leaves
 * that alone, at start and at shutdown. */
#pragma once

#define HOME_PATH "/dev/.tine"

/* The program, as it is next to be started. */
#define HOME_PROGRAM "./tine-agent"

/* The version of everything that one agent leaves to the next: the files here, the layouts of the
 * process records and the logs, the inherited descriptors and the cgroups. */
#define HOME_FORMAT "1"

/* Exists if the guest's init is systemd. */
#define HOME_SYSTEMD_MARK "systemd"
