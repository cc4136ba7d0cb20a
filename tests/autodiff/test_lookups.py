"""Bags, dot products and torch's lookups, against torch's autograd."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from libraries import FLOATS, JAX, TOLERANCE, assert_close, assert_equal, dtype_of, host

import gradarray as ga

IDS, OFFSETS = [3, 0, 5, 3, 3, 1, 0, 5], [0, 0, 3, 4, 8]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def two_derivatives(f, arrays, lib):
    """The result of `f`, the gradients of a loss of it, and those of their squared norm."""

    def loss(arrays):
        xp = ga.array_namespace(*arrays)
        return xp.sum(xp.sin(f(*arrays)))

    def squares(arrays):
        return sum(ga.array_namespace(*arrays).sum(g * g) for g in ga.grad(loss)(arrays))

    arrays = list(map(lib.array, arrays))
    first = ga.grad(loss)(arrays)
    return [f(*arrays), *first, *ga.grad(squares)(arrays)]


def two_by_torch(f, arrays):
    arrays = [torch.tensor(x, requires_grad=True) for x in arrays]
    first = torch.autograd.grad(f(*arrays).sin().sum(), arrays, create_graph=True)
    return [f(*arrays), *first, *torch.autograd.grad(sum((g * g).sum() for g in first), arrays)]


def assert_agree(lib, ours, theirs, arrays):
    found = two_derivatives(ours, arrays, lib)
    for pair in zip(found, two_by_torch(theirs, arrays), strict=True):
        assert_close(*pair, 1e-10, 1e-10)
    return found


def bags_by_hand(table, weights, mode, padding):
    results = []
    for start, end in zip(OFFSETS, [*OFFSETS[1:], len(IDS)], strict=True):
        places = [i for i in range(start, end) if IDS[i] != padding]
        rows = table[[IDS[i] for i in places]]
        rows = rows if weights is None else rows * weights[places, None]
        results.append(getattr(rows, {"max": "amax"}.get(mode, mode) if places else "sum")(0))
    return torch.stack(results)


@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize(
    ("mode", "weighted"), [("sum", True), ("mean", True), ("mean", False), ("max", False)]
)
def test_bags_to_second_order(lib, mode, weighted, padding):
    found = assert_agree(
        lib,
        lambda t, w=None: ga.embedding_bag(
            t, IDS, OFFSETS, mode=mode, weights=w, padding_id=padding
        ),
        lambda t, w=None: bags_by_hand(t, w, mode, padding),
        [normal(6, 3), normal(8)][: 1 + weighted],
    )
    assert isinstance(found[1], ga.SparseRows)


@pytest.mark.parametrize("batch", [(4,), (), (2, 2)])
def test_dot_products_to_second_order(lib, batch):
    ids = np.random.default_rng(0).integers(6, size=(*batch, 3))
    found = assert_agree(
        lib,
        lambda t, q: ga.embedding_dot(t, ids.tolist(), q),
        lambda t, q: (t[ids] * q[..., None, :]).sum(-1),
        [normal(6, 5), normal(*batch, 5, seed=1)],
    )
    assert isinstance(found[1], ga.SparseRows)


def test_immutable_arrays():
    def loss(table):
        queries = ga.embedding_bag(table, [[0, 1], [2, 2]], mode="max")
        return ga.embedding_dot(table, [[1, 2], [0, 0]], queries).sum()

    assert_close(
        ga.grad(loss)(JAX.array(normal(3, 2), "float32")), ga.grad(loss)(normal(3, 2)), 1e-5
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [1, 7, 8, 61, 128, 1100])
@pytest.mark.parametrize("step", [1, 2])
def test_every_width_dtype_and_stride(each_lib, dtype, width, step):
    lib, ids = each_lib, np.random.default_rng(0).integers(20, size=(9, 4))
    table = lib.array(normal(20, width * step), dtype)[:, ::step]
    queries, weights = lib.array(normal(9, width), dtype), lib.array(normal(9, 4), dtype)
    rows, q, w = (x.astype("f8") for x in (host(table)[ids], host(queries), host(weights)))
    ids = lib.array(ids)
    for found, expected in [
        (ga.embedding_bag(table, ids), rows.mean(1)),
        (ga.embedding_bag(table, ids, mode="sum", weights=weights), (rows * w[..., None]).sum(1)),
        (ga.embedding_bag(table, ids, mode="max"), rows.max(1)),
        (ga.embedding_dot(table, ids, queries), (rows * q[:, None]).sum(-1)),
    ]:
        assert dtype_of(found) == dtype
        assert_close(found, expected, TOLERANCE[dtype], TOLERANCE[dtype] * abs(expected).max())
    _, pullback = ga.vjp(lambda p: ga.embedding_dot(p[0], ids, p[1]), [table, queries])
    for_table, for_queries = pullback(weights)
    dense = np.zeros((20, width))
    np.add.at(dense, host(ids), w[..., None] * q[:, None])
    for found, expected in [
        (for_table.to_dense(), dense),
        (for_queries, (rows * w[..., None]).sum(1)),
    ]:
        assert dtype_of(found) == dtype
        assert_close(found, expected, TOLERANCE[dtype], TOLERANCE[dtype] * abs(expected).max())


def test_the_first_maximum_gets_the_gradient_and_nan_wins(lib):
    table = lib.array([[1.0, np.inf, -np.inf], [1.0, np.nan, -np.inf], [0.0, np.nan, -np.inf]])
    value, pullback = ga.vjp(lambda t: ga.embedding_bag(t, [[0, 1, 2]], mode="max"), table)
    assert_equal(value, [[1, np.nan, -np.inf]])
    assert_equal(pullback(lib.array([[1.0, 2.0, 3.0]])), [[1, 0, 3], [0, 2, 0], [0, 0, 0]])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_without_ids_or_without_bags(lib, mode):
    table = lib.array(normal(3, 2))
    for shape in [(2, 0), (0, 2)]:
        ids = lib.array(np.zeros(shape, int))
        value, pullback = ga.vjp(lambda t, ids=ids: ga.embedding_bag(t, ids, mode=mode), table)
        assert_equal(value, np.zeros((shape[0], 2)))
        assert_equal(pullback(value).to_dense(), np.zeros((3, 2)))


@pytest.mark.parametrize("row_shape", [(), (2, 3)])
@pytest.mark.parametrize("mode", ["sum", "max"])
def test_tables_of_other_dimensions(lib, row_shape, mode):
    ids = [[[0, 2], [1, 3]], [[3, 3], [2, 1]]]
    assert_agree(
        lib,
        lambda t: ga.embedding_bag(t, ids, mode=mode),
        lambda t: getattr(t[torch.tensor(ids)], {"max": "amax"}.get(mode, mode))(2),
        [normal(4, *row_shape)],
    )


LOOKUPS = {
    "bag": lambda t, ids, w, q: ga.embedding_bag(t, ids, mode="sum") * q,
    "max": lambda t, ids, w, q: ga.embedding_bag(t, ids, mode="max") * q,
    "weighted": lambda t, ids, w, q: ga.embedding_bag(t, ids, mode="sum", weights=w),
    "dot": lambda t, ids, w, q: ga.embedding_dot(t, ids, q),
}


@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.parametrize("ids", [[[0, 1]], [[0, 1], [2, 0]]], ids=["unread row", "unused bag"])
def test_what_does_not_reach_the_result_contributes_nothing(each_lib, name, ids):
    def loss(arrays, ids):
        xp = ga.array_namespace(*arrays)
        table, weights, queries = map(xp.sqrt, arrays)
        found = LOOKUPS[name](table, ids, weights[: len(ids), :] - 1.5, queries[: len(ids), :])
        return xp.sum(found[0, :] if len(ids) > 1 else found)

    def arrays(last):
        table, other = [[1.0, 4.0], [9.0, 2.0], [last, last]], [[1.0, 4.0], [last, last]]
        return list(map(each_lib.array, (table, other, other)))

    with np.errstate(invalid="ignore"):
        found = ga.grad(loss)(arrays(-1.0), ids)
    for pair in zip(found, ga.grad(loss)(arrays(1.0), ids), strict=True):
        if pair[0] is not None:
            assert_close(*pair)


def test_a_zero_weight_still_reaches_its_row_but_padding_does_not():
    def loss(arrays):
        table, weights = map(np.sqrt, arrays)
        return ga.embedding_bag(table, [[0, 1, -1]], weights=weights - 1, padding_id=-1).sum()

    for_table, for_weights = ga.grad(loss)([np.array([[0.0], [4.0]]), np.array([[1.0, 4.0, 0.0]])])
    assert_equal(for_table, [[np.nan], [0.125]])
    assert_equal(for_weights, [[0, 0.25, 0]])


def test_a_table_that_is_refilled_before_the_backward_pass_is_noticed():
    table = normal(2000, 8)
    _, pullback = ga.vjp(lambda p: ga.embedding_dot(p[0], [[1, 2]], p[1]), [table, normal(1, 8)])
    table += 1
    with pytest.raises(ga.InvalidArgumentError, match="was changed after it was used"):
        pullback(np.ones((1, 2)))


def test_results_do_not_depend_on_the_threads(restore_threads):
    params = [normal(3000, 64).astype("f4"), normal(900, 64).astype("f4")]
    ids = np.random.default_rng(0).integers(3000, size=(900, 10))

    def loss(p):
        return np.sum(np.sin(ga.embedding_dot(p[0], ids, p[1] + ga.embedding_bag(p[0], ids))))

    found = []
    for threads in (1, 3):
        ga.set_num_threads(threads)
        value, grads = ga.value_and_grad(loss)(params)
        found.append([value, grads[0].to_dense(), grads[1]])
    for pair in zip(*found, strict=True):
        assert_equal(*pair)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: ga.embedding_dot(t, [[0, 4]], t[:1]), "row index 4"),
        (lambda t: ga.embedding_dot(t, [[0, 1]], t[:2]), r"queries must have shape \(1, 2\)"),
        (lambda t: ga.embedding_dot(t[0], [[0]], t[:1]), "two dimensions"),
        (lambda t: ga.embedding_dot(t, 0, t[0]), "at least one dimension"),
        (lambda t: ga.embedding_dot(t, [[0]], np.ones((1, 2), int)), "floating-point"),
        (lambda t: ga.embedding_bag(t, [[0]], mode="min"), "mode must be"),
        (lambda t: ga.embedding_bag(t, [[0]], mode="max", weights=t[:1, :1]), "not 'max'"),
        (lambda t: ga.embedding_bag(t, [[0, 1]], weights=t[0]), "shape of ids"),
        (lambda t: ga.embedding_bag(t, [0, 1], [1]), "start at 0"),
        (lambda t: ga.embedding_bag(t, [0, 1], []), "start at 0"),
        (lambda t: ga.embedding_bag(t, [0, 1], [0, 2, 1]), "never decrease"),
        (lambda t: ga.embedding_bag(t, [0, 1], [0, 3]), "offsets has row index 3"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ga.InvalidArgumentError, ga.RowIndexError), match=message):
        call(np.ones((4, 2)))


FLAT, SQUARE = torch.tensor(IDS), torch.tensor(IDS).reshape(2, 4)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("function", "ids", "options"),
    [
        (F.embedding, SQUARE, {}),
        (F.embedding, SQUARE, {"padding_idx": -3}),
        (F.embedding_bag, SQUARE, {}),
        (F.embedding_bag, SQUARE, {"mode": "max", "padding_idx": 0}),
        (F.embedding_bag, FLAT, {"offsets": torch.tensor(OFFSETS), "padding_idx": -3}),
        (F.embedding_bag, FLAT, {"offsets": torch.tensor(OFFSETS), "include_last_offset": True}),
        (
            F.embedding_bag,
            SQUARE,
            {"mode": "sum", "per_sample_weights": torch.tensor(normal(2, 4))},
        ),
    ],
)
def test_torch_functional(function, ids, options, sparse):
    table = torch.tensor(normal(6, 3), requires_grad=True)
    expected = function(ids, table, **options).sin().sum()
    value, found = ga.value_and_grad(
        lambda t: function(ids, t, sparse=sparse, **options).sin().sum()
    )(table)
    assert isinstance(found, ga.SparseRows) == sparse
    assert_close(value, expected, 1e-12)
    assert_close(found, *torch.autograd.grad(expected, table), 1e-12, 1e-15)
    if "padding_idx" not in options:
        ga.check_grads(
            lambda t: function(ids, t, sparse=sparse, **options).sin().sum(),
            table.detach(),
            order=2,
        )


@pytest.mark.parametrize("option", [{"max_norm": 1.0}, {"scale_grad_by_freq": True}])
def test_torch_options_that_are_no_derivative_are_refused(option):
    with pytest.raises(ga.NotDifferentiableError, match=next(iter(option))):
        ga.grad(lambda t: F.embedding(FLAT, t, **option).sum())(torch.ones(6, 2))


def squared_rows(lib, rows=(2, 0, 2), shape=(4, 3), **options):
    ids = lib.array(np.array(rows))

    @ga.custom_vjp
    def function(table):
        return ga.embedding(table, [2, 0, 2]) ** 2

    def backward(table, g):
        return (ga.SparseRows(ids, g * ga.embedding(table, [2, 0, 2]) * 2, shape),)

    function.defvjp(lambda table: (ga.embedding(table, [2, 0, 2]) ** 2, table), backward, **options)
    return function


def test_a_custom_sparse_gradient_stays_sparse(lib):
    function = squared_rows(lib, sparse=True)
    found = assert_agree(
        lib,
        lambda t: function(t) + ga.embedding(t, [1, 1, 0]),
        lambda t: t[[2, 0, 2]] ** 2 + t[[1, 1, 0]],
        [normal(4, 3)],
    )
    assert isinstance(found[1], ga.SparseRows)


def test_a_custom_sparse_gradient_is_checked(each_lib):
    def gradient(**options):
        rows, pullback = ga.vjp(squared_rows(each_lib, **options), each_lib.array(normal(4, 3)))
        return pullback(rows)

    assert not isinstance(gradient(), ga.SparseRows)
    with pytest.raises(ga.RowIndexError, match="row index 4"):
        gradient(rows=(0, 1, 4), sparse=True)
    with pytest.raises(ga.InvalidArgumentError, match=r"must have shape \(4, 3\)"):
        gradient(shape=(5, 3), sparse=True)
