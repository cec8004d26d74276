# All of the command line but the main() of each program.
cli_dependencies = [client_common, dockerfile_text, sandbox]
cli = declare_dependency(
  link_with: static_library(
    'cli',
    'arguments/invocation.c',
    'arguments/options.c',
    'arguments/spelling.c',
    'bundle/contents.c',
    'commands.c',
    'completion.c',
    'image/origin.c',
    'image/sources.c',
    'output/event.c',
    'output/lineage.c',
    'output/result.c',
    'streams/attachment.c',
    'streams/output-file.c',
    'streams/relay.c',
    'streams/terminal.c',
    'streams/tunnel.c',
    'streams/upload.c',
    'verbs/audit.c',
    'verbs/batch.c',
    'verbs/branching.c',
    'verbs/browser.c',
    'verbs/bundle.c',
    'verbs/console.c',
    'verbs/creation.c',
    'verbs/diff.c',
    'verbs/engine.c',
    'verbs/exec.c',
    'verbs/explore.c',
    'verbs/files.c',
    'verbs/forward.c',
    'verbs/image.c',
    'verbs/listing.c',
    'verbs/mcp.c',
    'verbs/proc.c',
    'verbs/replay.c',
    'verbs/run.c',
    'verbs/secret.c',
    'verbs/settings.c',
    'verbs/storage.c',
    'verbs/token.c',
    dependencies: cli_dependencies,
  ),
  dependencies: cli_dependencies,
)

cli_main = files('main.c')
manual_sources = files('manual.c')
tar_sources = files('image/tar.c')
verifier_sources = files('bundle/verifier.c')
