engine_dependencies += [jansson, dependency('libvirt'), dependency('libvirt-qemu', version: '>= 9.0')]
engine_sources += files(
  'capabilities.c',
  'cpu-query.c',
  'cpu.c',
  'domain-xml.c',
  'events.c',
  'hypervisor.c',
  'machine.c',
  'qmp.c',
  'versions.c',
)

launcher_sources = files('launcher.c')
