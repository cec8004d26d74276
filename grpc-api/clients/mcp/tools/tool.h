/* A tool's description, and one call of it. Each tool is defined beside its code, and listed in
 * server.c. */
#pragma once

#include "grpc-api/clients/mcp/protocol/parameter.h"
#include "grpc-api/clients/mcp/tools/pager.h"
#include "grpc-api/clients/mcp/tools/permissions.h"

enum {
    TARGETS_MAX = 2,
    DEFAULT_TIMEOUT_S = 300,
};

typedef struct {
    Permissions *permissions;
    Pager *pager;
    json_t *arguments; /* checked */
    /* What the parameters for VMs and snapshots name, in the order of their table. */
    const Resource *targets[TARGETS_MAX];
    ResourceList resources;
    json_t *content; /* of the result */
} ToolCall;

/* What a client is told, so that it knows when to ask its user. */
typedef enum {
    EFFECT_READS,
    EFFECT_ADDS,
    EFFECT_CHANGES,
    EFFECT_RUNS, /* any command, which may reach the network */
} Effect;

typedef struct {
    const char *name;
    const char *description;
    Effect effect;
    const Parameter *parameters;
    /* Blocks. If it fails, the error is added to what it has printed so far. */
    bool (*run)(ToolCall *call, GError **error);
} Tool;

extern const Tool tool_list, tool_create, tool_snapshot, tool_fork, tool_rollback, tool_remove;
extern const Tool tool_exec, tool_screenshot, tool_read_output;
extern const Tool tool_read_file, tool_write_file;
extern const Tool tool_diff, tool_explore;

/* Its entry in tools/list. Free with json_decref(). */
json_t *tool_describe(const Tool *tool);

/* Blocks. Returns the result of tools/call, also for a failure. Free with json_decref(). */
json_t *tool_run(const Tool *tool, json_t *arguments, Permissions *permissions, Pager *pager);

/* These add to the result. The first cuts text that is longer than PAGE_BYTES, and the second text
 * that is longer than `shown_bytes`. */
void tool_print(ToolCall *call, const char *format, ...) G_GNUC_PRINTF(2, 3);
void tool_print_bytes(ToolCall *call, const void *bytes, size_t size, size_t shown_bytes);
void tool_print_uncut(ToolCall *call, GStrv texts);
void tool_add_png(ToolCall *call, ProtobufCBinaryData png);

/* For the tools that run commands. */
#define COMMAND_PARAMETERS \
    OPTIONAL("directory", TEXT, "The folder to start in. Default: the user's home."), \
        OPTIONAL("user", TEXT, "The user to run as. Default: root."), \
        OPTIONAL("timeout_s", NUMBER, "Seconds after which it is killed. Default: 300.", \
                 .least = 1, .most = 86400)

uint64_t tool_timeout_ms(const ToolCall *call);
