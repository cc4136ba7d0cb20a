"""Uses each part of an installed gradarray, with nothing but its required dependencies."""

import importlib.resources
import tempfile

import numpy as np

import gradarray as ga
import gradarray.distributed
from gradarray import wire

assert ga.runtime_info().backend == "cpu"
assert importlib.resources.files(gradarray).joinpath("py.typed").is_file()

params = {"emb": np.ones((100_000, 9), "f4"), "w": np.ones(9, "f2")}
grads = ga.grad(lambda p: np.sum(ga.embedding(p["emb"], np.arange(50_000)) * 2) + p["w"][0])(params)
message = wire.encode_binary(wire.GradientBatch.from_gradients(grads, "smoke", 1))
opt = ga.combine(ga.RowAdagrad({"emb": params["emb"]}, 0.5), ga.Adam({"w": params["w"]}, 0.5))
info = opt.step(wire.decode_binary(message).to_gradients(params), max_norm=100)
np.testing.assert_allclose(info.grad_norm, (50_000 * 9 * 4 + 1) ** 0.5)

restored = {name: np.zeros_like(array) for name, array in params.items()}
with tempfile.TemporaryDirectory() as folder:
    ga.save(f"{folder}/run.safetensors", params=params, optimizer=opt)
    ga.load(f"{folder}/run.safetensors", params=restored, optimizer=opt)
np.testing.assert_allclose(restored["emb"][:, 8], [0.5] * 50_000 + [1] * 50_000, rtol=1e-6)
np.testing.assert_array_equal(restored["w"], [0.5] + [1] * 8)

result = ga.minimize(lambda x: np.sum((x - 3) ** 2), [0, 0], upper=np.array([1.0, 5.0]))
np.testing.assert_allclose(result.x, [1, 3])

batch = wire.GradientBatch("smoke", 2, [wire.GradientUpdate("w", np.array([0.5], "f4"))])
assert wire.decode_json(wire.encode_json(batch)).gradients[0].gradients.tolist() == [0.5]
print("smoke test passed:", ga.runtime_info())
