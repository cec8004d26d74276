#pragma once

#include "grpc-api/server/service.h"

void screenshot_call_begin(Daemon *daemon, Call *call, const Method *method, const void *request);
void view_call_begin(Daemon *daemon, Call *call, const Method *method, const void *request);
