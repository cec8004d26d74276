/* A tool's description, and one use of it. */
#pragma once

#include "grpc-api/clients/cli/mcp/guard.h"
#include "grpc-api/clients/cli/mcp/pager.h"
#include "grpc-api/clients/cli/mcp/parameter.h"

enum {
    TARGETS_MAX = 2,
    DEFAULT_TIMEOUT_S = 300,
};

typedef struct {
    Guard *guard;
    Pager *pager;
    JsonObject *arguments; /* checked */
    /* What the parameters for VMs and snapshots name, in the order of their table. */
    const Holding *targets[TARGETS_MAX];
    Reach reach;
    GString *content;
} Use;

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
    /* Blocks. An error follows whatever it has said so far. */
    bool (*run)(Use *use, GError **error);
} Tool;

/* Appends it as JSON. */
void tool_describe(const Tool *tool, GString *json);

/* Blocks. Returns the members of the result, also for a failure. Free with g_free(). */
char *tool_run(const Tool *tool, const Request *request, Guard *guard, Pager *pager);

/* These add to the result. Text that is longer than `shown_bytes`, or else a page, is cut. */
void use_say(Use *use, const char *format, ...) G_GNUC_PRINTF(2, 3);
void use_say_bytes(Use *use, const void *bytes, size_t size, size_t shown_bytes);
void use_say_uncut(Use *use, GStrv texts);
void use_show_png(Use *use, ProtobufCBinaryData png);

/* For the tools that run commands. */
#define COMMAND_PARAMETERS \
    OPTIONAL("directory", TEXT, "The folder to start in. Default: the user's home."), \
        OPTIONAL("user", TEXT, "The user to run as. Default: root."), \
        OPTIONAL("timeout_s", NUMBER, "Seconds after which it is killed. Default: 300.", \
                 .least = 1, .most = 86400)

uint64_t use_timeout_ms(const Use *use);
