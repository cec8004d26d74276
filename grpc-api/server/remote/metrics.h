/* An engine's figures in Prometheus's text format. For the loop thread. */
#pragma once

#include "engine/engine.h"
#include "grpc-api/transport/status.h"

typedef struct Metrics Metrics;

Metrics *metrics_new(void);
void metrics_free(Metrics *metrics);

/* `path` is that of a method that the server has. */
void metrics_note_call(Metrics *metrics, const char *path, Status status, uint64_t duration_us);

/* Free with g_free(). */
char *metrics_render(Metrics *metrics, Engine *engine);
