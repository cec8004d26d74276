/* The BeginFuncs of tine.v1.Images. */
#pragma once

#include "grpc-api/server/service.h"

void build_begin(Daemon *daemon, Call *call, const Method *method, const void *request);
void import_begin(Daemon *daemon, Call *call, const Method *method, const void *request);
