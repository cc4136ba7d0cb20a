"""`save(base=...)`: what it writes, and the chains that it makes."""

import itertools
import json
import math
import os
import shutil
import sys
import threading
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from libraries import assert_equal
from processes import python
from snapshots import assert_same, snapshot

import gradarray as ga
from gradarray._checkpoint import container, regions

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_holds(path, expected):
    loaded = np.full_like(expected, 7)
    ga.load(path, params=loaded)
    assert loaded.tobytes() == expected.tobytes()


def new_table(height=500):
    return np.random.default_rng(0).random((height, 16), "f4")


def test_regions_overlap_as_sets_do():
    axes = [range(a, b, c) for a in (0, 1, 5) for b in (0, 6, 23) for c in (1, 2, 3, 4, 6)]
    for a, b in itertools.product(axes, axes):
        (in_a,), (in_b,) = regions.overlap((a,), (b,)) or ((range(0),), (range(0),))
        assert [a[i] for i in in_a] == [b[i] for i in in_b] == sorted(set(a) & set(b))


@pytest.mark.parametrize(
    "shape", [(300_000, 4), (1_200_000,), (150_000, 3, 3), (3, 400, 1000), (2, 600_000)]
)
def test_a_hundredth_changed_takes_under_a_fiftieth(shape):
    rng = np.random.default_rng(0)
    table = rng.random(shape, "f4")
    ga.save("base", params=table)
    rows = table.reshape(-1, shape[-1] if shape[-1] <= 1000 else 1)
    rows = table if len(table) > 100 else rows
    rows[rng.choice(len(rows), len(rows) // 100, replace=False)] += 1
    ga.save("next", params=table, base="base")
    assert os.path.getsize("next") < 0.02 * table.nbytes
    assert_holds("next", table)


def test_training_resumes_from_any_link(lib):
    def new_run():
        table, w = lib.array(new_table(), "float32"), lib.array([1.0, 2.0], "float32")
        return ga.combine(ga.RowAdagrad({"t": table}), ga.Adam({"w": w}))

    opt, expected = new_run(), []
    for step in range(4):
        rows = ga.SparseRows([step, 499], lib.array(np.ones((2, 16)), "float32"), (500, 16))
        opt.step({"t": rows, "w": lib.array([1.0, step], "float32")})
        base = str(step - 1) if step else None
        ga.save(str(step), params=opt.params, optimizer=opt, extra=step, base=base)
        expected.append(snapshot(opt))
    assert os.path.getsize("3") < os.path.getsize("0") / 10
    for step in range(4):
        opt = new_run()
        assert ga.load(str(step), params=opt.params, optimizer=opt) == step
        assert_same(snapshot(opt), expected[step])


def test_bits_are_compared():
    table = np.zeros((100, 2), "f4")
    table[:50] = math.nan
    ga.save("base", params=table)
    table[60, 0] = -0.0
    table.view("u4")[3, 1] += 1  # another NaN
    ga.save("next", params=table, base="base")
    assert safetensors.numpy.load_file("next")["params/x/offsets"].tolist() == [3, 60]
    assert_holds("next", table)


def test_arrays_may_come_go_grow_shrink_and_change_form():
    rng, table = np.random.default_rng(0), new_table(70_000)
    states = [
        {"t": table[:60_000], "a": np.ones(3), "n": np.array(1)},
        {"t": table, "a": np.ones(3, "f4"), "n": np.array(2), "e": np.ones((0, 2))},
        {"t": table[:100], "a": np.ones((3, 1), "f4"), "e": np.ones((4, 2))},
        {"t": np.concatenate([table[:100], rng.random((9, 16), "f4")]), "n": np.array([True])},
        {"t": np.asfortranarray(table[:109]), "a": np.ones(3), "n": np.array([True])},
    ]
    for step, state in enumerate(states):
        ga.save(str(step), params=state, base=str(step - 1) if step else None)
    assert os.path.getsize("1") < 1.1 * table[60_000:].nbytes
    for step, state in enumerate(states):
        ga.load(str(step), params=(loaded := {n: np.zeros_like(a) for n, a in state.items()}))
        assert_same(loaded, state)


def test_sparse_gradients_and_lbfgs_go_through_a_base():
    def saved(values):
        return {"t": ga.SparseRows(np.arange(len(values)), np.array(values), (9,))}

    x = np.array([3.0, -2.0, 1.0])
    opt = ga.LBFGS(x, max_iter=2)
    ga.save("base", params=x, optimizer=opt, gradients=saved([1.0, 2.0]))
    opt.step(ga.value_and_grad(lambda x: (x**4).sum()))
    ga.save("next", params=x, optimizer=opt, gradients=saved([1.0, 2.0, 3.0]), base="base")
    resumed, grads = ga.LBFGS(np.zeros(3)), ga.Gradients()
    ga.load("next", optimizer=resumed)
    ga.load("next", gradients=grads)
    assert_same(resumed.state_dict(), opt.state_dict())
    assert_equal(grads["t"].values, [1, 2, 3])


@pytest.mark.parametrize("names", ["a", "ab", "abc", "abbb", "abcb", "abcdc"])
def test_saving_over_the_chain_keeps_every_name_loadable(names):
    table, expected, last = new_table(), {}, None
    for step, name in enumerate(names * 3):
        table[step] += 1
        ga.save(name, params=table, base=last, extra=step)
        expected[name], last = (table.copy(), step), name
        # Only those that the new base does not reach can have lost theirs.
        for other in expected if len(set(names)) == len(names) else [name]:
            assert_holds(other, expected[other][0])
            assert ga.load(other) == expected[other][1]
    assert sorted(os.listdir()) == sorted(set(names))


def test_saving_over_its_own_base_stays_small():
    table = new_table()
    ga.save("full", params=table)
    ga.save("latest", params=table, base="full")
    for row in range(3):
        table[row] = 0
        ga.save("latest", params=table, base=Path("latest").absolute())
    assert os.path.getsize("latest") < table.nbytes / 10
    assert_holds("latest", table)


@pytest.mark.parametrize("failing_write", [0, 1])
def test_a_failed_save_over_an_ancestor_loses_nothing(monkeypatch, failing_write):
    tables = {name: new_table() for name in "abc"}
    for row, (name, base) in enumerate(zip("abc", [None, "a", "b"], strict=True)):
        tables[name][row] = 0
        ga.save(name, params=tables[name], base=base)
    write, calls = container.write, itertools.count()

    def fail_once(*arguments):
        if next(calls) == failing_write:
            raise OSError("no space")
        return write(*arguments)

    monkeypatch.setattr(container, "write", fail_once)
    with pytest.raises(OSError, match="no space"):
        ga.save("a", params=new_table(), base="c")
    for name, table in tables.items():
        assert_holds(name, table)


def test_a_chain_may_be_longer_than_the_files_that_stay_open(monkeypatch):
    monkeypatch.setattr(container, "_MOST_OPEN_FILES", 3)
    table = new_table()
    for step in range(12):
        table[step % 5] += 1
        ga.save(str(step), params=table, base=str(step - 1) if step else None)
    assert_holds("11", table)


def test_a_chain_moves_with_its_folder():
    table = new_table()
    os.makedirs("run/later")
    ga.save("run/base", params=table)
    table[1] = 0
    ga.save("run/later/next", params=table, base="run/base")
    os.rename("run", "moved")
    assert_holds("moved/later/next", table)


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_chain_may_be_links_into_a_cache():
    tables = {name: new_table() for name in "abcd"}
    for row, table in enumerate(tables.values()):
        table[row] = 0
    os.makedirs("run/cache")
    for name, base in zip("abc", [None, "run/a", "run/b"], strict=True):
        ga.save(f"run/{name}", params=tables[name], base=base)
    for name in "abc":
        os.rename(f"run/{name}", f"run/cache/hash of {name}")
        os.symlink(f"cache/hash of {name}", f"run/{name}")
    ga.save("d", params=tables["d"], base="run/c")
    assert_holds("d", tables["d"])
    ga.save("run/a", params=tables["d"], base="run/c")
    for name, table in zip("abc", "dbc", strict=True):
        assert_holds(f"run/{name}", tables[table])


def forge_checksum(path, checksum):
    """Change the last four bytes of a file, so that its CRC-32 is the one given."""
    data = bytearray(Path(path).read_bytes())
    data[34:42], data[-4:] = b"00000000", bytes(4)
    # A CRC is linear, so the bytes follow from elimination over each bit's effect.
    start, basis = zlib.crc32(data[:-4]), []

    def reduced(effect, bits):
        for other, other_bits in basis:
            if effect ^ other < effect:
                effect, bits = effect ^ other, bits ^ other_bits
        return effect, bits

    for bit in (1 << i for i in range(32)):
        effect = zlib.crc32(bit.to_bytes(4, "little"), start) ^ zlib.crc32(data)
        basis.append(reduced(effect, bit))
    data[-4:] = reduced(zlib.crc32(data) ^ int(checksum, 16), 0)[1].to_bytes(4, "little")
    data[34:42] = checksum
    Path(path).write_bytes(data)


@pytest.mark.parametrize("link", ["0", "1"])
@pytest.mark.parametrize("fault", ["missing", "damaged", "changed", "other form", "same checksum"])
def test_a_bad_base_is_refused(link, fault):
    table = new_table()
    for step in range(3):
        table[step] = 0
        ga.save(str(step), params=table, base=str(step - 1) if step else None)
    data = Path(link).read_bytes()
    if fault == "missing":
        os.remove(link)
    elif fault == "damaged":
        Path(link).write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    else:
        ga.save(link, params=table.ravel() if fault == "other form" else table + 1)
    if fault == "same checksum":
        forge_checksum(link, data[34:42])
        ga.load(link)
    message, target = fault if fault in ("missing", "damaged") else "changed", np.zeros_like(table)
    for attempt in (
        ga.load,
        ga.warm_start,
        lambda base, params: ga.save("3", params=params, base=base),
    ):
        with pytest.raises(ga.CheckpointError, match=f"base '.*{link}'.*{message}"):
            attempt("2", params=target)
    assert not target.any()
    assert not os.path.exists("3")


def test_a_chain_that_leads_to_itself_is_refused():
    ga.save("a", params=np.ones(9))
    ga.save("b", params=np.ones(9), base="a")
    shutil.copy("b", "a")
    with pytest.raises(ga.CheckpointError, match="changed"):
        ga.load("b")


def test_a_flipped_byte_is_caught_by_load_and_by_save():
    table = np.ones((9, 2), "f4")
    ga.save("base", params=table)
    table[4] = 0
    ga.save("next", params=table, base="base")
    whole = Path("next").read_bytes()
    for i in range(0, len(whole), 7):
        Path("next").write_bytes(whole[:i] + bytes([whole[i] ^ 1 << i % 8]) + whole[i + 1 :])
        with pytest.raises(ga.CheckpointError):
            ga.load("next", params=table)
        with pytest.raises(ga.CheckpointError):
            ga.save("later", params=table, base="next")


def test_a_program_can_save_as_it_ends():
    ga.save("base", params=np.zeros(9))
    code = """
import atexit, numpy as np, gradarray as ga
atexit.register(lambda: ga.save("next", params=np.arange(9.0), base="base"))
"""
    python(code, PYTHONPATH=str(Path(ga.__file__).parents[1]))
    assert_holds("next", np.arange(9.0))


def test_the_base_is_checked_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    ga.save("base", params=np.zeros(9))
    ga.save("next", params=np.arange(9.0), base="base")
    assert_holds("next", np.arange(9.0))
    Path("base").write_bytes(Path("base").read_bytes()[:-1] + b"x")
    with pytest.raises(ga.CheckpointError, match="damaged"):
        ga.save("later", params=np.zeros(9), base="next")


def test_bad_arguments():
    with pytest.raises(FileNotFoundError):
        ga.save("a", params=np.ones(1), base="a")
    with pytest.raises(ga.InvalidArgumentError, match="base must be a file's name"):
        ga.save("a", params=np.ones(1), base=True)
    with pytest.raises(ga.CheckpointError, match="folder without"):
        ga.save("a", params=np.ones(1), base=".")
    assert not os.listdir()


def test_no_second_copy_in_memory():
    table = np.zeros((3_000_000, 8), "f4")
    ga.save("base", params=table)
    table[::3] = 1
    tracemalloc.start()
    ga.save("next", params=table, base="base")
    ga.load("next", params=table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes / 4


def test_changes_have_a_version_that_older_releases_refuse():
    ga.save("base", params=np.ones(9))
    ga.save("next", params=np.ones(9), base="base")
    with safetensors.safe_open("next", "np") as file:
        assert (file.metadata()["gradarray"], file.keys()) == ("3", [])


def test_version_3_chains_always_load():
    """The files are never regenerated. The extra data of each holds every value that was saved."""
    for name in ("first", "second", "third"):
        path = FIXTURES / "checkpoint_v3_chain" / f"{name}.safetensors"
        params = {n: np.zeros_like(a, "f4") for n, a in ga.load(path)["params"].items()}
        extra = ga.load(path, params=params, optimizer=(opt := ga.RowAdagrad(params)))
        assert json.loads(json.dumps(snapshot(opt), default=np.ndarray.tolist)) == extra
