"""How the library behaves in a process: imports, settings, memory and Ctrl-C."""

import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import models
import numpy as np
import pytest

import rapidhmm as hmm
from rapidhmm import _core


def run_python(code, isa=""):
    environment = {**os.environ, "RAPIDHMM_ISA": isa}
    command = [sys.executable, "-W", "error", "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("name", ["", *_core.available_isas()])
def test_the_environment_chooses_the_instruction_set_and_the_default_is_the_widest(name):
    printed = run_python("import rapidhmm; rapidhmm.show_config()", name).stdout
    assert f"instruction set: {name or _core.available_isas()[-1]}\n" in printed
    assert hmm.__version__ in printed


def test_an_unknown_instruction_set_is_refused_with_those_available():
    errors = run_python("import rapidhmm", "mmx").stderr
    assert "ValueError: RAPIDHMM_ISA is 'mmx', but this machine has scalar" in errors


def test_importing_loads_no_slow_module():
    code = (
        "import sys, numpy; had = set(sys.modules); import rapidhmm; print(*set(sys.modules)-had)"
    )
    loaded = set(run_python(code).stdout.split())
    assert "rapidhmm" in loaded
    slow = {"scipy", "pandas", "sklearn", "matplotlib", "tqdm", "numpy.random", "numpy.ma"}
    assert not loaded & (slow | {"concurrent.futures", "multiprocessing"})


@pytest.mark.parametrize("kind", ["categorical", "poisson", "diag"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_the_memory_that_score_needs_does_not_grow_with_the_steps(kind, dtype):
    def peak(n_steps):
        model, X = models.make(kind, d=1), np.ones(n_steps, dtype)
        tracemalloc.start()
        try:
            model.score(X)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1_200_000)  # imports what a long call needs
    assert peak(6_000_000) < peak(1_200_000) + 300_000


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_nor_does_the_memory_that_the_kernels_allocate():
    if "asan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("the address sanitizer holds on to freed memory")
    code = """if True:
        import re, numpy as np, rapidhmm
        X = np.ones(7_000_000)
        model = rapidhmm.GaussianHMM(1).fit(np.arange(20.0))
        for steps in 1_000_000, len(X):
            model.score(X[:steps])
            print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    short, long = map(int, run_python(code).stdout.split())
    assert long - short < 3000  # kB; one byte per step would be 6000


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("method", ["score", "predict", "fit"])
def test_ctrl_c_stops_a_long_call_and_leaves_the_model_usable(method, n_jobs):
    model = models.make("categorical", 600, n_jobs=n_jobs)
    X = np.ones(2_000_000, np.int8)  # a minute's work or more
    score, began = model.score(X[:5]), time.process_time()
    model.score(X[:1000])
    # An emulator is far slower. There, a fortieth of the whole job is soon enough.
    soon = max(1.5, (time.process_time() - began) * len(X) / 1000 / 40)
    threads = set(threading.enumerate())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    try:
        began = time.process_time()
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            getattr(model, method)(X, [1_000_000] * 2)
        # Workers must stop too, or they would hold up the interpreter's exit.
        for thread in set(threading.enumerate()) - threads:
            thread.join(2)
        assert time.process_time() - began < soon  # CPU time, which other programs cannot inflate
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert model.score(X[:5]) == score
