#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Says on stderr what the VM was denied while a process ran that has just failed, if anything. */
void denials_report(const char *vm, uint64_t process_id, bool vm_lasts);
