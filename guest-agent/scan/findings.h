/* The survey's output, on stdout. */
#pragma once

#include <stdbool.h>

#include "guest-agent/scan/scan.pb-c.h"

/* Exits if it cannot be written. */
void finding_write(const Scan__Finding *finding);
