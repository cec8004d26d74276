engine_dependencies += [json_glib, dependency('libvirt'), dependency('libvirt-qemu', version: '>= 8.2')]
engine_sources += files(
  'adoption.c',
  'capabilities.c',
  'domain-xml.c',
  'hypervisor.c',
  'machine.c',
  'monitor.c',
  'observer.c',
  'probes.c',
  'qmp.c',
  'signals.c',
  'spare.c',
  'stepping.c',
)

launcher_sources = files('launcher.c')
