"""A `Watch` reports each change that a function could see, and nothing else."""

import collections
import contextvars
import dataclasses
import functools
import gc
import logging
import os
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import scipy.interpolate
import scipy.sparse
import scipy.stats
import torch

import gradarray as ga
from gradarray._jit import watch as watching
from gradarray._jit.contents import MOST_ITEMS
from gradarray._jit.watch import Watch

IMPORTED = {
    module.__name__: module
    for module in (collections, contextvars, dataclasses, functools, logging, os, random)
} | {"np": np, "ga": ga, "scipy": scipy, "torch": torch, "threading": threading, "types": types}


def program(source):
    """The globals of a user's script, in which `;;` starts a new line."""
    scope = {"__name__": "script", **IMPORTED}
    exec(source.replace(";; ", "\n"), scope)
    return scope


MODEL = """
class Base:
    offset = 1.0
    def shift(self, x): return x + self.offset
class Model(Base):
    def __init__(self): self.scale, self._rate, self.steps = 2.0, 3.0, 0
    @property
    def rate(self): return self._rate
    @staticmethod
    def fixed(x): return x * bias
    @classmethod
    def shared(cls, x): return x * cls.power
    power = 2.0
    def shift(self, x): return super().shift(x)
    def loss(self, x): return self.fixed(self.shared(self.shift(x))) * self.scale * self.rate
    def __call__(self, x): return self.loss(x)
    def fit(self): self.steps += 1
bias, m = 5.0, Model()
"""
NET = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(1, 3), torch.nn.LeakyReLU(0.1))
        self.register_buffer("shift", torch.ones(3))
        self.scale, self.steps = 2.0, 0
        self.layers[0].weight.data.fill_(-1)
    def forward(self, x): return self.layers(x) * self.scale + self.shift
net = Net()
f = lambda x: net(torch.tensor([x])).sum().item()
"""
CUSTOM = """
a, b = 2.0, 3.0
g = ga.custom_vjp(lambda x: x)
g.defvjp(lambda x: (x * a, None), lambda _, c: (c * b,))
f = ga.value_and_grad(g)
"""
CLOSURE = """
def make(s):
    def put(value):
        nonlocal s
        s = value
    return (lambda x: x * s), put
f, put = make(np.ones(1) * 2)
"""
RECORD = "@dataclasses.dataclass(slots={});; class C:;;  s: float = 2.0;;  n: int = 0;; c = C();; "
SCALED = "s = 2.0;; g = lambda x: x * s;; "

# A script that defines `f`, and a statement that changes what `f` returns.
CHANGES = {
    "global": ("s = 2.0; f = lambda x: x * s", "s = 3.0"),
    "type of a number": ("s = 2.0; f = lambda x: s", "s = 2"),
    "sign of zero": ("s = 0.0; f = lambda x: x * s", "s = -0.0"),
    "shadowed builtin": ("f = lambda x: abs(x)", "abs = lambda x: 7"),
    "comprehension": ("s = 2; f = lambda x: [x * s for _ in 'ab']", "s = 3"),
    "helper's global": (SCALED + "f = lambda x: g(x)", "s = 3.0"),
    "helper": (SCALED + "f = lambda x: g(x)", "g = abs"),
    "code": ("f = lambda x: x", "f.__code__ = (lambda x: -x).__code__"),
    "default": ("f = lambda x, s=2: x * s", "f.__defaults__ = (3,)"),
    "inside a default": ("s = [2]; f = lambda x, t=s: x * t[0]", "s[0] = 3"),
    "keyword default": ("f = lambda x, *, s=2: x * s", "f.__kwdefaults__['s'] = 3"),
    "function attribute": ("f = lambda x: x * f.s; f.s = 2", "f.s = 3"),
    "cell": (CLOSURE, "put(3.0)"),
    "inside a cell": (CLOSURE, "f.__closure__[0].cell_contents[0] = 3"),
    "bound method": (MODEL + "f = m.loss", "m.scale = 3.0"),
    "callable instance": (MODEL + "f = m", "m.scale = 3.0"),
    "property": (MODEL + "f = m", "m._rate = 4.0"),
    "static method": (MODEL + "f = m", "bias = 4.0"),
    "class method": (MODEL + "f = m", "Model.power = 4.0"),
    "base class": (MODEL + "f = m", "Base.offset = 4.0"),
    "shadowed by a subclass": (MODEL + "f = m", "Model.offset = 4.0"),
    "shadowed by the instance": (MODEL + "f = m", "m.offset = 4.0"),
    "shadowed at equal length": (MODEL + "f = m", "del m.steps; m.offset = 4.0"),
    "method behind super": (MODEL + "f = m", "Base.shift = lambda self, x: x"),
    "class of an instance": (MODEL + "f = m;; class B(Model): offset = 9", "m.__class__ = B"),
    "whole __dict__": (MODEL + "f = m", "m.__dict__ = vars(m) | {'scale': 3.0}"),
    "through a local": (MODEL + "def f(x):;;  k = m;;  return k.scale", "m.scale = 3.0"),
    "handed on": (MODEL + "g = lambda k: k.scale; f = lambda x: g(m)", "m.scale = 3.0"),
    "either object": (MODEL + "f = lambda x: (m if x else np).scale", "m.scale = 3.0"),
    "constructor": ("s = 2;; class C:;;  def __init__(c): c.s = s;; f = lambda x: C().s", "s = 3"),
    "operator": ("s = 2;; class C:;;  __neg__ = lambda c: s;; c = C(); f = lambda x: -c", "s = 3"),
    "slot": (RECORD.format(True) + "f = lambda x: c.s", "c.s = 3.0"),
    "dataclass": (RECORD.format(False) + "f = lambda x: c.s", "c.s = 3.0"),
    "asdict": (RECORD.format(True) + "f = lambda x: dataclasses.asdict(c)", "c.n = 3"),
    "equality": (RECORD.format(False) + "d = C(); f = lambda x: c == d", "c.n = 3"),
    "made dataclass": (
        "c = dataclasses.make_dataclass('C', ['s'])(2); f = lambda x: [*vars(c).values()]",
        "c.s = 3",
    ),
    "getattr": ("c = types.SimpleNamespace(); f = lambda x: getattr(c, 's', x)", "c.s = 3"),
    "computed name": (
        "c = types.SimpleNamespace(w1=2); n = '1'; f = lambda x: getattr(c, 'w' + n)",
        "c.w1 = 3",
    ),
    "attrgetter": (
        MODEL + "import operator; g = operator.attrgetter('scale'); f = lambda x: g(m)",
        "m.scale = 3.0",
    ),
    "module": ("c = types.ModuleType('c'); c.s = 2; f = lambda x: c.s", "c.s = 3"),
    "partial": (SCALED + "f = functools.partial(g)", "s = 3.0"),
    "partial's keyword": ("f = functools.partial(lambda x, s: s, s=2)", "f.keywords['s'] = 3"),
    "grad": (SCALED + "f = ga.grad(g)", "s = 3.0"),
    "library decorator": (SCALED + "f = torch.no_grad()(g)", "s = 3.0"),
    "vectorize": (SCALED + "f = np.vectorize(g)", "s = 3.0"),
    "overridden method": (
        "s = 2;; class F(torch.autograd.Function):;;  forward = staticmethod(lambda _, x: x * s);; "
        "f = lambda x: F.apply(torch.ones(1))",
        "s = 3",
    ),
    "custom forward": (CUSTOM, "a = 4.0"),
    "custom backward": (CUSTOM, "b = 4.0"),
    "custom passes": (CUSTOM, "g.defvjp(lambda x: (x, None), lambda _, c: (c,))"),
    "dict": ("c = {'a': {'s': 2}}; f = lambda x: c['a']['s']", "c['a']['s'] = 3"),
    "new key": ("c = {}; get = c.get; f = lambda x: get('s')", "c['s'] = 3"),
    "order": ("c = collections.OrderedDict(a=1, b=2); f = lambda x: [*c]", "c.move_to_end('a')"),
    "proxy": ("d = {1: 2}; c = types.MappingProxyType(d); f = lambda x: c[1]", "d[1] = 3"),
    "UserDict": ("c = collections.UserDict(s=2); f = lambda x: c['s']", "c['s'] = 3"),
    "list in a tuple": ("c = (1, [2]); f = lambda x: sum(c[1])", "c[1].append(3)"),
    "functions in a list": (SCALED + "c = [g]; f = lambda x: c[0](x)", "s = 3.0"),
    "set": ("c = {1}; f = lambda x: 2 in c", "c.clear(); c.add(2)"),
    "deque": ("c = collections.deque([1], 1); f = lambda x: c[0]", "c.append(2)"),
    "bytearray": ("c = bytearray(2); f = lambda x: c[1]", "c[1] = 3"),
    "long list": ("c = [1] * 10**5; f = lambda x: sum(c)", "c[:] = [2] * 10**5"),
    "long dict": ("c = dict.fromkeys(range(10**4), 1); f = lambda x: c[7777]", "c[7777] = 2"),
    "context variable": ("c = contextvars.ContextVar('c'); f = lambda x: c.get(1)", "c.set(2)"),
    "thread local": ("c = threading.local(); c.s = 2; f = lambda x: c.s", "c.s = 3"),
    "Parameters": ("w = np.ones(2); c = ga.Parameters([w]); f = lambda x: sum(c['0'])", "w[1] = 3"),
    "learning rate": ("c = ga.SGD([np.ones(2)], lr=0.1); f = lambda x: c.lr", "c.lr = 0.2"),
    "shape": ("c = np.ones(4); f = lambda x: c.shape", "c.resize((2, 2), refcheck=False)"),
    "objects": ("c = np.array([{1: 2}]); f = lambda x: c[0][1]", "c[0][1] = 3"),
    "mask": ("c = np.ma.array([1, 2], mask=[0, 0]); f = lambda x: c.sum()", "c.mask[0] = 1"),
    "sparse": ("c = scipy.sparse.csr_array(np.eye(3)); f = lambda x: c.sum()", "c.data[1] = 3"),
    "spline": (
        "c = scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 4]); f = lambda x: c(x)",
        "c.c[:] = 0",
    ),
    "tensor's memory": ("c = torch.ones(2); f = lambda x: c.sum()", "c.data = torch.zeros(2)"),
    "complex tensor": ("c = torch.ones(2) * 1j; f = lambda x: c.sum()", "c.numpy()[1] = 3"),
    "large tensor": ("c = torch.ones(10**5); f = lambda x: c.sum()", "c[54321] = 9"),
    "tensor's grad": ("c = torch.ones(1); f = lambda x: c.grad", "c.grad = torch.ones(1)"),
    "module's attribute": (NET, "net.scale = 3.0"),
    "module's parameter": (NET, "net.layers[0].bias.data += 1"),
    "module's buffer": (NET, "net.shift = torch.zeros(3)"),
    "module's layer": (NET, "net.layers[1] = torch.nn.Tanh()"),
    "layer's setting": (NET, "net.layers[1].negative_slope = 0.5"),
    "module's hook": (NET, "net.register_forward_hook(lambda m, x, y: y * 2)"),
}

# A script, and a statement that `f` cannot see.
HARMLESS = {
    "equal numbers": (
        "a, b, c, d = 2.5, 10**20, 'ab', np.float32(3); f = lambda x: (a, b, c, d)",
        "a, b, c, d = float('2.5'), int('1' + '0' * 20), ''.join('ab'), np.float32(3)",
    ),
    "equal items": (
        "a, b, c = [2.5], {1: 2.5}, (2.5,); f = lambda x: (a, b, c)",
        "a[0] = b[1] = float('2.5'); c = (a[0],)",
    ),
    "NaN": ("s = float('nan'); f = lambda x: s", "s = float('nan')"),
    "other global": ("s = t = 2; f = lambda x: s", "t = 3; u = 4"),
    "unread attribute": (MODEL + "f = m.loss", "m.fit(); m.history = []; Model.note = 1"),
    "unread field": (RECORD.format(False) + "f = lambda x: c.s * (x == 1)", "c.n += 1"),
    "constant getattr": (MODEL + "f = lambda x: getattr(m, 'scale', None)", "m.fit()"),
    "namesake in NumPy": (MODEL + "f = lambda x: np.mean(m(x))", "m.mean = 3"),
    "written attribute": (MODEL + "def f(x): m.steps = x", "m.steps = 7"),
    "same values": ("c = np.ones(3); f = lambda x: c", "c[:] = 1"),
    "gap in a view": ("c = np.ones(9); v = c[::2]; f = lambda x: v", "c[1] = 3"),
    "module's counter": (NET, "net.steps += 1"),
    "logger": ("c = logging.getLogger('c'); f = lambda x: c.debug('')", "c.info('')"),
    "distribution": ("c = scipy.stats.norm(1, 2); f = lambda x: c.logpdf(x)", "c.rvs(); c.mean()"),
    "recursion": ("c = []; c.append(c); f = lambda x: x and f(0) + len(c)", "pass"),
}


@pytest.mark.parametrize(("source", "change"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_reported(source, change):
    scope = program(source)
    f = scope["f"]
    before = repr(f(1.5))
    watch = Watch(f)
    assert repr(f(1.5)) == before
    assert watch.changed() is None
    exec(change, scope)
    assert isinstance(watch.changed(), str)
    assert repr(f(1.5)) != before
    assert watch.incomplete is None


@pytest.mark.parametrize(("source", "change"), HARMLESS.values(), ids=HARMLESS)
def test_nothing_else_is_reported(source, change):
    scope = program(source)
    before = repr(scope["f"](1.5))
    watch = Watch(scope["f"])
    exec(change, scope)
    assert watch.changed() is None
    assert repr(scope["f"](1.5)) == before


@pytest.mark.parametrize(
    ("source", "change", "message"),
    [
        (*CHANGES["global"], "the global 's' was rebound"),
        (CHANGES["global"][0], "del s", "the global 's' was rebound"),
        (*CHANGES["cell"], "the closure variable 's' was rebound"),
        (*CHANGES["bound method"], "self.scale changed"),
        (*CHANGES["dict"], "c['a'] changed"),
        ("table = np.ones(3); f = lambda: table", "table[1] = 0", "the array 'table' changed"),
    ],
)
def test_the_report_names_the_cause(source, change, message):
    scope = program(source)
    watch = Watch(scope["f"])
    exec(change, scope)
    assert watch.changed() == message


def test_arguments_are_watched():
    scope = program(MODEL + SCALED + "f = lambda model, callback: callback(model.scale)")
    watch = Watch(scope["f"], [scope["m"], scope["g"], None, "text"])
    scope["m"].scale = 3.0
    assert watch.changed() == "<Model>.scale changed"
    scope["m"].scale = 2.0
    assert watch.changed() is None
    scope["s"] = 3.0
    assert watch.changed() == "the global 's' was rebound"


def test_a_pydantic_model_is_watched():
    class Settings(pytest.importorskip("pydantic").BaseModel, extra="allow"):
        scale: float = 2.0

    settings = Settings(shift=1.0)
    for name in ("scale", "shift"):
        watch = Watch(lambda: settings.scale + settings.shift)
        assert watch.changed() is None
        setattr(settings, name, 3.0)
        assert watch.changed() is not None


@pytest.mark.parametrize(
    "body", ["import installed; return installed.g()", "from installed import g; return g()"]
)
def test_an_installed_package_is_followed_through_a_local_import(body, monkeypatch):
    package = types.ModuleType("installed")
    package.__file__ = os.path.join(os.path.dirname(np.__path__[0]), "installed.py")
    exec("s = 2; g = lambda: s", vars(package))
    monkeypatch.setitem(sys.modules, "installed", package)
    watch = Watch(program(f"def f(): {body}")["f"])
    assert watch.changed() is None
    package.s = 3
    assert watch.changed() == "the global 's' was rebound"


def test_the_environment_is_watched(monkeypatch):
    watch = Watch(lambda: os.environ.get("WATCHED_SCALE"))
    assert watch.changed() is None
    monkeypatch.setenv("WATCHED_SCALE", "2")
    assert watch.changed() is not None


def test_no_code_of_the_user_is_run():
    calls = []

    class Spy(dict):
        def note(self, *args):
            calls.append(args)

        scale = __class__ = property(note)
        __getattribute__ = __getattr__ = __len__ = __iter__ = __eq__ = __repr__ = note

    class Sequence(list):
        __len__ = __iter__ = __getitem__ = __bool__ = Spy.note

    spy, items = Spy(a=1), Sequence([1])
    watch = Watch(lambda: (spy.scale, spy.other, items[0]))
    assert watch.changed() is None
    assert watch.random_states() == []
    items[0] = Spy()
    assert watch.changed() == "items changed"
    assert calls == []


VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "permuted": lambda a: a.transpose(1, 0, 2),
    "reversed": lambda a: a[::-1, :, ::-1],
    "gaps": lambda a: a[1:, ::2, 1:4],
    "column": lambda a: a[:, 1, 2],
    "element": lambda a: a[1, 1, 1, ...],
    "empty": lambda a: a[:, :0],
    "broadcast": lambda a: np.broadcast_to(a[0], (10**6, 4, 5)),
    "windows": lambda a: np.lib.stride_tricks.sliding_window_view(a[0, 0], 3),
}


@pytest.mark.parametrize("dtype", ["bool", "float32", ">f8", "complex128", "U3"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_exactly_the_elements_of_a_small_array_are_watched(view, dtype):
    base = np.zeros((3, 4, 5), dtype)
    seen, positions = view(base), view(np.arange(60).reshape(3, 4, 5))
    inside = set(positions[:3].flat if positions.size > 60 else positions.flat)
    watch = Watch(lambda: seen)
    for position in range(60):
        old, base.flat[position] = base.flat[position], 1
        assert (watch.changed() is not None) == (position in inside)
        base.flat[position] = old


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_every_value_counts_up_to_64_kib(wrap):
    values = np.zeros(8192)
    array = wrap(values)
    watch = Watch(lambda: array)
    for position in range(0, 8192, 61):
        values[position] = 1
        assert watch.changed() is not None
        values[position] = 0
    assert watch.changed() is None


@pytest.mark.parametrize("wrap", [np.asarray, np.transpose, torch.from_numpy])
@pytest.mark.parametrize("refill", ["all", "column", "one-hot"])
def test_a_refill_of_a_large_array_is_reported(wrap, refill):
    rng = np.random.default_rng(0)
    values = np.zeros((512, 1000 if refill == "one-hot" else 32))
    array = wrap(values)

    def fill(everything):
        if refill == "one-hot":
            values[:] = 0
            values[np.arange(512), rng.integers(1000, size=512)] = 1
        else:
            part = values if everything else values[:, rng.integers(32)]
            part[...] = rng.random(part.shape)

    fill(True)
    for _ in range(10):
        watch = Watch(lambda: array)
        assert watch.changed() is None
        fill(refill == "all")
        assert watch.changed() == "the array 'array' changed"


def test_tensors_without_readable_memory():
    with torch.inference_mode():
        uncounted = torch.ones(10**5)
    meta = torch.ones(3, device="meta")
    tensors = [meta, uncounted, torch.eye(2).to_sparse(), torch.nn.UninitializedParameter()]
    watch = Watch(lambda: [tensor.grad for tensor in tensors])
    assert watch.changed() is None
    meta.add_(1)
    assert watch.changed() == "the array 'tensors[0]' changed"


def test_a_data_frame_is_watched_through_its_arrays():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2.0], "b": [1, 2]})
    watch = Watch(lambda: frame["a"].mean())
    assert frame["a"].mean() == 1.5
    assert watch.changed() is None
    frame.loc[1, "a"] = 5.0
    assert watch.changed() is not None
    watch = Watch(lambda: frame["a"].mean())
    frame["a"] = [3.0, 4.0]
    assert watch.changed() is not None


def test_every_item_counts_up_to_the_limit():
    items, mapping = [0] * MOST_ITEMS, dict.fromkeys(range(MOST_ITEMS), 0)
    watch = Watch(lambda: (items, mapping))
    for container in (items, mapping):
        for position in range(MOST_ITEMS):
            container[position] = 1
            assert watch.changed() is not None
            container[position] = 0
    assert watch.changed() is None


def test_too_much_to_watch_is_admitted(monkeypatch):
    monkeypatch.setattr(watching, "MOST_OBJECTS", 100)
    rows = [[[0] for _ in range(20)] for _ in range(20)]
    assert Watch(lambda: rows).incomplete.startswith("rows[")
    del rows[2:]
    assert Watch(lambda: rows).incomplete is None


def test_a_dropped_watch_frees_its_arrays_at_once():
    scope = program(MODEL + "m.scale = np.ones(10**5)")
    freed = weakref.ref(scope["m"].scale)
    gc.disable()
    try:
        watch = Watch(scope["m"].loss)
        scope["m"].scale = 1.0
        assert freed() is not None
        del watch
        assert freed() is None
    finally:
        gc.enable()


DRAWING = [
    "r = np.random.default_rng(0); f = lambda: r.normal()",
    "r = np.random.default_rng(0); f = lambda: r.spawn(1)",
    "r = {'a': np.random.RandomState(0)}; f = lambda: r['a'].randn()",
    "r = np.random.Philox(0); f = lambda: np.random.Generator(r).random()",
    "f = np.random.default_rng(0).random",
    "r = random.Random(0); f = lambda: r.gauss(0, 1)",
    "r = torch.Generator(); f = lambda: torch.rand(1, generator=r)",
    "f = lambda: np.random.rand()",
    "from numpy.random import shuffle;; f = lambda: shuffle([1, 2, 3])",
    "f = lambda: random.random()",
    "from random import choice;; f = lambda: choice('abc')",
    "f = lambda: scipy.stats.norm.rvs()",
    "r = scipy.stats.multivariate_normal([0, 0], seed=0); f = lambda: r.rvs()",
    "f = lambda: torch.randn_like(torch.ones(2))",
    "from torch import randn as draw;; f = lambda: draw(1)",
    "f = lambda: torch.ones(2).normal_()",
    "f = lambda: torch.nn.functional.dropout(torch.ones(9))",
    "d = torch.nn.Sequential(torch.nn.Dropout()); f = lambda: d(torch.ones(9))",
    "f = lambda: torch.nn.Dropout()(torch.ones(9))",
    "f = lambda: torch.distributions.Normal(0.0, 1.0).rsample()",
]


@pytest.mark.parametrize("source", DRAWING)
def test_a_draw_changes_the_random_states(source):
    f = program(source)["f"]
    watch = Watch(f)
    before = watch.random_states()
    assert watch.random_states() == before
    f()
    assert watch.random_states() != before


@pytest.mark.parametrize(
    "source", [NET, MODEL + "f = m", "f = lambda x: scipy.stats.norm.logpdf(np.exp(x))"]
)
def test_global_generators_count_only_where_they_are_named(source):
    assert Watch(program(source)["f"]).random_states() == []
