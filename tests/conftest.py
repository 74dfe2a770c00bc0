import logging
import os
import secrets
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def sample_data():
    """The folder of real imagery. Tests that need it skip without it."""
    folder = os.environ.get("SKYSPOT_SAMPLE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SKYSPOT_SAMPLE_DATA does not name a folder of sample imagery")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep compiled models out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKYSPOT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def plain_logging():
    """The command line takes over skyspot's logger. Give it back, so that `caplog` works in the next test."""
    yield
    logger = logging.getLogger("skyspot")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session", autouse=True)
def ray_token():
    """Ray reads its token once in a process, and would otherwise write one to the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        yield
