"""What is revoked from a VM does not come back by way of its snapshots."""
from faults import Faults
from harness import WAIT_TIMEOUT_S, Vm

KEPT, RULE, BINDING = "kept.test", "revoked.test", "KEY@kept.test"


def clauses(tine, reference):
    policy = tine.json("inspect", reference)["policy"]
    return policy["allow"] + policy["secrets"]


def test_a_revocation_reaches_older_snapshots_and_what_starts_from_them(own_home, tmp_path):
    tine, faults = own_home, Faults(tmp_path)
    tine.environment |= faults.environment
    tine.run("secret", "set", "KEY", input="value")
    vm = tine.create("--allow", KEPT, "--allow", RULE, "--allow", "third.test", "--secret", BINDING)
    older = tine.snapshot(vm)
    [sibling] = tine.fork(vm)
    of_sibling = tine.snapshot(sibling)
    tine.run("rm", "--force", sibling)

    def overtake(point, revoked, *command):
        with faults.armed(point, "wait"):
            client = tine.spawn(*command)
            faults.await_fired(point)
            tine.run("policy", vm, "--revoke", revoked)
        assert client.communicate(timeout=WAIT_TIMEOUT_S) and client.returncode == 0

    overtake("start.commit", "KEY", "fork", vm, "--name", "overtaken")
    assert clauses(tine, "overtaken") == [KEPT, RULE, "third.test"]
    assert Vm(tine, "overtaken").output("echo ${KEY-unset}") == "unset"
    tine.run("rm", "--force", "overtaken")
    overtake("explore.commit", "third.test", "explore", vm, "--try", "true", "--keep", 1)
    with faults.armed("policy.committed", "kill"):
        tine.refuses("policy", vm, "--revoke", RULE)
    tine.run("policy", vm, "--allow", RULE)
    tine.run("rm", "--force", vm)

    others = [name for name in tine.names("snapshots") if clauses(tine, name) not in ([], [KEPT])]
    assert others == [of_sibling]
    assert clauses(tine, of_sibling) == [KEPT, RULE, "third.test", BINDING]
    restored = tine.create(older)
    assert clauses(tine, restored) == [KEPT]
    denied = restored.exec(f'test -z "$KEY" && curl -s {RULE}', status=6)
    assert f"denied {RULE}" in denied.stderr
