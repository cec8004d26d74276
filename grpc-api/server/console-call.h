/* Joins a call to a VM's serial console. */
#pragma once

#include "grpc-api/server/service.h"

/* A BeginFunc for Vms.Console. */
void console_call_begin(Daemon *daemon, Call *call, const Method *method, const void *request);
