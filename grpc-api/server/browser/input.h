/* Superseded by services/browser-input.h. Only test-viewer.c still uses this. */
#pragma once

#include "cow-store/base/error.h"
#include "grpc-api/proto/tine/v1/browser.pb-c.h"

typedef struct {
    const char *method;   /* NULL for a request that has no input */
    GVariant *parameters; /* floating */
} PageCommand;

bool page_command_from_input(const Tine__V1__ViewRequest *request, PageCommand *command,
                             GError **error);
