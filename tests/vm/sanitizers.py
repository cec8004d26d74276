"""The engine and the disk server under AddressSanitizer, its leak check, and UBSan."""
import os
import pathlib
import shutil

from harness import BUILD

SANITIZED = ("tests/sanitized/tined", "tine-disks")


def mix_programs(sanitized_build, folder):
    """Programs find each other by lying side by side."""
    plain = [path for path in BUILD.glob("tine*") if path.is_file()]
    for program in *plain, *(pathlib.Path(sanitized_build, name) for name in SANITIZED):
        shutil.copy(program, folder)
    return folder


def environment(reports):
    """Has each process that finds a fault write a file in `reports`.

    GCC's shared UBSan writes only to stderr, so it aborts, and ASan reports that, as it does a
    failed assertion. A large quarantine would slow libvirt's forks of the engine. GCC 12's leak
    check misjudges the size of libraries' thread-local blocks, and can crash in one."""
    log = f"log_path={reports}/report:log_exe_name=1"
    return {
        "ASAN_OPTIONS": f"{log}:detect_leaks=1:handle_abort=1:handle_sigtrap=1"
                        ":intercept_tls_get_addr=0:quarantine_size_mb=32"
                        f":{os.environ.get('ASAN_OPTIONS', '')}",
        "UBSAN_OPTIONS": f"{log}:halt_on_error=1:abort_on_error=1:print_stacktrace=1",
        "G_SLICE": "always-malloc",
        "G_DEBUG": "gc-friendly,fatal-criticals",
    }


def take_reports(reports):
    """Returns their text, and removes them so that each fails one test."""
    text = ""
    for path in sorted(reports.iterdir()):
        text += f"{path.name}:\n{path.read_text(errors='replace')}\n"
        path.unlink()
    return text
