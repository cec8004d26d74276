foreach unit : ['tine.service', 'tine-guests.service']
  configure_file(
    input: '..' / unit + '.in',
    output: unit,
    configuration: {'bindir': bindir, 'user': '!root', 'home': '%h/.local/share/tine', 'target': 'default.target'},
    install_dir: 'lib/systemd/user',
  )
endforeach
