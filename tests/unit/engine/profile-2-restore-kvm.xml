<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>tine-1</name>
  <memory unit='bytes'>1073741824</memory>
  <vcpu>2</vcpu>
  <os>
    <type arch='x86_64' machine='pc-i440fx-7.2'>hvm</type>
  </os>
  <features><acpi/><apic/><vmport state='off'/></features>
  <cpu mode='custom' match='exact' check='none'>
    <model fallback='forbid'>qemu64</model>
    <topology sockets='1' cores='2' threads='1'/>
  </cpu>
  <clock offset='utc'><timer name='hpet' present='no'/></clock>
  <pm><suspend-to-mem enabled='no'/><suspend-to-disk enabled='no'/></pm>
  <on_poweroff>destroy</on_poweroff>
  <on_reboot>destroy</on_reboot>
  <on_crash>destroy</on_crash>
  <devices>
    <emulator>/run/t/tine-qemu</emulator>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    <serial type='unix'>
      <source mode='bind' path='/run/t/tine-1/console.sock'/>
      <target type='isa-serial' port='0'/>
    </serial>
    <serial type='null'><target type='isa-serial' port='1'/></serial>
    <controller type='virtio-serial' index='0' ports='2'>
      <address type='pci' bus='0' slot='0x03' function='0'/>
    </controller>
    <channel type='unix'>
      <source mode='bind' path='/run/t/tine-1/agent.sock'/>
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
    <qemu:arg value='-object'/><qemu:arg value='memory-backend-memfd,id=ram,size=1073741824,share=off'/>
    <qemu:arg value='-machine'/><qemu:arg value='memory-backend=ram,suppress-vmdesc=on'/>
    <qemu:arg value='-cpu'/><qemu:arg value='base,vendor=AuthenticAMD,family=23,model=1,stepping=2,model-id=AMD EPYC,min-level=13,min-xlevel=2147483656,avx2=on,fpu=on,sse4.1=on'/>
    <qemu:arg value='-blockdev'/><qemu:arg value='driver=nbd,node-name=disk,server.type=unix,server.path=/run/t/disks.sock,export=e,reconnect-delay=30,open-timeout=30,discard=unmap'/>
    <qemu:arg value='-device'/><qemu:arg value='virtio-blk-pci,id=disk0,drive=disk,addr=0x10,num-queues=1,werror=stop,rerror=stop,cyls=16383,heads=16,secs=63'/>
    <qemu:arg value='-netdev'/><qemu:arg value='stream,id=net,server=on,addr.type=unix,addr.path=/run/t/tine-1/network.sock'/>
    <qemu:arg value='-device'/><qemu:arg value='virtio-net-pci,id=net0,netdev=net,addr=0x11,mac=52:54:00:74:69:6e,romfile='/>
    <qemu:arg value='-device'/><qemu:arg value='virtio-balloon-pci,id=balloon,addr=0x12,free-page-reporting=on'/>
    <qemu:arg value='-chardev'/><qemu:arg value='socket,id=tine,server=on,wait=off,path=/run/t/tine-1/monitor.sock'/>
    <qemu:arg value='-qmp'/><qemu:arg value='chardev:tine'/>
    <qemu:arg value='-trace'/><qemu:arg value='qemu_system_shutdown_request'/>
    <qemu:arg value='-trace'/><qemu:arg value='qemu_anon_ram_alloc'/>
    <qemu:arg value='-global'/><qemu:arg value='migration.send-configuration=off'/>
    <qemu:arg value='-incoming'/><qemu:arg value='defer'/>
    <qemu:env name='TINE_MAPPER_SOCKET' value='/run/t/tine-1/mapper.sock'/>
  </qemu:commandline>
  <qemu:capabilities>
    <qemu:del capability='cpu-unavailable-features'/>
  </qemu:capabilities>
</domain>
