/* Snapshots whose policies have no revision, and so may still have what their VMs lost. */
#pragma once

#include "engine/audit/audit.h"
#include "snapshot/catalog.h"

/* Takes from each what its VM lacks now, or lacked at any later time by its audit record. Call it
 * before any VM starts. It holds for this engine even if it cannot be stored. Blocks. */
void past_revocations_apply(Catalog *catalog, Audit *audit);
