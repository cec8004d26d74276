"""Each operation, interrupted at each of the fault points that it passes."""
from . import model
from .processes import DISK_SERVER, ENGINE
from .rig import ORIGIN, POWER

MAIN = "main"

# Several operations pass these, and what is true on either side differs for each.
COMMITS = {"job.commit", "job.committed"}


def prepare(rig, state="running"):
    """Leaves one VM, with a write since its last snapshot. Returns the world."""
    if MAIN not in rig.world.vms:
        rig.do(model.create, ORIGIN, MAIN)
    for name in rig.world.vms.keys() - {MAIN} | rig.world.snapshots.keys() - {ORIGIN}:
        rig.do(model.remove, name)
    if rig.world.named("stopped", "failed"):
        rig.perform(rig.roll_back_to_latest(MAIN, "--discard"))
    if rig.world.named("suspended") and state == "running":
        rig.do(model.resume, MAIN)
    if rig.world.named("running"):
        rig.do(model.write, MAIN, rig.number())
        if state == "suspended":
            rig.do(model.suspend, MAIN)
    return rig.world


# A stop prepares the home, and returns the operation to interrupt.

def write(rig):
    prepare(rig)
    rig.do(model.checkpoint, MAIN)  # so that the write begins an overlay
    return model.write(rig.world, MAIN, rig.number())


def read(rig):
    command = "dd if=/root/witness of=/dev/null iflag=direct bs=4K"
    return model.invisible(prepare(rig), "exec", MAIN, "--", *command.split())


def snapshot(rig):
    return model.snapshot(prepare(rig), MAIN, "shot")


def suspend(rig):
    return model.suspend(prepare(rig), MAIN)


def resume(rig):
    return model.resume(prepare(rig, "suspended"), MAIN)


def fork(rig):
    return model.fork(prepare(rig), MAIN, "fork", 2)


def rollback(rig):
    prepare(rig)
    return rig.roll_back_to_latest(MAIN)


def stop(rig):
    return model.stop(prepare(rig), MAIN, "--force")


def remove(rig):
    return model.remove(prepare(rig), MAIN)


def add_forward(rig):
    if 80 in prepare(rig).vms[MAIN].ports:
        rig.do(model.toggle_forward, MAIN, 80)
    return model.toggle_forward(rig.world, MAIN, 80)


def remove_forward(rig):
    if 80 not in prepare(rig).vms[MAIN].ports:
        rig.do(model.toggle_forward, MAIN, 80)
    return model.toggle_forward(rig.world, MAIN, 80)


def policy(rig):
    return model.toggle_rule(prepare(rig), MAIN, "example.com")


def set_secret(rig):
    return model.toggle_secret(prepare(rig), f"SECRET_{rig.number()}")


def remove_secret(rig):
    rig.perform(operation := set_secret(rig))
    return model.toggle_secret(rig.world, operation.arguments[-1])


def limit_checkpoints(rig):
    prepare(rig)
    rig.do(model.keep_last, MAIN, 9)
    for _ in range(3):
        rig.do(model.checkpoint, MAIN)
    return model.keep_last(rig.world, MAIN, 1)


def build_image(rig):
    dockerfile = rig.tine.home.with_name("context") / "Dockerfile"
    dockerfile.parent.mkdir(exist_ok=True)
    dockerfile.write_text("FROM base\nENV PURPOSE=test\n")
    return model.build_image(prepare(rig), dockerfile, f"image-{rig.number()}")


def import_bundle(rig):
    bundle = rig.tine.home.with_name("bundle")
    rig.perform(snapshot(rig))
    rig.tine.run("export", "shot", "--base", ORIGIN, "-o", bundle)
    return model.import_bundle(rig.world, bundle, "shot", "imported")


def leave_garbage(rig):
    rig.perform(snapshot(rig))
    prepare(rig)
    rig.do(model.checkpoint, MAIN)


def gc(rig):
    leave_garbage(rig)
    return model.invisible(rig.world, "gc")


def fsck(rig):
    return model.invisible(prepare(rig), "fsck")


def compact(rig):
    rig.perform(gc(rig))
    return model.invisible(rig.world, "compact")


def restart(rig):
    prepare(rig)
    rig.strike((ENGINE, DISK_SERVER))
    return model.invisible(rig.world, "engine", "start")


def restart_host(rig):
    prepare(rig)
    rig.strike(POWER)
    return model.invisible(rig.world, "engine", "start")


def restart_upgraded(rig):
    operation = restart(rig)
    (rig.tine.home / "run/launcher.stamp").unlink()
    return operation


STOPS = [write, read, snapshot, suspend, resume, fork, rollback, stop, remove, add_forward,
         remove_forward, policy, set_secret, remove_secret, limit_checkpoints, build_image,
         import_bundle, gc, compact, fsck, restart, restart_host, restart_upgraded]


def find_points(rig, stop):
    operation = stop(rig)
    rig.faults.take_reached()
    client = rig.begin(operation)
    client.wait()
    points = rig.faults.take_reached()
    rig.finish(operation, client, may_fail=False, thorough=False)
    return points


def visit(rig, stop, points, interrupt):
    """Returns the points at which `interrupt(operation, point)` took place."""
    return {point for point in points if interrupt(stop(rig), point)}
