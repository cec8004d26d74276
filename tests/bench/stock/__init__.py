"""The baseline: the same guest under libvirt alone."""
