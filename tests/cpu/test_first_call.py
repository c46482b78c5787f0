"""A first call imports Numba and compiles. Each test stops it there, in a fresh process with an empty cache."""

import pytest

from tests.support import run_python, slow

PROGRAM = """
import os, signal, sys, threading, time, torch, driveops

reached, may_go_on = threading.Event(), threading.Event()

class Pause:
    def find_spec(self, name, *_):
        if name == sys.argv[2] and not reached.is_set():
            reached.set()
            may_go_on.wait()

def call():
    return driveops.add_relu(torch.tensor([1.0, -5.0]), torch.ones(2)).tolist()

def interrupt():
    reached.wait()
    os.kill(os.getpid(), signal.SIGINT)

sys.meta_path.insert(0, Pause())
if sys.argv[1] == "interrupt":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        call()
    except KeyboardInterrupt:
        may_go_on.set()
        print(call())
else:
    threading.Thread(target=call).start()
    reached.wait()
    threading.Timer(0.5, may_go_on.set).start()
    if os.fork() == 0:
        signal.alarm(120)
        print(call(), flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.parametrize("event", ["interrupt", "fork"])
@pytest.mark.parametrize(
    "importing", ["driveops.cpu.kernel", "numba.core.types.containers", slow("numba.cpython.mathimpl")]
)
def test_the_next_call_works(event, importing, tmp_path):
    assert run_python("-c", PROGRAM, event, importing, DRIVEOPS_CACHE_DIR=tmp_path) == "[2.0, 0.0]\n"


FORK_GOES_FIRST = """
import os, threading
from driveops.core import first_use

working, may_finish, events = threading.Event(), threading.Event(), []
os.register_at_fork(after_in_child=lambda: events.append("forked"))

def call():
    first_use.run(lambda: working.set() or may_finish.wait())
    events.append("went on")

threading.Thread(target=call).start()
working.wait()
threading.Timer(1, may_finish.set).start()
if os.fork() == 0:
    print(events, flush=True)
    os._exit(0)
os.wait()
"""


def test_a_waiting_fork_comes_before_the_rest_of_the_call():
    assert run_python("-c", FORK_GOES_FIRST) == "['forked']\n"


def test_a_first_call_as_python_exits():
    program = "import atexit, torch, driveops; atexit.register(lambda: print(driveops.add_relu(*torch.ones(2)).item()))"
    assert run_python("-c", program) == "2.0\n"
