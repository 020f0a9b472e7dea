"""A real `ray up` of clusters/on-premises.yaml, with the commands of docs/clusters.md. It kills the head midway.

    python -m tests.ray_up

Needs root, iproute2, openssh-server, rsync and tmux. It runs in namespaces of its own, on a bridge with no route
out. Each node has its own network, processes, host name, home and /tmp, so `ray stop` reaches nothing else.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import pandas as pd

from tests.documented import commands
from tests.helpers import ROOT

ADDRESSES = {"head": "198.18.0.2", "worker": "198.18.0.3"}
SWEEP = "/mnt/shared/sweep"
ISOLATED = ["unshare", "--pid", "--mount", "--fork", "--kill-child", "--mount-proc"]

BOOT = """
hostname {name}
mount -t tmpfs tmpfs /mnt && mkdir /mnt/home /mnt/shared /mnt/node
mount --bind {scratch}/{name} /mnt/node && mount --bind /mnt/node/home /mnt/home
mount --bind {scratch}/shared /mnt/shared
mount --bind /mnt/node/passwd /etc/passwd && mount --bind /mnt/node/tmp /tmp
mount -t tmpfs tmpfs /dev/shm && mount -t tmpfs tmpfs /run && mkdir /run/sshd
/usr/sbin/sshd -D -f /dev/null -h /mnt/node/key -o AuthorizedKeysFile=/mnt/node/key.pub -o StrictModes=no &
wait
"""

# Ray finds a node's address by a route lookup towards a public one. Here the node is told it.
KNOWN_ADDRESS = """
import sys
from importlib.machinery import PathFinder

class Patch:
    def find_spec(self, name, path, target=None):
        if name == "ray._private.services":
            spec = PathFinder.find_spec(name, path)
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: load(module) or setattr(
                module, "node_ip_address_from_perspective", lambda address=None: {address!r}
            )
            return spec

sys.meta_path.insert(0, Patch())
"""


def sh(script):
    subprocess.run(["sh", "-ec", script], check=True)


def build_node(scratch, name):
    """Its environment already has the dependencies, as there is no network. install.sh then builds pointsea."""
    node, address = scratch / name, ADDRESSES[name]
    venv = node / "home" / "pointsea-venv"
    sh(f"""
        mkdir -p {node}/home && mkdir -m 1777 {node}/tmp && cp {scratch}/key* {node}
        sed '/^root:/s|:/root:|:/mnt/home:|' /etc/passwd > {node}/passwd
        {sys.executable} -m venv --without-pip {venv}
        ip netns add {name} && ip link add {name} type veth peer name eth0 netns {name}
        ip link set {name} master br0 up
        ip -n {name} address add {address}/24 dev eth0 && ip -n {name} link set eth0 up && ip -n {name} link set lo up
    """)
    site = venv / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
    (site / "known_address.py").write_text(KNOWN_ADDRESS.format(address=address))
    (site / "dependencies.pth").write_text(f"{sysconfig.get_path('purelib')}\nimport known_address\n")
    launcher = (
        "#!/mnt/home/pointsea-venv/bin/python\nimport sys\nfrom ray.scripts.scripts import main\nsys.exit(main())\n"
    )
    (venv / "bin" / "ray").write_text(launcher)
    (venv / "bin" / "ray").chmod(0o755)
    (node / "home" / ".bashrc").write_text("export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0\n")  # pip reads 0 as "on"


def boot(scratch, name):
    script = BOOT.format(scratch=scratch, name=name)
    return subprocess.Popen(["ip", "netns", "exec", name, *ISOLATED, "--uts", "sh", "-ec", script])


def wait_for(what, condition, seconds=400):
    started = time.monotonic()
    while not condition():
        assert time.monotonic() - started < seconds, f"no {what} after {seconds} s"
        time.sleep(2)
    print(f"{what} after {time.monotonic() - started:.0f} s", flush=True)


def run(scratch):
    from pointsea.records.sweep import Sweep

    sh(f"""
        mount -t tmpfs tmpfs /run && mkdir {scratch}/shared {scratch}/home
        ip link set lo up && ip link add br0 type bridge && ip address add 198.18.0.1/24 dev br0 && ip link set br0 up
        ssh-keygen -q -t ed25519 -N '' -f {scratch}/key
    """)
    os.environ.update(HOME=f"{scratch}/home", RAY_TMPDIR=f"{scratch}/home", RAY_USAGE_STATS_ENABLED="0")
    text = (ROOT / "clusters" / "on-premises.yaml").read_text()
    values = {
        "HEAD_IP": ADDRESSES["head"],
        "WORKER_IP": ADDRESSES["worker"],
        "USER": "root",
        "KEY_FILE": f"{scratch}/key",
    }
    for name, value in values.items():
        text = text.replace(f"REPLACE_{name}", value)
    (config := scratch / "cluster.yaml").write_text(text)

    ran = []

    def ray(command, *arguments, check=True):
        ran.append(" ".join(["ray", command, "$cluster", *arguments]).replace(SWEEP, "$out").replace(f"{scratch}/", ""))
        ray_command = [Path(sysconfig.get_path("scripts"), "ray"), command, config, *arguments]
        done = subprocess.run(ray_command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout

    def trials():
        return list(Sweep(folder).trials()) if (folder / "sweep.json").exists() else []

    def hosts():
        return {trial.run.provenance.host for trial in trials() if trial.run and trial.run.epochs}

    def up():
        ray("up", "--yes")
        wait_for("worker", lambda: f"/{2.0 * os.cpu_count()} CPU" in ray("exec", "ray status", check=False))

    folder = scratch / "shared" / "sweep"
    for name in ADDRESSES:
        build_node(scratch, name)
    machines = {name: boot(scratch, name) for name in ADDRESSES}
    up()
    print(ray("exec", f"pointsea doctor quickstart --out {SWEEP} --address auto"))
    small = "--set resources.cpus=2 --set search.epochs=1 --set samples=3"
    ray("exec", "--tmux", f"pointsea sweep quickstart --out {SWEEP} --address auto {small}")
    wait_for("retraining on both nodes", lambda: hosts() == set(ADDRESSES))

    machines["head"].kill()
    machines["head"].wait()
    saved = {trial.plan.id: trial.run.epochs for trial in trials() if trial.run}
    assert not (folder / "tables").exists(), "the sweep ended before the head was killed"
    print(f"killed the head with { ({trial: len(epochs) for trial, epochs in saved.items()}) } retraining epochs saved")
    machines["head"] = boot(scratch, "head")
    up()
    ray("exec", "--tmux", f"pointsea resume {SWEEP} --address auto")
    wait_for("tables", (folder / "tables" / "ablations.csv").exists)

    status = next(line for line in ray("exec", f"pointsea status {SWEEP} --json").splitlines() if line.startswith("{"))
    ray("rsync-down", f"{SWEEP}/tables/", f"{scratch}/tables/")
    ray("down", "--yes")
    assert json.loads(status)["counts"] == {"complete": 3}
    assert pd.read_parquet(scratch / "tables" / "trials.parquet")["state"].tolist() == ["complete"] * 3
    for trial in trials():  # down to their timings, so no saved epoch was run again
        assert trial.run.epochs[: len(before := saved.get(trial.plan.id, []))] == before
    for line in (" ".join(words) for words in commands("clusters", inline=False) if words[0] == "ray"):
        assert any(own.startswith(line) for own in ran), f"{line} is documented, but was not run"
    print("The sweep ran on both nodes, lost its head, and resumed to the end.")


def main():
    if os.getpid() == 1:
        run(Path(sys.argv[1]))
        return
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(
            subprocess.run([*ISOLATED, "--net", sys.executable, "-m", "tests.ray_up", scratch], cwd=ROOT).returncode
        )


if __name__ == "__main__":
    main()
