engine_sources += files(
  'capture.c',
  'compatibility.c',
  'console.c',
  'driver.c',
  'guest.c',
  'home.c',
  'launch.c',
  'platform.c',
  'pool.c',
  'qemu-process.c',
  'quarantine.c',
  'vm.c',
)
