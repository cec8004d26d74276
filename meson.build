project(
  'tine',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu17', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')
helper_dir = get_option('libexecdir') / 'tine'

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DTINE_VERSION="@0@"'.format(meson.project_version()),
  '-fstack-protector-strong',
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wno-missing-braces', # protoc-c writes {0} for a oneof that begins with bytes
  '-Wno-unused-parameter',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wvla',
  language: 'c',
)

# Headers are included by their path from here, generated ones too.
root = include_directories('.')

glib = dependency('glib-2.0', version: '>= 2.74')
jansson = dependency('jansson', version: '>= 2.14')
protobuf_c = dependency('libprotobuf-c')
threads = dependency('threads')
protoc = find_program('protoc')

# For custom_target(input: 'NAME.proto', kwargs: compile_proto), in the folder of the file.
compile_proto = {
  'output': ['@BASENAME@.pb-c.c', '@BASENAME@.pb-c.h'],
  'command': [
    protoc,
    '--proto_path=@SOURCE_ROOT@',
    '--c_out=@BUILD_ROOT@',
    '@INPUT@',
  ],
}

# Each folder uses only those before it.
subdir('guest-agent')
subdir('cow-store')
subdir('snapshot')
subdir('images')
subdir('engine')
subdir('grpc-api')

# The programs are declared here so that they lie side by side in the build folder, where they
# find each other without being installed.

tine = executable('tine', cli_main, dependencies: cli, install: true)

tined = executable('tined', tined_sources, dependencies: [api, engine, home, tls, transport], install: true)

executable(
  'tine-qemu',
  launcher_sources,
  confinement_sources,
  include_directories: root,
  override_options: 'b_sanitize=none', # it becomes QEMU
  install: true,
  install_dir: helper_dir,
)

tine_assemble = executable(
  'tine-assemble',
  assemble_sources,
  dependencies: [images, dependency('libguestfs')],
  install: true,
  install_dir: helper_dir,
)

executable(
  'tine-view',
  viewer_sources,
  dependencies: [client_common, jansson, dependency('libsoup-3.0')],
  install: true,
  install_dir: helper_dir,
)

executable(
  'tine-mcp',
  mcp_sources,
  dependencies: [cli, json, threads],
  install: true,
  install_dir: helper_dir,
)

executable(
  'tine-connect',
  connector_sources,
  dependencies: [protobuf_c, tls],
  install: true,
  install_dir: helper_dir,
)

executable(
  'tine-tar',
  tar_sources,
  dependencies: [cli, dependency('libarchive')],
  install: true,
  install_dir: helper_dir,
)

executable(
  'tine-verify',
  verifier_sources,
  bundle_summary_sources,
  dependencies: [cli, snapshot],
  install: true,
  install_dir: helper_dir,
)

disk_server = executable(
  'tine-disks',
  disk_server_sources,
  dependencies: cow_store,
  install: true,
  install_dir: helper_dir,
)

# The agent runs in guests, so it is static, never sanitized, and stripped to save their memory.
tine_agent = executable(
  'tine-agent',
  agent_sources,
  include_directories: root,
  dependencies: [protobuf_c.partial_dependency(compile_args: true), threads],
  link_args: ['-static-pie', '-s', '-lprotobuf-c'],
  override_options: ['b_sanitize=none', 'b_coverage=false', 'optimization=2'],
  install: true,
  install_dir: helper_dir,
)

# tine-scan is built in the same way. It is sent into a guest each time it is used.
executable(
  'tine-scan',
  scan_sources,
  include_directories: root,
  dependencies: protobuf_c.partial_dependency(compile_args: true),
  link_args: ['-static-pie', '-s', '-lprotobuf-c'],
  override_options: ['b_sanitize=none', 'b_coverage=false', 'optimization=2'],
  install: true,
  install_dir: helper_dir,
)

openssl_provider = shared_module(
  'tine-openssl',
  openssl_provider_sources,
  name_prefix: '',
  link_args: '-s',
  override_options: ['b_sanitize=none', 'b_coverage=false'], # it is loaded in guests
  install: true,
  install_dir: helper_dir,
)

mapper = shared_module(
  'tine-mapper',
  mapper_sources,
  name_prefix: '',
  include_directories: root,
  dependencies: threads,
  override_options: ['b_sanitize=none', 'b_coverage=false'], # it is loaded into QEMU
  install: true,
  install_dir: helper_dir,
)

subdir('packaging')
subdir('tests')
