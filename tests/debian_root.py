"""Fresh Debian root file systems, from this host's mirrors."""
import subprocess


def output(*command):
    return subprocess.check_output(command, text=True)


def host_release():
    return output("sh", "-c", '. /etc/os-release; echo "$VERSION_CODENAME"').strip()


def host_sources():
    """This host's mirrors of Debian, as apt last read them."""
    lines = output("apt-get", "indextargets", "--format", "deb $(REPO_URI) $(RELEASE) main",
                   "Origin: Debian", "Identifier: Packages", "Component: main")
    return sorted(set(lines.splitlines()))


def host_mirror():
    return output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                  f"Codename: {host_release()}").split()[0]


def bootstrap_command(target, packages, *options, release=None):
    """The root has the host's release unless another is given, and apt's settings for the way to
    the mirror."""
    settings = [line for line in output("apt-config", "dump").splitlines()
                if line.startswith("Acquire::") and ("Proxy" in line or "::Check-" in line)]
    sources = [f"deb {host_mirror()} {release} main"] if release else host_sources()
    return ["mmdebstrap", "--variant=apt", f"--include={packages}", "--dpkgopt=force-unsafe-io",
            *(f"--aptopt={line}" for line in settings), *options, release or host_release(),
            target, *sources]
