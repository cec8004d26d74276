/* Making the guest's programs trust a certificate authority. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "guest-agent/core/failure.h"

/* Does what update-ca-certificates would, without its seconds of work, and nothing if it is done
 * already. Writes the variables that some programs also need to `presets`. A full or read-only disk
 * is only logged, so that such a VM still starts. */
void trust_add(const char *certificate, uint32_t subject_hash, FILE *presets);

/* Takes off the disk whatever trust_add() put there. */
bool trust_remove(Failure *failure);
