# What the clients in C share: calls to the engine, copying files, and output.
bin_from_helper_dir = get_option('bindir')
foreach name : helper_dir.split('/')
  bin_from_helper_dir = '..' / bin_from_helper_dir
endforeach

client_common_dependencies = [api, home, inode, transport]
client_common = declare_dependency(
  link_with: static_library(
    'client-common',
    'copy/extractor.c',
    'copy/location.c',
    'copy/transfer.c',
    'copy/tree-path.c',
    'copy/walker.c',
    'output/difference.c',
    'output/json.c',
    'output/progress.c',
    'output/table.c',
    'output/text.c',
    'rpc/launcher.c',
    'rpc/remote.c',
    'rpc/rpc.c',
    'signals.c',
    c_args: '-DBIN_FROM_HELPER_DIR="@0@"'.format(bin_from_helper_dir),
    dependencies: client_common_dependencies,
  ),
  dependencies: client_common_dependencies,
)

connector_sources = files('rpc/connector.c')
