"""Each operation, interrupted at each of the fault points that it passes."""
from . import model
from .processes import DISK_SERVER, ENGINE
from .tester import ORIGIN, POWER

MAIN = "main"

# Several operations pass these, and what is true on either side differs for each.
COMMITS = {"job.commit", "job.committed"}


def prepare(tester, state="running"):
    """Leaves one VM, with a write since its last snapshot. Returns the world."""
    if MAIN not in tester.world.vms:
        tester.do(model.create, ORIGIN, MAIN)
    for name in tester.world.vms.keys() - {MAIN} | tester.world.snapshots.keys() - {ORIGIN}:
        tester.do(model.remove, name)
    if tester.world.named("stopped", "failed"):
        tester.perform(tester.roll_back_to_latest(MAIN, "--discard"))
    if tester.world.named("suspended") and state == "running":
        tester.do(model.resume, MAIN)
    if tester.world.named("running"):
        tester.do(model.write, MAIN, tester.number())
        if state == "suspended":
            tester.do(model.suspend, MAIN)
    return tester.world


# A scenario prepares the home, and returns the operation to interrupt.

def write(tester):
    prepare(tester)
    tester.do(model.checkpoint, MAIN)  # so that the write begins an overlay
    return model.write(tester.world, MAIN, tester.number())


def read(tester):
    command = "dd if=/root/workload of=/dev/null iflag=direct bs=4K"
    return model.invisible(prepare(tester), "exec", MAIN, "--", *command.split())


def snapshot(tester):
    return model.snapshot(prepare(tester), MAIN, "saved")


def suspend(tester):
    return model.suspend(prepare(tester), MAIN)


def resume(tester):
    return model.resume(prepare(tester, "suspended"), MAIN)


def fork(tester):
    return model.fork(prepare(tester), MAIN, "fork", 2)


def rollback(tester):
    prepare(tester)
    return tester.roll_back_to_latest(MAIN)


def stop(tester):
    return model.stop(prepare(tester), MAIN, "--force")


def remove(tester):
    return model.remove(prepare(tester), MAIN)


def add_forward(tester):
    if 80 in prepare(tester).vms[MAIN].ports:
        tester.do(model.toggle_forward, MAIN, 80)
    return model.toggle_forward(tester.world, MAIN, 80)


def remove_forward(tester):
    if 80 not in prepare(tester).vms[MAIN].ports:
        tester.do(model.toggle_forward, MAIN, 80)
    return model.toggle_forward(tester.world, MAIN, 80)


def policy(tester):
    return model.toggle_rule(prepare(tester), MAIN, "example.com")


def set_secret(tester):
    return model.toggle_secret(prepare(tester), f"SECRET_{tester.number()}")


def remove_secret(tester):
    tester.perform(operation := set_secret(tester))
    return model.toggle_secret(tester.world, operation.arguments[-1])


def limit_checkpoints(tester):
    prepare(tester)
    tester.do(model.keep_last, MAIN, 9)
    for _ in range(3):
        tester.do(model.checkpoint, MAIN)
    return model.keep_last(tester.world, MAIN, 1)


def build_image(tester):
    dockerfile = tester.tine.home.with_name("context") / "Dockerfile"
    dockerfile.parent.mkdir(exist_ok=True)
    dockerfile.write_text("FROM base\nENV PURPOSE=test\n")
    return model.build_image(prepare(tester), dockerfile, f"image-{tester.number()}")


def import_bundle(tester):
    bundle = tester.tine.home.with_name("bundle")
    tester.perform(snapshot(tester))
    tester.tine.run("export", "saved", "--base", ORIGIN, "-o", bundle)
    return model.import_bundle(tester.world, bundle, "saved", "imported")


def leave_garbage(tester):
    tester.perform(snapshot(tester))
    prepare(tester)
    tester.do(model.checkpoint, MAIN)


def gc(tester):
    leave_garbage(tester)
    return model.invisible(tester.world, "gc")


def fsck(tester):
    return model.invisible(prepare(tester), "fsck")


def compact(tester):
    tester.perform(gc(tester))
    return model.invisible(tester.world, "compact")


def restart(tester):
    prepare(tester)
    tester.crash((ENGINE, DISK_SERVER))
    return model.invisible(tester.world, "engine", "start")


def restart_host(tester):
    prepare(tester)
    tester.crash(POWER)
    return model.invisible(tester.world, "engine", "start")


def restart_upgraded(tester):
    operation = restart(tester)
    (tester.tine.home / "run/launcher.stamp").unlink()
    return operation


ALL = [write, read, snapshot, suspend, resume, fork, rollback, stop, remove, add_forward,
       remove_forward, policy, set_secret, remove_secret, limit_checkpoints, build_image,
       import_bundle, gc, compact, fsck, restart, restart_host, restart_upgraded]


def find_points(tester, scenario):
    operation = scenario(tester)
    tester.faults.take_reached()
    client = tester.begin(operation)
    client.wait()
    points = tester.faults.take_reached()
    tester.finish(operation, client, may_fail=False, thorough=False)
    return points


def interrupt_at(tester, scenario, points, interrupt):
    """Returns the points at which `interrupt(operation, point)` took place."""
    return {point for point in points if interrupt(scenario(tester), point)}
