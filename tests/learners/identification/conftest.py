import pytest

from askwood import identify


@pytest.fixture(scope="session")
def animals(examples):
    return identify(examples / "animals.csv", "animal")
