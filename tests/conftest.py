import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests import helpers

torch.set_num_threads(1)  # tests run side by side
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_machine(tmp_path_factory):
    """A home and a cache of the tests' own, and no way for any Ray or AWS client to leave loopback."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_"))]:
            patch.delenv(name)
        for name, value in helpers.private_environment(tmp_path_factory.mktemp("home")).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def real_data():
    if "POINTSEA_TEST_DATA" not in os.environ:
        pytest.skip("POINTSEA_TEST_DATA is not set")
    return Path(os.environ["POINTSEA_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def clouds(tmp_path_factory):
    """A small dataset in the HDF5 layout."""
    return helpers.write_hdf5(tmp_path_factory.mktemp("data") / "clouds")


@pytest.fixture
def aws(monkeypatch):
    """A boto3 session on moto, which every AWS client in this process and its children is sent to."""
    import boto3
    from moto.moto_api._internal.models import moto_api_backend
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    yield boto3.Session(region_name="us-east-1")
    server.stop()
    moto_api_backend.reset()  # what a test made belongs to the process, not the server
