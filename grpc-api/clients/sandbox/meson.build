# The host's side of `tine run`: what is sent of a folder, and which changes come back.
sandbox_report = custom_target(
  input: 'report.proto',
  output: compile_proto['output'],
  depend_files: api_protos,
  command: compile_proto['command'] + '--proto_path=@SOURCE_ROOT@/grpc-api/proto',
)

sandbox = declare_dependency(
  sources: sandbox_report[1],
  link_with: static_library(
    'sandbox',
    'apply.c',
    'changes.c',
    'credentials.c',
    'git.c',
    'ignore-rules.c',
    'listing.c',
    'manifest.c',
    'scripts.c',
    'selection.c',
    'workspace.c',
    git_source,
    sandbox_report,
    dependencies: client_common,
  ),
  dependencies: client_common,
)
