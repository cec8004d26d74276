bindir = get_option('prefix') / get_option('bindir')

install_data('tine.conf', install_dir: 'lib/systemd/system/machine-.scope.d')

# The same two units serve root's home in the system's manager, and a user's in that user's.
subdir('system')
subdir('user')
