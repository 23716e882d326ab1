import pytest

from askwood import identify


@pytest.fixture(scope="session")
def animals_directory(examples, tmp_path_factory):
    directory = tmp_path_factory.mktemp("animals")
    identify(examples / "animals.csv", "animal").save(directory)
    return directory
