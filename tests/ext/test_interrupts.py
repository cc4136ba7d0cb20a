"""Real signals, sent to a process that is stepping or minimising."""

import sys

import pytest
from processes import python

# Jupyter interrupts a cell with `interrupt_main` on Windows.
SENDERS = ["signal.raise_signal", *["_thread.interrupt_main"] * (sys.platform == "win32")]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, or POSIX's signals")


@pytest.mark.parametrize("send", SENDERS)
def test_ctrl_c_from_another_thread_never_leaves_a_step_half_done(send):
    code = f"""
        import _thread, signal, threading, numpy as np, gradarray as ga

        signal.signal(signal.SIGINT, signal.default_int_handler)
        params = {{str(i): np.zeros(20_000) for i in range(20)}}
        grads = dict.fromkeys(params, np.ones(20_000))
        combined = ga.combine(*(ga.SGD({{name: param}}, lr=1) for name, param in params.items()))
        combined.step(grads)
        torn = 0
        for _ in range(20):
            try:
                threading.Timer(0.01, {send}, (signal.SIGINT,)).start()
                while True:
                    combined.step(grads)
            except KeyboardInterrupt:
                torn += len({{param[0] for param in params.values()}}) > 1
        print(torn, params["0"][0] < -1)
    """
    assert python(code) == "0 True"


@pytest.mark.parametrize("send", SENDERS)
def test_signals_that_come_together_are_all_delivered_afterwards(send):
    code = f"""
        import _thread, signal, time
        from gradarray._ext.interrupts import uninterrupted

        def work():
            for number in numbers:
                {send}(number)
            time.sleep(0.01)
            return len(heard)

        heard, numbers = [], (signal.SIGINT, signal.SIGTERM)
        handler = lambda number, frame: heard.append(number)
        for number in numbers:
            signal.signal(number, handler)
        during = uninterrupted(work)
        time.sleep(0.01)
        print(during, sorted(heard) == list(numbers), signal.getsignal(signal.SIGINT) is handler)
    """
    assert python(code) == "0 True True"


@posix_only
def test_a_signal_never_leaves_a_step_half_done():
    code = """
        import os, signal, threading, torch
        import gradarray as ga, gradarray.torch

        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        params = {str(i): torch.zeros(20_000) for i in range(20)}
        for param in params.values():
            param.grad = torch.ones(20_000)
        grads = {name: param.grad for name, param in params.items()}
        combined = ga.combine(*(ga.SGD({name: param}, lr=1) for name, param in params.items()))
        adapter = gradarray.torch.SGD([{"params": [param]} for param in params.values()], lr=1)
        torn = 0
        for step in (lambda: combined.step(grads), adapter.step):
            for number in (signal.SIGINT, signal.SIGTERM) * 10:
                try:
                    threading.Timer(0.01, os.kill, (os.getpid(), number)).start()
                    while True:
                        step()
                except KeyboardInterrupt:
                    torn += len({param[0].item() for param in params.values()}) > 1
        print(torn, params["0"][0].item() < 0)
    """
    assert python(code) == "0 True"


@posix_only
def test_a_child_forked_during_a_step_hears_signals():
    code = """
        import os, signal
        from gradarray._ext.interrupts import uninterrupted

        def fork():
            if (child := os.fork()) == 0:
                signal.raise_signal(signal.SIGTERM)
                os._exit(0)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        print(uninterrupted(fork) == -signal.SIGTERM)
    """
    assert python(code) == "True"


@pytest.mark.parametrize("jac", [None, True])
def test_ctrl_c_stops_minimize_before_its_next_evaluation(jac):
    code = f"""
        import signal, numpy as np, gradarray as ga

        signal.signal(signal.SIGINT, signal.default_int_handler)
        scales, calls = np.logspace(0, 8, 1000), 0

        def fun(x):
            global calls
            calls += 1
            if calls == 20:
                signal.raise_signal(signal.SIGINT)
            loss = np.sum(scales * x**4)
            return (loss, 4 * scales * x**3) if {jac} else loss

        try:
            ga.minimize(fun, np.ones(1000), jac={jac})
        except KeyboardInterrupt:
            print(calls)
    """
    assert python(code) == "20"


def test_a_handler_installed_during_a_step_stays():
    code = """
        import signal
        from gradarray._ext.interrupts import uninterrupted

        uninterrupted(signal.signal, signal.SIGTERM, lambda *_: print("handled"))
        signal.raise_signal(signal.SIGTERM)
    """
    assert python(code) == "handled"


@posix_only
def test_any_signal_waits_for_the_writing_to_end(tmp_path):
    """Each call is interrupted at its first write."""
    code = f"""
        import signal, numpy as np, torch
        import gradarray as ga, gradarray.torch
        from gradarray._arrays.base import Library

        def interrupting(write):
            def wrapper(*arguments):
                result = write(*arguments)
                if pending:
                    signal.raise_signal(pending.pop())
                return result
            return wrapper

        def new(value):
            params = {{name: np.full(2, value) for name in "ab"}}
            return params, ga.combine(*(ga.Adam({{n: p}}) for n, p in params.items()))

        pending, path = [], {str(tmp_path / "file")!r}
        ga.set_backend("portable")
        Library.assign, Library.add_into = map(interrupting, (Library.assign, Library.add_into))
        torch.optim.Optimizer.__setstate__ = interrupting(torch.optim.Optimizer.__setstate__)
        saved, trained = new(1.0)
        trained.step(saved)
        ga.save(path, params=saved, optimizer=trained)
        tensor = torch.ones(1)
        tensor.grad = torch.ones(1)
        adapter = gradarray.torch.Adam([tensor])
        adapter.step()

        def steps():
            return [record["step"] for record in opt.state_dict()["state"].values()]

        cases = [
            (lambda: opt.step(saved), lambda: steps() == [1, 1]),
            (lambda: opt.load_state_dict(trained.state_dict()), lambda: steps() == [1, 1]),
            (lambda: ga.load(path, params=params, optimizer=opt), lambda: params["b"].all()),
            (lambda: total.accumulate(saved), lambda: total["b"].all()),
            (lambda: adapter.load_state_dict(adapter.state_dict()), lambda: adapter.state),
        ]
        whole = 0
        for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGALRM"):
            signal.signal(getattr(signal, name), signal.default_int_handler)
            for work, is_done in cases:
                params, opt = new(0.0)
                total = ga.Gradients.zeros_like(params)
                pending.append(getattr(signal, name))
                try:
                    work()
                except KeyboardInterrupt:
                    whole += bool(is_done())
        print(whole)
    """
    assert python(code) == "20"
