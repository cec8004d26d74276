# It links only as ./run builds it, with clang. It takes single files where a library is slow to build.
fuzz_sources = files(
  'agent.c',
  'browser.c',
  'bundle.c',
  'disk.c',
  'fuzz.c',
  'grpc.c',
  'home.c',
  'http.c',
  'images.c',
  'mcp.c',
  'network.c',
  'replay.c',
  'store.c',
)
foreach folder, names : {
  'cow-store/disk': ['connection', 'layers', 'read-ahead', 'volume'],
  'cow-store/nbd': ['handshake', 'pipes', 'requests', 'wire'],
  'engine/audit': ['event', 'logbook'],
  'engine/operations/browser': ['json', 'response', 'tabs', 'websocket'],
  'engine/operations/compare': ['listing'],
  'engine/host': ['settings'],
  'engine/link': ['reply'],
  'engine/network/formats': ['dns', 'names', 'packet', 'state'],
  'engine/network/rules': ['address', 'rule'],
  'engine/operations/replay': ['clocks', 'log'],
  'engine/network/secrets/http': ['body', 'head', 'mask', 'request', 'response', 'websocket'],
  'grpc-api/clients/cli/browser/viewer': ['request'],
  'grpc-api/clients/cli/mcp': ['parameter', 'request'],
  'grpc-api/clients/cli/output': ['json', 'text'],
  'grpc-api/transport': ['framing', 'message', 'status'],
  'images': ['sparse'],
  'images/dockerfile': ['actions', 'plan', 'settings', 'syntax', 'words'],
  'images/import': ['container', 'digest', 'document', 'kind', 'manifest', 'members'],
  'images/rootfs': ['attributes', 'decoder', 'paths', 'rootfs', 'unpack'],
  'snapshot/bundle': ['bundle', 'envelope', 'manifest'],
  'snapshot': ['content', 'entry', 'label', 'name', 'profile'],
}
  foreach name : names
    fuzz_sources += files('../..' / folder / name + '.c')
  endforeach
endforeach

executable(
  'tine-fuzz',
  fuzz_sources,
  logbook,
  records,
  dependencies: [
    api,
    cow_store,
    dockerfile_text,
    json_glib,
    scan_wire,
    wire,
    cc.find_library('wslay'),
    dependency('ldns'),
    dependency('libarchive'),
    dependency('libcrypto'),
    dependency('libsoup-3.0'),
    dependency('libzstd'),
    dependency('zlib'),
  ],
  link_args: '-fsanitize=fuzzer',
  build_by_default: false,
)
