/* Changes, for people and as JSON. */
#pragma once

#include "grpc-api/clients/sandbox/changes.h"

/* On stderr, since stdout is the command's. */
void listing_print(const GPtrArray *changes, bool applied);

/* Prints `report` on stdout, with `changes` in it. */
void listing_print_json(Sandbox__Report report, const GPtrArray *changes);
