/* What a VM was recently denied, kept in memory to be reported when a command ends. No I/O or lock.
 */
#pragma once

#include "engine/audit/event.h"

typedef struct Denials Denials;

Denials *denials_new(void);
void denials_free(Denials *denials);

/* Takes any event, and keeps those that are to be reported. */
void denials_observe(Denials *denials, const Audit__Event *event);

/* Adds what the process was denied to a packed Events, oldest first. */
void denials_explain(const Denials *denials, uint64_t process_id, GByteArray *events);
