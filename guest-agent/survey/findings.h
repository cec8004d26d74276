/* The survey's output, on stdout. */
#pragma once

#include <stdbool.h>

#include "guest-agent/survey/survey.pb-c.h"

/* Exits if it cannot be written. */
void finding_write(const Survey__Finding *finding);
