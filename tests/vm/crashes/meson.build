shared_module(
  'sync-recorder',
  'sync-recorder.c',
  name_prefix: '',
  override_options: ['b_sanitize=none', 'b_coverage=false'], # it is preloaded into every program
)
