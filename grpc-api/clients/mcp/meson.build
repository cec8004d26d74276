# tine-mcp. The unit tests take the pager.
mcp_pager = files('tools/pager.c')
mcp_sources = mcp_pager + files(
  'protocol/parameter.c',
  'protocol/request.c',
  'server.c',
  'tools/branches.c',
  'tools/files.c',
  'tools/guest.c',
  'tools/lifecycle.c',
  'tools/permissions.c',
  'tools/tool.c',
)
