/* A tool's parameters. One table gives the schema that a client is shown, and the check of what it
 * sends. No I/O. */
#pragma once

#include <stdint.h>

#include "grpc-api/clients/mcp/protocol/request.h"

typedef enum {
    PARAMETER_TEXT,
    PARAMETER_TEXTS, /* from 1 to `most` */
    PARAMETER_NUMBER,
    PARAMETER_FLAG,
    /* Names, which are looked up among the agent's resources before the tool runs. */
    PARAMETER_VM,
    PARAMETER_SNAPSHOT,
    PARAMETER_VM_OR_SNAPSHOT,
} ParameterType;

typedef struct {
    const char *name; /* NULL ends a table */
    const char *description;
    ParameterType type;
    bool is_required;
    uint32_t least, most;
} Parameter;

#define PARAMETERS(...) ((const Parameter[]){__VA_ARGS__, {0}})
#define REQUIRED(key, kind, text, ...) \
    { \
        .name = key, .description = text, .type = PARAMETER_##kind, .is_required = true, \
        __VA_ARGS__ \
    }
#define OPTIONAL(key, kind, text, ...) \
    { \
        .name = key, .description = text, .type = PARAMETER_##kind, __VA_ARGS__ \
    }

/* A JSON Schema. Free with json_decref(). */
json_t *parameters_describe(const Parameter *parameters);

/* `arguments` may be NULL. An argument that is null counts as left out. */
bool parameters_check(const Parameter *parameters, json_t *arguments, GError **error);

/* Arguments that passed the check. One that was left out reads as "", 0, false or empty, which is
 * what a request takes for its default. */
char *argument_text(json_t *arguments, const char *name);
uint32_t argument_number(json_t *arguments, const char *name);
bool argument_flag(json_t *arguments, const char *name);

/* The array borrows the strings. Free it with g_free(). */
char **argument_texts(json_t *arguments, const char *name, size_t *count);
