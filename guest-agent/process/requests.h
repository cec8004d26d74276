/* The requests about processes. */
#pragma once

#include "guest-agent/core/stream.h"

void exec_step(Stream *stream);
void attach_step(Stream *stream);
void wait_step(Stream *stream);
void list_processes_step(Stream *stream);
void kill_step(Stream *stream);
