/* A person's input, as a command of Chromium's DevTools protocol. No I/O. */
#pragma once

#include <jansson.h>

#include "cow-store/base/error.h"
#include "grpc-api/proto/tine/v1/browser.pb-c.h"

typedef struct {
    const char *method; /* NULL for a request that has no input */
    json_t *parameters; /* the caller's to release; NULL without a method */
} PageCommand;

/* The request's strings must be UTF-8, as message_unpack() ensures. */
bool page_command_from_input(const Tine__V1__ViewRequest *request, PageCommand *command,
                             GError **error);
