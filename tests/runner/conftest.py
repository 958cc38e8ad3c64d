import pytest

from .harness import Project


@pytest.fixture
def project(tmp_path, provider):
    with Project(tmp_path, provider) as project:
        yield project
