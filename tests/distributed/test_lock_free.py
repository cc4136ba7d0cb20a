import numpy as np
import pytest
import shared_tables
from shared_tables import SPAWN, share, view

import gradarray as ga

LR, HEIGHT, WIDTH, STEPS = 0.1, 64, 256, 1500


def run_workers(target, *args, count):
    ready = SPAWN.Barrier(count)
    workers = [SPAWN.Process(target=target, args=(i, ready, *args)) for i in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(timeout=90)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0] * count


def step_against_stale_stores(worker, ready, backend, accumulator, longest):
    """Each worker has a table of its own, so that a row's movement is one step of one worker."""
    ga.set_backend(backend)
    table, accumulator = np.zeros((HEIGHT, WIDTH), "f4"), view(accumulator)
    optimizer = ga.RowAdagrad(table, lr=LR, accumulators={"x": accumulator})
    values = np.random.default_rng(worker).standard_normal(table.shape, "f4") * 1000.0 ** (
        worker - 1
    )
    forms = values, ga.SparseRows(np.arange(HEIGHT), values, table.shape)
    ready.wait(timeout=60)
    for step in range(STEPS):
        # The worst that a slow worker can do: store a sum from before all the others' steps.
        table[...] = accumulator[...] = 0
        optimizer.step(forms[step % 2])
        view(longest)[worker] = np.maximum(
            view(longest)[worker], np.linalg.norm(table, axis=1).max()
        )


@pytest.mark.parametrize("backend", ["auto", "portable"])
def test_no_step_exceeds_what_the_workers_own_gradient_allows(backend):
    longest = share(np.zeros(3))
    run_workers(step_against_stale_stores, backend, share(np.zeros(HEIGHT)), longest, count=3)
    # With only its own gradient in the accumulator, a row moves by lr * sqrt(WIDTH).
    np.testing.assert_allclose(view(longest), LR * WIDTH**0.5, rtol=1e-4)


def step_own_rows(worker, ready, table, accumulator):
    optimizer = ga.RowAdagrad(view(table), lr=LR, accumulators={"x": view(accumulator)})
    gradient = np.zeros((HEIGHT, WIDTH), "f4")
    gradient[worker::2] = 1
    forms = gradient, ga.SparseRows(range(worker, HEIGHT, 2), gradient[worker::2], gradient.shape)
    ready.wait(timeout=60)
    for step in range(STEPS):
        optimizer.step(forms[step % 2])


def test_workers_on_different_rows_lose_none_of_each_others_updates():
    table, accumulator = share(np.zeros((HEIGHT, WIDTH))), share(np.zeros(HEIGHT))
    run_workers(step_own_rows, table, accumulator, count=2)
    assert (view(accumulator) == STEPS).all()
    np.testing.assert_allclose(view(table), -LR * sum(np.arange(1, STEPS + 1) ** -0.5), rtol=1e-5)


def test_two_workers_reach_the_mrr_of_one_on_umls(data, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    one, two = (shared_tables.train(data / "umls", count, epochs=20)[0] for count in (1, 2))
    assert one > 0.9
    assert abs(two - one) < 0.02
