# Addresses on the host that lead to ports in a guest.
forward = declare_dependency(
  link_with: static_library('forward', 'forward.c', dependencies: link),
  dependencies: link,
)
