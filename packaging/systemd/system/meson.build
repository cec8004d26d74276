foreach unit : ['tine.service', 'tine-guests.service']
  configure_file(
    input: '..' / unit + '.in',
    output: unit,
    configuration: {'bindir': bindir, 'user': 'root', 'home': '/var/lib/tine', 'target': 'multi-user.target'},
    install_dir: 'lib/systemd/system',
  )
endforeach
