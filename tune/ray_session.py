"""Connects to Ray. A Ray that pointsea starts itself listens on loopback only and contacts nothing."""

import faulthandler
import logging
import multiprocessing
import os
import secrets
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pointsea.errors import InputError

REAL_HOME = "POINTSEA_REAL_HOME"

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the folder and build a second environment
}
_OBJECT_STORE_BYTES = 80 * 2**20  # trials pass nothing through it
_LONGEST_TEMPORARY_FOLDER = 36  # bytes. A socket's path has at most 107, and Ray adds up to 71


@contextmanager
def environment_set(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables within the block. Afterwards, undo these changes and any that Ray has made."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def attribute_set(owner: object, name: str, value: object) -> Iterator[None]:
    """Give an existing attribute another value within the block."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def _handlers_kept() -> Iterator[None]:
    """Restore the exception hook and the signal handlers, which Ray replaces and leaves so after its shutdown."""
    hook, dumps_faults = sys.excepthook, faulthandler.is_enabled()
    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals() if is_main}
    try:
        yield
    finally:
        sys.excepthook = hook
        if not dumps_faults:
            faulthandler.disable()
        for number, handler in handlers.items():
            if handler not in (None, signal.getsignal(number)):  # None was not set from Python
                signal.signal(number, handler)


@contextmanager
def ray_session(address: str | None) -> Iterator[bool]:
    """Connect to Ray within the block, and yield whether it is a local Ray that was started for the purpose.

    The caller's own connection is used if there is one, else `address` or RAY_ADDRESS, else a new local Ray.

    Raises:
        InputError: The address is not that of a cluster's head, or cannot be reached.
    """
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address.startswith(("ray://", "http://", "https://")):
        raise InputError(f"{address} is not a cluster's own address: run pointsea on the head node with --address auto")
    environment = _ALWAYS | _short_temporary_folder()
    with _handlers_kept(), environment_set(environment), tempfile.TemporaryDirectory(prefix="pointsea-ray-") as home:
        import ray

        if ray.is_initialized():
            yield False
            return
        try:
            if address == "local":
                _start_local(Path(home))
            else:
                try:
                    ray.init(address=address, logging_level=logging.ERROR)
                except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
                    raise InputError(f"cannot reach Ray at {address}: {str(error).splitlines()[0]}") from None
            yield address == "local"
        finally:
            ray.shutdown()
            _forget_token()


def _forget_token() -> None:
    """Make Ray look for its authentication token again. It would keep the first one for as long as the process runs."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]  # its stub lacks the class

    AuthenticationTokenLoader.instance().reset_cache()


def _short_temporary_folder() -> dict[str, str]:
    """Return a variable that moves Ray's sockets to /tmp if TMPDIR is too long for them, as it is under Slurm."""
    is_too_long = len(os.fsencode(os.environ.get("TMPDIR", ""))) > _LONGEST_TEMPORARY_FOLDER
    return {"RAY_TMPDIR": "/tmp"} if is_too_long and "RAY_TMPDIR" not in os.environ else {}


def _start_local(home: Path) -> None:
    """Start a Ray on loopback, with `home` as the home folder of its processes."""
    import ray
    from ray._private import ray_constants

    # Without this file in its home, Ray asks the clouds' metadata addresses where it runs, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "HOME": str(home),
        REAL_HOME: str(Path.home()),
        "RAY_worker_niceness": "0",  # at Ray's 15, any other job starves trials
        "PYTHONUSERBASE": site.getuserbase(),
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",  # the node's address is 127.0.0.1
    }
    # The actors of Tune's logger for W&B never get the real home back, and would miss what `wandb login` stored.
    for name, path in {"NETRC": ".netrc", "WANDB_CONFIG_DIR": ".config/wandb"}.items():
        environment[name] = os.environ.get(name, str(Path.home() / path))
    # With a token of its own, Ray writes none into the user's home.
    environment["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    _forget_token()
    # Ray has read that variable on import, which may have been the caller's.
    with environment_set(environment), attribute_set(ray_constants, "ENABLE_RAY_CLUSTER", False):
        ray.init(
            address="local",
            include_dashboard=False,
            num_cpus=_usable_cpus(),
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
        )


def _usable_cpus() -> int | None:
    """Return how many cores taskset or Slurm allow, which Ray ignores, or None to let Ray count them."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return allowed if allowed != os.cpu_count() else None


def prepare_worker() -> None:
    """Set up a worker's process. That of a local Ray gets the user's home back, where credentials and caches are."""
    # With `forkserver`, Numba's lock starts a resource tracker, which warns when Ray ends it before the worker.
    multiprocessing.set_start_method("spawn", force=True)
    # Ray's handler raises SystemExit, which prints a traceback if it lands in a finaliser. A job may die at any moment.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[REAL_HOME]
