# What is installed beside the programs. packaging/debian/ makes a package of it all.

custom_target(
  'man1',
  output: 'man1',
  command: [executable('tine-manual', manual_sources, dependencies: cli), '@OUTPUT@'],
  install: true,
  install_dir: get_option('mandir'),
)
install_man('tined.1')

install_data(
  'completion/tine.bash',
  rename: 'tine',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
install_data('completion/_tine', install_dir: get_option('datadir') / 'zsh/site-functions')

subdir('systemd')
