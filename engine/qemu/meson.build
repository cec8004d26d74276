engine_dependencies += [jansson, dependency('libvirt'), dependency('libvirt-qemu', version: '>= 8.2')]
engine_sources += files(
  'capabilities.c',
  'domain-xml.c',
  'events.c',
  'hypervisor.c',
  'machine.c',
  'qmp.c',
)

launcher_sources = files('launcher.c')
