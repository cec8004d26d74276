/* Giving a VM back what was deleted under it, in the home or in the runtime folder. */
#pragma once

#include "engine/core/job.h"

/* Whether its export or the socket of a forward is missing. It needs no turn. */
bool entry_lacks_files(const Platform *platform, const Entry *entry);

/* Makes those again, and has them follow a home that was renamed. Blocks, and logs failures. */
void job_restore_files(Job *job);

/* The same. And if the VM's QEMU has lost what only a new process can have, this suspends and
 * resumes the VM. One that cannot be suspended runs on, and the patrol has it tried again. */
void job_repair(Job *job);
