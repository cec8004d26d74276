/* How to run tine-scan, the static program that lists what is in a guest. The engine uploads it
 * into a throwaway copy of that guest, or into libguestfs's appliance:
 *
 *     tine-scan live|booted FOLLOW [git] [PATH...]
 *     tine-scan ROOT FOLLOW [git] [PATH...]
 *
 * The first form stops every other program for good, writes the guest's files to its disk, and
 * prints Findings. Only `live` reports processes and ports. The second looks at a disk that is
 * mounted on the folder ROOT, and writes its Findings to the file SCAN_OUTPUT.
 *
 * FOLLOW is `follow` or `stay`, for a PATH that is a symlink. A PATH is absolute, and one that does
 * not exist is passed over. With `git`, it also reports the files that tell what git ignores at and
 * below each PATH. */
#pragma once

#define SCAN_PROGRAM "tine-scan"
#define SCAN_OUTPUT "/findings"

#define SCAN_LIVE "live"
#define SCAN_BOOTED "booted"
#define SCAN_FOLLOW "follow"
#define SCAN_STAY "stay"
#define SCAN_GIT "git"

enum {
    /* Of all the Findings together. The engine keeps them in memory. */
    SCAN_MAX_BYTES = 256 << 20,
};
