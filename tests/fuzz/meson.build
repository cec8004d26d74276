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
  'cow-store/disk': ['connection', 'read-ahead', 'volume'],
  'cow-store/nbd': ['session'],
  'engine/audit': ['event', 'items'],
  'engine/operations/browser': ['json', 'response', 'tabs', 'websocket'],
  'engine/operations/compare': ['listing'],
  'engine/host': ['settings'],
  'engine/host/io': ['byte-queue'],
  'engine/link': ['reply'],
  'engine/network/formats': ['dns', 'names', 'packet', 'state'],
  'engine/network/rules': ['address', 'rule'],
  'engine/operations/replay': ['clocks', 'log'],
  'engine/network/secrets/http': ['body', 'head', 'mask', 'request', 'response', 'websocket'],
  'grpc-api/clients/mcp/protocol': ['parameter', 'request'],
  'grpc-api/clients/web': ['request'],
  'grpc-api/transport': ['framing', 'message', 'status'],
  'images/formats': ['sparse'],
  'images/dockerfile': ['dockerfile', 'words'],
  'images/import': ['container', 'kind', 'members'],
  'images/rootfs': ['decoder', 'rootfs', 'unpack'],
  'snapshot/bundle': ['bundle', 'manifest', 'stream'],
  'snapshot': ['content', 'entry', 'label', 'name', 'profile'],
}
  foreach name : names
    fuzz_sources += files('../..' / folder / name + '.c')
  endforeach
endforeach

executable(
  'tine-fuzz',
  fuzz_sources,
  audit_items,
  records,
  dependencies: [
    api,
    cow_store,
    dockerfile_text,
    json,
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
