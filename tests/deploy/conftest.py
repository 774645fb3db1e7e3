import pytest
from engine import Stack
from support import ROOT


@pytest.fixture(scope="module")
def images():
    stack = Stack(ROOT)
    stack.build()
    stack.down()


@pytest.fixture
def stacks():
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
