"""What is in a home, or runs for it, that nothing accounts for."""
import os

from harness import process_status

from .processes import DISK_SERVER, ENGINE, QEMU

DRAFTS = ("scratch/*", "forwards/*", "secrets/values/*.new", "store/*.new",
          "run/libvirt/lib/qemu/qmp-*")


def find(home, processes, vms, pool_size):
    """`vms` is what `ls` gives. Returns a list of complaints."""
    engines, servers, qemus = map(processes.find, (ENGINE, DISK_SERVER, QEMU))
    guests = {vm["pid"] for vm in vms if vm["state"] == "running"}
    spares = set(qemus) - guests
    try:
        strays = [pid for pid in spares if int(process_status(pid)["PPid"]) not in engines]
    except OSError as error:
        return [error]

    def count(pattern):
        return len(list(home.glob(pattern)))

    most = len(guests) + pool_size  # the pool finds that one has died only when it is wanted
    facts = {
        "one engine": len(engines) == 1,
        "one disk server": len(servers) == 1 or not (servers or qemus),
        "a QEMU for each running VM": guests <= set(qemus),
        "no other QEMU but the pool's": len(spares) <= pool_size and not strays,
        "a folder for each QEMU": len(qemus) <= count("run/tine-*/") <= most,
        "a domain for each QEMU": count("run/libvirt/run/qemu/*.xml") == len(qemus),
        "an export for each QEMU": len(qemus) <= count("exports/*") <= most,
        "a disk for each VM that is not suspended":
            count("disks/*") == sum(vm["state"] != "suspended" for vm in vms),
        "whole memory images only": not servers or count("cache/*") == count("cache/*.ram"),
        "one runtime folder": sum(map(os.path.exists, processes.runtimes)) <= 1,
        **{f"nothing like {pattern}": count(pattern) == 0 for pattern in DRAFTS},
    }
    return [f"expected {fact}" for fact, holds in facts.items() if not holds]
