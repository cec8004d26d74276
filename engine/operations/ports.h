/* A VM's forwards. Its entry lists them, and they listen for as long as the VM exists. */
#pragma once

#include "engine/job.h"

/* Opens those of the entry. One whose address is taken is tried again when it is next asked for. */
void job_open_forwards(Job *job);
