/* Upgrades snapshots whose policies have no revision number. Such a policy may still hold rules and
 * secrets that were since revoked from the snapshot's VM. */
#pragma once

#include "engine/audit/audit.h"
#include "snapshot/catalog.h"

/* Removes from each what its VM lacks now, or lacked at any later time by its audit record. Call it
 * before any VM starts. It holds for this engine even if it cannot be stored. Blocks. */
void past_revocations_apply(Catalog *catalog, Audit *audit);
