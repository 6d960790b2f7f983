"""The watchdog ends its process, so each case runs in one of its own."""

import subprocess
import sys

WATCHED = """
import copy, ctypes, json, threading, time
from terdnet_ros.ros.pipeline import Watchdog

def take_frame():
    with Watchdog({seconds}).watching():
        {frame}

threading.Thread(target=take_frame).start()
{meanwhile}
"""


def watched(frame, meanwhile="", seconds=0.02):
    code = WATCHED.format(frame=frame, meanwhile=meanwhile, seconds=seconds)
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


def test_a_hang_beside_a_busy_thread_exits_1_and_says_where():
    busy = "while True: json.dumps(copy.deepcopy([{'a': (1, [{'b': 2}])}] * 3), indent=1)"
    for _ in range(25):  # A dump that races with the busy thread crashes only now and then.
        ended = watched("time.sleep(1000)", busy)
        assert ended.returncode == 1
        assert "frame_timeout" in ended.stderr
        assert "in take_frame" in ended.stderr


def test_a_hang_that_holds_the_interpreter_up_exits_1_too():
    ended = watched("ctypes.PyDLL(None).sleep(1000)", seconds=0.5)
    assert (ended.returncode, "in take_frame" in ended.stderr) == (1, True)


def test_a_finished_frame_leaves_no_timer_behind():
    ended = watched("pass", "time.sleep(3)", seconds=0.5)
    assert (ended.returncode, ended.stderr) == (0, "")
