cli_sources = files(
  'commands.c',
  'copy/extractor.c',
  'copy/location.c',
  'copy/sender.c',
  'copy/transfer.c',
  'copy/tree-path.c',
  'copy/walker.c',
  'invocation.c',
  'last-act.c',
  'launcher.c',
  'output/colour.c',
  'output/event.c',
  'output/json.c',
  'output/lineage.c',
  'output/progress.c',
  'output/table.c',
  'output/text.c',
  'rpc.c',
  'spelling.c',
  'streams/output-file.c',
  'streams/relay.c',
  'streams/terminal.c',
  'streams/upload.c',
  'unit.c',
  'verbs/attachment.c',
  'verbs/audit.c',
  'verbs/batch.c',
  'verbs/branching.c',
  'verbs/console.c',
  'verbs/cp.c',
  'verbs/creation.c',
  'verbs/disk-only.c',
  'verbs/engine.c',
  'verbs/exec.c',
  'verbs/forward.c',
  'verbs/listing.c',
  'verbs/policy.c',
  'verbs/proc.c',
  'verbs/replay.c',
  'verbs/result.c',
  'verbs/schedule.c',
  'verbs/secret.c',
  'verbs/storage.c',
  'verbs/token.c',
  'verbs/watch.c',
)
subdir('branches')
subdir('browser')
subdir('bundle')
subdir('dockerfile')
subdir('help')
subdir('import')
subdir('mcp')
subdir('remote')
subdir('sandbox')

# All of the command line but main().
cli = declare_dependency(
  link_with: static_library('cli', cli_sources, dependencies: [api, dockerfile_text, home, inode, transport]),
  dependencies: [api, dockerfile_text, home, inode, transport],
)
cli_main = files('main.c')
