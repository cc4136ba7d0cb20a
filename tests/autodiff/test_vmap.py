"""vmap against a Python loop: axes, trees, indices, writes, nesting and refusals."""

import itertools
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
import torch
from libraries import NUMPY, TORCH, assert_close, dtype_of, host

import gradarray as ga
import gradarray.numpy as gnp

rng = np.random.default_rng(0)
X, W, CUBE = rng.normal(size=(5, 3)), rng.normal(size=(3, 4)), rng.normal(size=(5, 3, 4, 2))
LABELS, IDS = np.array([0, 3, 1, 3, 2]), rng.integers(3, size=(5, 2))


def dense(x):
    return host(x.to_dense() if isinstance(x, ga.SparseRows) else x)


def loop(f, *batches):
    rest = (...,) if type(batches[0]).__module__.startswith("array_api") else ()
    count = batches[0].shape[0]
    return np.stack([dense(f(*(x[(row, *rest)] for x in batches))) for row in range(count)])


def like_a_loop(f, *batches):
    found = ga.vmap(f)(*batches)
    assert_close(found, loop(f, *batches), 1e-6 if "32" in dtype_of(found) else 1e-10, 1e-12)
    return found


def loss(w, x, label):
    xp = ga.array_namespace(w, x)
    return ga.cross_entropy(ga.relu(xp.tanh(xp.matmul(x, w)) + 0.5), label) + xp.sum(w * w)


def test_axes_and_trees():
    def f(tree, scale, *, shift):
        return {"sum": tree["a"] + tree["b"][0] * scale + shift, "none": None}, scale

    tree = {"a": X.T, "b": [2 * X.T]}
    found, scale = ga.vmap(f, (1, None), (-1, None))(tree, 3.0, shift=1.0)
    assert_close(found["sum"], 7 * X.T + 1)
    assert (found["none"], scale) == (None, 3.0)


def test_a_result_that_all_examples_share_is_repeated(each_lib):
    w = each_lib.array(W)
    same, number = ga.vmap(lambda x: (w, 2.0))(each_lib.array(X))
    same[0, ...] = 0
    assert_close(same, np.stack([0 * W, *[W] * 4]))
    assert_close(number, np.full(5, 2.0))


def test_batches_of_no_example_and_of_one():
    gradients = ga.vmap(ga.grad(loss), (None, 0, 0))
    assert gradients(W, X[:0], LABELS[:0]).shape == (0, 3, 4)
    assert_close(gradients(W, X[:1], LABELS[:1])[0], ga.grad(loss)(W, X[0], LABELS[0]))


def test_gradients_of_each_example_and_of_all(each_lib):
    w, x, labels = map(each_lib.array, (W, X, LABELS))
    each = loop(lambda x, label: ga.grad(loss)(w, x, label), x, labels)
    assert_close(ga.vmap(ga.grad(loss), (None, 0, 0))(w, x, labels), each, 1e-10)

    def total(w):
        return ga.array_namespace(w).sum(ga.vmap(lambda x, label: loss(w, x, label))(x, labels))

    assert_close(ga.grad(total)(w), each.sum(0), 1e-10)
    ga.check_grads(total, w, order=2)
    assert_close(ga.jvp(total, w, w)[1], np.sum(each * W), 1e-10)
    along = ga.vmap(lambda x, label: ga.jvp(lambda w: loss(w, x, label), w, w)[1])(x, labels)
    assert_close(along, np.sum(each * W, (1, 2)), 1e-10)


def test_the_gradient_of_per_example_gradients(each_lib):
    w, x, labels = map(each_lib.array, (W, X, LABELS))

    def squared_norms(w):
        each = ga.vmap(ga.grad(loss), (None, 0, 0))(w, x, labels)
        return ga.array_namespace(w).sum(each * each)

    ga.check_grads(squared_norms, w)


def test_a_traced_python_float(each_lib):
    x = each_lib.array(X)

    def f(a, x):
        return ga.array_namespace(x).sum(a * a * x)

    assert_close(ga.vmap(ga.grad(f), (None, 0))(2.0, x), 4 * X.sum(1))
    total = ga.grad(lambda a: ga.array_namespace(x).sum(ga.vmap(lambda x: f(a, x))(x)))(2.0)
    assert total == pytest.approx(4 * X.sum())


def test_nested_batches(each_lib):
    x, w = each_lib.array(X), each_lib.array(W.T)
    xp = ga.array_namespace(x)

    def table(x, w):
        return ga.vmap(lambda a: ga.vmap(lambda b: xp.sin(a @ b) * b[0] + a[1])(w))(x)

    assert_close(table(x, w), np.sin(X @ W) * W[0] + X[:, 1:2], 1e-10)
    ga.check_grads(lambda both: table(*both), [x, w], order=2)
    inner = ga.vmap(ga.grad(lambda w, a: xp.sum(ga.vmap(lambda b: xp.sin(a @ b))(w))), (None, 0))
    assert_close(inner(w, x), np.cos(X @ W)[..., None] * X[:, None], 1e-10)


def test_what_an_example_leaves_out_contributes_nothing():
    def root(w, x):
        return np.where(x > 0, np.sqrt(w * x), 0)

    x = np.array([-1.0, 4.0])
    with np.errstate(invalid="ignore"):
        assert ga.vmap(ga.grad(root), (None, 0))(np.array(1.0), x).tolist() == [0, 1]
        assert ga.grad(lambda w: ga.vmap(root, (None, 0))(w, x).sum())(np.array(1.0)) == 1
        assert ga.grad(lambda w: ga.vmap(lambda x: np.sqrt(w * x))(x)[1])(np.array(1.0)) == 1


ITEMS = [1, slice(None), slice(1, None), None, ..., "each", "one", "shared"]


@pytest.mark.parametrize("lib", [NUMPY, TORCH], ids=str)
def test_indices_of_every_kind(lib):
    indices = [i for n in (1, 2, 3, 4) for i in itertools.product(ITEMS, repeat=n)]
    indices = [i for i in indices if i.count(...) < 2 and len(i) - i.count(None) - i.count(...) < 4]
    x, each, one = (
        lib.array(CUBE),
        lib.array(np.array([[0, 1], [1, 0]] * 3)[:5]),
        lib.array(LABELS % 2),
    )
    shared = lib.array(np.array([1, 0]))
    for choice in np.random.default_rng(0).choice(len(indices), 120, replace=False):

        def read(x, each, one, items=indices[choice]):
            arrays = {"each": each, "one": one, "shared": shared}
            index = tuple(arrays[i] if isinstance(i, str) else i for i in items)
            written = x * 1
            written[index] = x[index] ** 2
            return ga.array_namespace(x).concat([x[index].reshape(-1), written.reshape(-1)])

        like_a_loop(read, x, each, one)
        if choice % 4 == 0:
            like_a_loop(ga.grad(lambda *args, read=read: (read(*args) ** 2).sum()), x, each, one)


def test_integers_and_booleans(each_lib):
    w, ids, x = map(each_lib.array, (W, IDS, X))
    xp = ga.array_namespace(w)
    assert_close(ga.vmap(lambda w, i: xp.take(w, i, axis=0), (None, 0))(w, ids), W[IDS])
    assert_close(ga.vmap(lambda w, i: w[i[0], i[1]], (None, 0))(w, ids), W[IDS[:, 0], IDS[:, 1]])
    like_a_loop(lambda x, mask: xp.where(mask, x, 0.0), x, x > 0)
    like_a_loop(lambda x, i: xp.sum(i % 2) + xp.argmax(x) + xp.argsort(x)[0], x, ids)
    like_a_loop(lambda x, i: ga.grad(lambda x: xp.sum(xp.take(x * x, i)))(x), x, ids)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda t, i: ga.embedding(t, i, padding_id=0),
        lambda t, i: ga.embedding_bag(t, i, padding_id=0),
        lambda t, i: ga.embedding_bag(t, i, mode="max", padding_id=1),
        lambda t, i: ga.embedding_bag(t, i, mode="sum", weights=t[0, :2], padding_id=2),
        lambda t, i: ga.embedding_bag(t, i, [0, 1]),
        lambda t, i: ga.embedding_dot(t, i, t[1, :]),
    ],
)
def test_lookups(each_lib, look_up):
    table, ids = each_lib.array(W), each_lib.array(IDS)
    xp = ga.array_namespace(table)

    def f(table, ids):
        return xp.sum(xp.sin(look_up(table, ids)))

    like_a_loop(lambda ids: look_up(table, ids), ids)
    each = like_a_loop(lambda ids: ga.grad(f)(table, ids), ids)
    total = ga.grad(lambda table: xp.sum(ga.vmap(f, (None, 0))(table, ids)))(table)
    assert_close(dense(total), host(each).sum(0), 1e-10)


def test_a_shared_table_keeps_a_sparse_gradient():
    rows = ga.grad(lambda t: ga.vmap(lambda i: ga.embedding(t, i))(IDS).sum())(np.ones((10**6, 1)))
    assert sorted(rows.indices) == sorted(IDS.ravel())
    with pytest.raises(ga.RowIndexError):
        ga.vmap(lambda i: ga.embedding(W, i))(LABELS)


def written(x):
    y = x * 2
    view, first, total = y[1:], y[0], y.sum()
    before = total
    view *= x[:2]
    y[0] = x[1]
    y[y < -1] = 0.5
    total += 1
    return y * first + before * total


@pytest.mark.parametrize("lib", [NUMPY, TORCH], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_writes_and_views(lib, axis):
    x, given = lib.array(X), lib.array(np.moveaxis(X, 0, axis))
    gradient = ga.grad(lambda x: written(x).sum())
    assert_close(ga.vmap(written, axis)(given), loop(written, x))
    assert_close(ga.vmap(gradient, axis)(given), loop(gradient, x))
    total = ga.grad(lambda x: ga.vmap(written, axis)(x).sum())(given)
    assert_close(np.moveaxis(host(total), axis, 0), loop(gradient, x))


def test_a_batched_value_written_to_a_traced_array():
    def f(w, x):
        y = w * 2
        y[0] = y[1] * x[0]
        y += x
        return np.sum(y**3)

    each = like_a_loop(lambda x: ga.grad(f)(W[:, 0], x), X)
    assert_close(ga.grad(lambda w: ga.vmap(f, (None, 0))(w, X).sum())(W[:, 0]), each.sum(0))


def sorted_in_place(x):
    y = x.copy()
    y.sort()
    np.add.at(y, [0, 0], x[:2])
    return y


@pytest.mark.parametrize(
    "f",
    [
        lambda x: gnp.array([[x[0], 1.0], [x[1], x[2]]]),
        lambda x: np.histogram(x, 2, (-3, 3))[0],
        lambda x: np.unwrap(9 * x) + np.add.reduce(x) + np.searchsorted([0.0, 1.0], x),
        lambda x: x.dot(W) + W.T @ x + np.einsum("i,ij", x, W) + np.linalg.norm(x),
        lambda x: scipy.special.erf(x) + scipy.special.gammaln(x * x),
        lambda x: scipy.sparse.csr_array(W.T) @ x,
        lambda x: np.median((x * 9).astype(int)) + np.mean(x > 0) + len(x) + x.size,
        lambda x: np.multiply(x, 2, out=np.zeros_like(x)) + sum(x),
        lambda x: np.float32(2) * x.astype(np.float32) * [1, 2, 3],
        lambda x: x.clip(0) + np.diff(x > 0, prepend=False),
        lambda x: np.ones_like(x, shape=(2, 3)) * x,
        sorted_in_place,
    ],
)
def test_numpy_as_it_is_written(f):
    assert like_a_loop(f, X).dtype == f(X[0]).dtype


@pytest.mark.parametrize(
    "f",
    [
        torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU(True))
        .double()
        .requires_grad_(False),
        lambda x: x.float() * x.sum() + x.max(0).indices + x.argmax(dim=0),
        lambda x: x.view(3, 1).expand(3, 2).t().softmax(-1).add(x, alpha=2),
        lambda x: torch.ones(3, dtype=x.dtype) / x + torch.arange(4.0)[x.argmax()],
        lambda x: x.clone().mul_(2).masked_fill_(x > 0, 1) + x.new_zeros(3).add_(x),
        lambda x: (y := x.clone(), y.narrow(0, 1, 2).mul_(3))[0],
        lambda x: torch.nn.functional.one_hot(x.argmin(), 3) + (x > 0).sum(),
    ],
)
def test_torch_as_it_is_written(f):
    x = torch.tensor(X)
    assert like_a_loop(f, x).dtype == f(x[0]).dtype


def test_torch_autograd_sees_through():
    w = torch.tensor(W, requires_grad=True)
    ga.vmap(lambda x: torch.tanh(x @ w))(torch.tensor(X)).sum().backward()
    assert_close(w.grad, X.T @ (1 - np.tanh(X @ W) ** 2), 1e-10)


@ga.custom_vjp
def solved(a, b):
    return scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b)


def solved_backward(residuals, g):
    a, y = residuals
    h = scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), g, trans=1)
    return -np.outer(h, y), h


solved.defvjp(lambda a, b: (y := solved(a, b), (a, y)), solved_backward)


@ga.custom_vjp
def product(a, b):
    return a @ b


product.defvjp(lambda a, b: (a @ b, (a, b)), lambda ab, g: (np.outer(g, ab[1]), g @ ab[0]))


def stepped(a, b):
    return np.tanh(a @ np.sin(b))


@pytest.mark.parametrize(
    "inner",
    [solved, product, ga.remat(stepped), ga.jit(stepped), ga.remat(ga.jit(stepped))],
    ids=["opaque custom_vjp", "custom_vjp", "remat", "jit", "remat of jit"],
)
def test_nests_with_the_other_transforms(inner):
    a = W[:, :3]

    def f(a, b):
        return np.sum(inner(a, b) ** 2)

    like_a_loop(lambda b: f(a, b), X)
    each = like_a_loop(lambda b: ga.grad(f)(a, b), X)

    def total(a):
        return ga.vmap(f, (None, 0))(a, X).sum()

    for outer in (total, ga.remat(total)):
        assert_close(ga.grad(outer)(a), each.sum(0), 1e-9)
    for g in (lambda a: inner(a, X[0]), lambda a: inner(a[0] + 3 * np.eye(3), X[0])):
        pullback = ga.vjp(g, a)[1]
        assert_close(ga.jacobian(g)(a), loop(pullback, np.eye(3)), 1e-9)
    tall = ga.jacobian(lambda s: inner(a * s, X[0]))(1.0)
    assert_close(tall, (inner(a * (1 + 1e-7), X[0]) - inner(a, X[0])) / 1e-7, 1e-4)


def test_a_tape_inside_and_outside():
    def gradient(x, label):
        tape = ga.Tape()
        return tape.backward(loss(tape.watch({"w": W})["w"], x, label))["w"]

    each = like_a_loop(gradient, X, LABELS)
    tape = ga.Tape()
    w = tape.watch({"w": W})["w"]
    assert_close(tape.backward(ga.vmap(loss, (None, 0, 0))(w, X, LABELS).sum())["w"], each.sum(0))


@pytest.mark.parametrize("lib", [NUMPY, TORCH], ids=str)
def test_is_compiled_whole(lib):
    mapped = ga.vmap(ga.grad(loss), (None, 0, 0))

    def total(w, x, labels):
        return ga.vmap(loss, (None, 0, 0))(w, x, labels).sum()

    fast, fast_total = ga.vmap(ga.grad(ga.jit(loss)), (None, 0, 0)), ga.grad(ga.jit(total))
    for scale in (1, 2):
        args = list(map(lib.array, (W * scale, X - scale, (LABELS + scale) % 4)))
        assert_close(fast(*args), mapped(*args), 1e-10)
        assert_close(fast_total(*args), mapped(*args).sum(0), 1e-10)
    for compiled in (fast, fast_total):
        assert compiled.explain().count("made because") == 1
        assert "in Python: nothing" in compiled.explain()


def test_a_loop_is_one_call_under_jit():
    mapped = ga.vmap(lambda x: np.unwrap(9 * x))
    fast = ga.jit(mapped)
    for x in (X, X + X * X):
        assert_close(fast(x), mapped(x))
    assert fast.explain().count("made because") == 1


@pytest.mark.parametrize("lib", [NUMPY, TORCH], ids=str)
def test_a_jitted_function_that_closes_over_the_batch(lib):
    held = {}
    fast = ga.jit(lambda w: held["x"] @ w)

    def f(x):
        held["x"] = x
        return fast(lib.array(W))

    with warnings.catch_warnings(action="ignore"):
        for x in (X, 2 * X, 3 * X):
            assert_close(ga.vmap(f)(lib.array(x)), x @ W)


def add_to_shared(x):
    total = np.zeros(3)
    total += x


def add_to_argument(x):
    x += 1
    return x.sum()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ga.vmap(lambda x: x if x[0] > 0 else -x)(X), "an if or while"),
        (lambda: ga.vmap(lambda x: x[x > -9])(X), "a mask"),
        (lambda: ga.vmap(ga.grad(lambda x: x[x > -9].sum()))(X), "a mask"),
        (lambda: ga.vmap(np.unique)(X), "length of a result"),
        (lambda: ga.vmap(np.trim_zeros)(np.eye(3)[:, :2]), "shape of a result"),
        (lambda: ga.vmap(lambda x: float(x[0]))(X), "Python number"),
        (lambda: ga.vmap(lambda i: W[i])(IDS), "pass a table"),
        (lambda: ga.vmap(add_to_shared)(X), "all examples share"),
        (lambda: ga.vmap(lambda x: np.copyto(np.zeros(3), x))(X), "all examples share"),
        (lambda: ga.vmap(lambda x: torch.zeros(3).add_(x))(torch.ones(2, 3)), "all examples share"),
        (lambda: ga.grad(lambda x: ga.vmap(add_to_argument)(x).sum())(X), "writes to a traced"),
        (lambda: ga.vmap(np.add)(X, W), "5 examples, but an array in argument 1 has 3"),
        (lambda: ga.vmap(np.add)(X, 1.0), "a float in argument 1"),
        (lambda: ga.vmap(np.sin, 2)(X), r"axis 2 of shape \(5, 3\)"),
        (lambda: ga.vmap(np.sin, None)(X), "names none"),
        (lambda: ga.vmap(np.sin, (0, 0))(X), "2 entries, but there are 1"),
        (lambda: ga.vmap(np.sin, 0, None)(X), "depends on the batch"),
        (lambda: ga.vmap(np.sin, "0"), "in_axes"),
        (lambda: ga.vmap(repr)(X), "must return arrays"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ga.GradArrayError, match=message):
        call()


def test_a_batched_value_that_is_written_outside_is_refused():
    def loss(x):
        total = x * 0
        ga.vmap(lambda row: (total.__setitem__(0, row.sum() * x[1]), row)[1])(np.ones((3, 2)))
        return total.sum()

    with pytest.raises(ga.InvalidArgumentError, match="return that value"):
        ga.grad(loss)(np.ones(2))
