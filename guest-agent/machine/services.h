/* What systemd would start, judged by the files on a disk. */
#pragma once

#include <stdbool.h>

/* Whether the system at the folder `root` enables any service, timer or boot script besides
 * systemd's own, D-Bus and the console's login. Those make no keys, and so VMs may share their
 * start. */
bool services_are_enabled(int root);
