import multiprocessing
import os
import signal
from pathlib import Path

import pytest


@pytest.mark.skipif(
    multiprocessing.get_all_start_methods()[0] != "fork", reason="the workers must inherit the planted crash"
)
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_program_that_ends_its_worker_is_a_find_and_the_rest_still_run(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import long_fuzz

    recorded = long_fuzz.recorded
    monkeypatch.setattr(long_fuzz, "BATCH", 3)
    monkeypatch.setattr(
        long_fuzz, "recorded", lambda name: os.kill(os.getpid(), signal.SIGKILL) if name == "0/11" else recorded(name)
    )
    assert not long_fuzz.run(seed=0, start=10, programs=4, jobs=2)
    printed = capsys.readouterr().out
    assert "program 0/11 is wrong: its process ended with exit code -9" in printed
    assert printed.endswith("3 right, 1 wrong, 0 refused, 0 unchecked\n")
