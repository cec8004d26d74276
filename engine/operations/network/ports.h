/* A VM's forwards. Its entry lists them, and they listen for as long as the VM exists. */
#pragma once

#include "engine/core/job.h"

/* Opens those of the entry. One whose address is taken is tried again when it is next asked for. */
void job_open_forwards(Job *job);

/* Whether a forward's Unix socket is missing. It needs no turn. */
bool entry_lacks_socket(const Entry *entry);

/* Makes such sockets again. Those that the entry has in another folder, as after the home was
 * renamed or copied, get the same names in this home. */
void job_restore_sockets(Job *job);
