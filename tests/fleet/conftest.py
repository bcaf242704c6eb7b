import pytest
from support.fleet import INITDB, Signer, postgres_server

from edge_agent.hub.database import Database


@pytest.fixture
def signer(tmp_path):
    return Signer(tmp_path)


@pytest.fixture(scope="session")
def new_postgres():
    """new_postgres() -> the URL of an empty database"""
    if not INITDB:
        pytest.skip("PostgreSQL is not installed")
    with postgres_server() as create:
        yield create


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """Runs the test on each store."""
    url = request.getfixturevalue("new_postgres")() if request.param == "postgresql" else None
    database = Database(url, tmp_path / "hub")
    yield database
    database.engine.dispose()
