/* The methods of tine.v1.Branches. */
#pragma once

#include "grpc-api/proto/tine/v1/branches.pb-c.h"
#include "grpc-api/server/service.h"

/* These send their responses with errand_send(). */
bool diff_serve(Engine *engine, const void *request, Errand *errand, Task *task, GError **error);
bool patch_serve(Engine *engine, const void *request, Errand *errand, Task *task, GError **error);
bool extract_serve(Engine *engine, const void *request, Errand *errand, Task *task, GError **error);

void *explore_answer(Engine *engine, const void *message, Task *task, GError **error);
void *bisect_answer(Engine *engine, const void *message, Task *task, GError **error);
