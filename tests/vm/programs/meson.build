# The tests copy these into guests.
foreach name : ['kvm-error', 'load', 'nested-guest']
  executable(
    name,
    name + '.c',
    dependencies: threads,
    link_args: ['-static', '-s'],
    override_options: ['b_sanitize=none', 'b_coverage=false', 'optimization=2'],
  )
endforeach
