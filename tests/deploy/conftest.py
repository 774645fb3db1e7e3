import pytest
from engine import Stack
from support import ROOT


@pytest.fixture(scope="session")
def images():
    """Built from the real Dockerfile. One target goes first, so that the rest share its layers."""
    stack = Stack(ROOT)
    stack.compose("build", "provision")
    stack.compose("build")


@pytest.fixture
def stacks(images):
    started = []

    def start(folder, *files):
        started.append(stack := Stack(folder, *files))
        stack.up()
        return stack

    yield start
    for stack in started:
        # Shown by pytest only if the test failed.
        print(stack.compose("logs", "--tail=15"))
        stack.down()
