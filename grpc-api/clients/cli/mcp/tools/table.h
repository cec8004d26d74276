/* Every tool. Each is described beside its code. */
#pragma once

#include "grpc-api/clients/cli/mcp/tool.h"

extern const Tool tool_list, tool_create, tool_snapshot, tool_fork, tool_rollback, tool_remove;
extern const Tool tool_exec, tool_screenshot;
extern const Tool tool_read_file, tool_write_file;
extern const Tool tool_diff, tool_explore;

/* NULL if there is none. */
const Tool *tools_find(const char *name);

/* Appends a JSON array. */
void tools_describe(GString *json);
