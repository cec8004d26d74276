/* Every verb. Each is described beside its code, and listed in commands.c. */
#pragma once

#include "grpc-api/clients/cli/arguments/options.h"

extern const Command command_create, command_snapshot, command_fork, command_rollback, command_undo;
extern const Command command_suspend, command_resume, command_stop, command_rm;
extern const Command command_ls, command_inspect, command_tree;
extern const Command command_audit, command_events;
extern const Command command_exec, command_shell, command_proc_logs, command_console;
extern const Command command_proc_ls, command_proc_wait, command_proc_kill;
extern const Command command_cp, command_watch, command_forward;
extern const Command command_screenshot, command_view;
extern const Command command_image_build, command_image_import, command_image_update;
extern const Command command_policy, command_set;
extern const Command command_gc, command_compact, command_df, command_fsck;
extern const Command command_secret_set, command_secret_ls, command_secret_rm;
extern const Command command_doctor, command_engine_start, command_engine_status,
    command_engine_stop;
extern const Command command_export, command_import, command_verify;
extern const Command command_pool_set, command_pool_ls, command_pool_rm;
extern const Command command_token_create, command_token_ls, command_token_rm;
extern const Command command_record, command_replay;
extern const Command command_diff, command_explore, command_bisect;
extern const Command command_run, command_mcp;
