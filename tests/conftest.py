import compileall
import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

pytest_plugins = ["support.fixtures"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

# The folders with long tests start first, so that none is left running alone at the end. Those that compute alternate
# with those that wait.
FIRST = ["fleet", "training", "delivery", "analysis", "daemon", "console", "demo", "evaluation", "ingest", "deploy"]


def pytest_configure(config):
    """Where PYTHONDONTWRITEBYTECODE is set, as in many containers, each worker and each agent would compile anew."""
    sys.dont_write_bytecode = False
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(config.rootpath / "edge_agent", quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collection imports the large libraries, whose objects stay to the end and need no search for garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
        # Their spare threads spin on the other workers' cores. An environment variable would reach the agents too.
        threadpool_limits(1)


def pytest_collection_modifyitems(items):
    places = {folder: place for place, folder in enumerate(FIRST)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(FIRST)))


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public recordings and pictures, which is not part of the project."""
    folder = Path(os.environ.get("EDGE_AGENT_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("set EDGE_AGENT_DATA to the folder of public data")
    return folder
