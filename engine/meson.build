subdir('link')
subdir('forward')
subdir('audit')
subdir('secrets')
subdir('network')

engine_dependencies = [
  audit,
  forward,
  images,
  json_glib,
  link,
  network,
  secrets,
  snapshot,
  dependency('libvirt'),
  dependency('libvirt-qemu', version: '>= 8.2'),
]

engine_sources = files(
  'booking.c',
  'console.c',
  'draft.c',
  'engine.c',
  'host/disk-service.c',
  'host/free-memory.c',
  'host/headroom.c',
  'host/home-folder.c',
  'host/process.c',
  'host/runtime.c',
  'host/settings.c',
  'host/survivors.c',
  'host/tsc.c',
  'job-turn.c',
  'job.c',
  'mover.c',
  'operations/accelerator.c',
  'operations/access.c',
  'operations/audit.c',
  'operations/brood.c',
  'operations/create.c',
  'operations/doctor.c',
  'operations/fork.c',
  'operations/hibernation.c',
  'operations/image-boot.c',
  'operations/image.c',
  'operations/policy.c',
  'operations/ports.c',
  'operations/power.c',
  'operations/remove.c',
  'operations/repair.c',
  'operations/rollback.c',
  'operations/schedule.c',
  'operations/shot.c',
  'operations/sizing.c',
  'operations/timer-kinds.c',
  'operations/timers.c',
  'patrol.c',
  'qemu/adoption.c',
  'qemu/domain-xml.c',
  'qemu/hypervisor.c',
  'qemu/machine.c',
  'qemu/monitor.c',
  'qemu/observer.c',
  'qemu/probes.c',
  'qemu/qmp.c',
  'qemu/repertoire.c',
  'qemu/signals.c',
  'qemu/stepping.c',
  'qemu/spare.c',
  'recovery.c',
  'turn.c',
  'vm/boot-archive.c',
  'vm/capture.c',
  'vm/compatibility.c',
  'vm/guest.c',
  'vm/kvm.c',
  'vm/launch.c',
  'vm/life.c',
  'vm/lull.c',
  'vm/pause.c',
  'vm/platform.c',
  'vm/pool.c',
  'vm/run.c',
  'vm/start.c',
  'vm/vm.c',
)
subdir('browser')
subdir('bundle')
subdir('compare')
subdir('dockerfile')
subdir('explore')
subdir('import')
subdir('remote')
subdir('replay')
subdir('upkeep')

engine = declare_dependency(
  link_with: static_library('engine', engine_sources, dependencies: engine_dependencies),
  dependencies: engine_dependencies,
)

launcher_sources = files('qemu/launcher.c')
