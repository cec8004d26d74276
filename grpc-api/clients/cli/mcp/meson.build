cli_sources += files('verb.c')

# tine-mcp. The unit tests take the pager.
mcp_pager = files('pager.c')
mcp_sources = [
  mcp_pager,
  files(
    'calls.c',
    'guard.c',
    'main.c',
    'parameter.c',
    'request.c',
    'server.c',
    'tool.c',
    'tools/branches.c',
    'tools/files.c',
    'tools/guest.c',
    'tools/lifecycle.c',
    'tools/table.c',
    'wire.c',
  ),
]
