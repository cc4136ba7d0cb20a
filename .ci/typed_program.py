"""A user's program, for `mypy --strict` against the installed package. It is not run.

Each `type: ignore` marks a mistake that mypy must find: strict mode reports an unused one.
"""

from typing import assert_type

import numpy as np

import gradarray as ga
from gradarray import distributed, wire

params = ga.Parameters({"emb": np.ones((9, 2)), "w": np.ones(2)})
value, tree = ga.value_and_grad(lambda p: np.sum(p["w"]))(params)
grads = assert_type(distributed.all_reduce(tree), ga.Gradients)
grads += {"emb": ga.SparseRows([0], np.ones((1, 2)), (9, 2))}
assert_type(grads.clipped_by_norm(1).norm(), float)
assert_type(ga.Tape().backward(value), ga.Gradients)

rows = ga.RowAdagrad({"emb": params["emb"]})
opt = assert_type(ga.combine(rows, ga.AdamW({"w": params["w"]})), ga.CombinedOptimizer)
opt.optimizers[0].lr = 0.1
any_optimizer: ga.Optimizer = opt
info = assert_type(opt.step(grads, max_norm=1.0, decay=0.9), ga.StepInfo)
assert_type(info.grad_norm, float | None)
assert_type(rows.to_device("cpu"), ga.RowAdagrad)
ga.save("run.safetensors", params=params, optimizer=ga.LBFGS(params), scaler=ga.LossScaler())

result = ga.minimize(lambda x: np.sum(x**2), [1.0], lower=0)
assert_type(result.fun, float)
assert_type(result.reason, ga.StopReason | None)
assert_type(ga.runtime_info().num_threads, int)

message = assert_type(wire.encode_json(wire.GradientBatch.from_gradients(grads, "run", 1)), bytes)
assert_type(wire.decode_json(message, wire.Limits(max_gradients=9)).batch_id, int)

ga.Adamm(params)  # type: ignore[attr-defined]
ga.Adam(params, lr="0.1")  # type: ignore[arg-type]
ga.SGD(params).step(grads, row_mask={})  # type: ignore[call-arg]
ga.load("run.safetensors", scaler=opt)  # type: ignore[arg-type]
ga.combine(ga.LBFGS(params))  # type: ignore[arg-type]
