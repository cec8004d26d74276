"""Whether some serial order of calls explains what concurrent clients saw.

The order must keep to real time: a call that returned before another began comes first. Each guest
holds a list of words, to which a command adds one. A command is two steps: it wakes its VM, and
later it runs."""
from dataclasses import dataclass
from typing import NamedTuple


class Guest(NamedTuple):
    words: tuple = ()
    # Of commands that were under way when this state was captured. They go on when it is started.
    late: frozenset = frozenset()


class Machine(NamedTuple):
    guest: Guest = Guest()
    running: bool = True
    rules: frozenset = frozenset()
    ports: frozenset = frozenset()
    undo: tuple = ()

    def outline(self):
        return self.running, self.rules, self.ports


@dataclass(eq=False)
class Call:
    verb: str
    subject: str
    argument: object = None
    began: int = 0
    ended: int = 0
    code: str = "OK"
    answer: object = None
    details: str = ""

    def overlaps(self, other):
        return self.began < other.ended and other.began < self.ended


def run_command(vm, call):
    """The answer is the words that came before the call's own."""
    if call.code == "UNAVAILABLE":
        return vm._replace(guest=vm.guest._replace(late=vm.guest.late | {call.argument})), None
    words, late = vm.guest
    seen = call.answer or ()
    if seen[:len(words)] == words and set(seen[len(words):]) <= late:
        words = seen
    return vm._replace(guest=Guest((*words, call.argument), late - set(words))), words


def apply(world, call, under_way):
    """Changes `world`, which maps names to VMs and snapshots. Returns the code and the answer."""
    verb, name, argument = call.verb, call.subject, call.argument
    vm = world.get(name)
    if verb == "wake":
        if vm:
            world[name] = vm._replace(running=True)
        return "OK", None
    if vm is None or (verb == "rollback" and argument not in world):
        return "NOT_FOUND", None
    captured = vm.guest._replace(late=vm.guest.late | (under_way - set(vm.guest.words)))
    if (verb in ("exec", "suspend") and not vm.running
            or verb in ("resume", "rm") and vm.running
            or verb == "undo" and not vm.undo):
        return "FAILED_PRECONDITION", None

    match verb:
        case "exec":
            world[name], words = run_command(vm, call)
            return call.code if words is None else "OK", words
        case "snapshot" | "fork":
            if argument in world:
                return "ALREADY_EXISTS", None
            world[argument] = Machine(captured, running=verb == "fork", rules=vm.rules)
            return "OK", vm.rules
        case "rm" | "rm --force":
            del world[name]
            return "OK", None
        case "suspend" | "resume":
            vm = vm._replace(running=verb == "resume")
        case "rollback":
            vm = vm._replace(guest=world[argument].guest, running=True, undo=(*vm.undo, captured))
        case "undo":
            vm = vm._replace(guest=vm.undo[-1], running=True, undo=vm.undo[:-1])
        case "allow":
            vm = vm._replace(rules=vm.rules | {argument})
        case "forward":
            world[name] = vm._replace(ports=vm.ports | {argument})
            return "OK", None
        case "unforward":
            world[name] = vm._replace(ports=vm.ports - {argument})
            return "OK" if argument in vm.ports else "NOT_FOUND", None
    world[name] = vm
    return "OK", vm.outline()


def is_excused(call, history):
    """Whether it had no effect, for a reason that another call gives."""
    others = [other for other in history if other.overlaps(call) and other.code == "OK"]
    if call.code == "CANCELLED":
        return any(other.verb == "rm --force" and other.subject == call.subject for other in others)
    # A fork takes effect when it captures its source, but cannot be found until it is ready.
    return call.code == "NOT_FOUND" and any(
        other.verb == "fork" and other.argument == call.subject for other in others)


def was_cut_off(call, history):
    return any(other.overlaps(call) and other.subject == call.subject
               and other.verb in ("suspend", "rollback", "undo", "rm --force") for other in history)


def find_order(history, world):
    """Returns the calls in an order that explains them all, or None."""
    if any(call.code == "UNAVAILABLE" and not was_cut_off(call, history)
           or (call.verb, call.code) == ("exec", "FAILED_PRECONDITION") for call in history):
        return None
    under_way = {call: frozenset(other.argument for other in history if other.verb == "exec"
                                 and other.subject == call.subject and other.overlaps(call))
                 for call in history}
    calls = [call for call in history if not is_excused(call, history)]
    wakes = {call: Call("wake", call.subject, None, call.began, call.ended)
             for call in calls if call.verb == "exec"}
    dead_ends = set()

    def search(left, world):
        key = left, frozenset(world.items())
        if not left or key in dead_ends:
            return None if left else []
        first_end = min(call.ended for call in left)
        for call in sorted(left, key=lambda call: call.ended):
            after = dict(world)
            if call.began < first_end and wakes.get(call) not in left and \
                    apply(after, call, under_way.get(call)) == (call.code, call.answer):
                if (rest := search(left - {call}, after)) is not None:
                    return [call, *rest]
        dead_ends.add(key)
        return None

    return search(frozenset([*calls, *wakes.values()]), world)
