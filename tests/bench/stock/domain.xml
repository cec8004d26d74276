<!-- Tine's machine, but with ordinary RAM, no balloon, a qcow2 disk, and a network that leads nowhere. -->
<domain type='{domain_type}' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>stock</name>
  <memory unit='bytes'>{memory_bytes}</memory>
  <vcpu>{cpus}</vcpu>
  <os>
    <type arch='x86_64' machine='{machine_type}'>hvm</type>
    <kernel>{folder}/kernel</kernel>
    <initrd>{folder}/initramfs</initrd>
    <cmdline>{command_line}</cmdline>
  </os>
  <features><acpi/><apic/><vmport state='off'/></features>
  <cpu mode='custom' match='exact' check='none'>
    <model fallback='forbid'>qemu64</model>
    <topology sockets='1' cores='{cpus}' threads='1'/>
  </cpu>
  <clock offset='utc'><timer name='hpet' present='no'/></clock>
  <pm><suspend-to-mem enabled='no'/><suspend-to-disk enabled='no'/></pm>
  <on_reboot>destroy</on_reboot>
  <devices>
    <emulator>{emulator}</emulator>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2' discard='unmap' queues='1'/>
      <source file='{folder}/disk.qcow2'/>
      <target dev='vda' bus='virtio'/>
      <address type='pci' bus='0' slot='0x10' function='0'/>
    </disk>
    <serial type='null'><target type='isa-serial' port='0'/></serial>
    <serial type='null'><target type='isa-serial' port='1'/></serial>
    <controller type='virtio-serial' index='0' ports='2'>
      <address type='pci' bus='0' slot='0x03' function='0'/>
    </controller>
    <channel type='unix'>
      <source mode='bind' path='{folder}/agent.sock'/>
      <target type='virtio' name='tine.agent'/>
      <address type='virtio-serial' controller='0' bus='0' port='1'/>
    </channel>
    <rng model='virtio'>
      <backend model='builtin'/>
      <address type='pci' bus='0' slot='0x04' function='0'/>
    </rng>
    <panic model='isa'><address type='isa' iobase='0x505'/></panic>
  </devices>
  <qemu:commandline>
    <qemu:arg value='-cpu'/><qemu:arg value='{cpu}'/>
    <qemu:arg value='-netdev'/><qemu:arg value='user,id=net,restrict=on,ipv6=off'/>
    <qemu:arg value='-device'/>
    <qemu:arg value='virtio-net-pci,id=net0,netdev=net,addr=0x11,romfile='/>
  </qemu:commandline>
  <qemu:capabilities>
    <qemu:del capability='cpu-unavailable-features'/>
  </qemu:capabilities>
</domain>
