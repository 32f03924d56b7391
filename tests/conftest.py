import pytest
from hypothesis import settings

import advbench

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def digits():
    return advbench.load_data("digits:test")


@pytest.fixture(scope="session")
def cnn_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "cnn"
    advbench.train(advbench.load_data("digits:train"), epochs=4, out=folder)
    return folder


@pytest.fixture(scope="session")
def cnn(cnn_folder):
    return advbench.load_model(cnn_folder)
