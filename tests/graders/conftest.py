import pytest

from tests.support.provider import Provider


@pytest.fixture
def provider(monkeypatch):
    with Provider() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server
