"""The wire codecs beside the least that any codec must do."""

import msgspec
import numpy as np
from timing import medians, report

import gradarray as ga
from gradarray import wire

RNG = np.random.default_rng(0)


def layers(count, size, dtype="float32"):
    return {f"layer.{i}": RNG.standard_normal(size, "float32").astype(dtype) for i in range(count)}


def time_json(count, size):
    message = wire.encode_json(wire.GradientBatch.from_gradients(layers(count, size), "run", 1))

    def bare():
        updates = msgspec.json.decode(message)["payload"]["GradientUpdate"]["gradients"]
        return [np.array(update["gradients"], np.float32) for update in updates]

    contenders = {"msgspec and np.array": bare, "decode_json": lambda: wire.decode_json(message)}
    report(f"JSON, {count:,} layers of {size:,} values", medians(contenders, rounds=5, calls=3))


def time_binary(title, grads):
    batch = wire.GradientBatch.from_gradients(grads, "run", 1)
    frame = wire.encode_binary(batch)
    same_bytes = np.frombuffer(frame, np.uint8)
    contenders = {
        "copy into an array": same_bytes.copy,
        "copy into bytes": same_bytes.tobytes,
        "encode_binary": lambda: wire.encode_binary(batch),
        "decode_binary": lambda: wire.decode_binary(frame),
    }
    report(f"Binary, {len(frame) / 1e6:.0f} MB, {title}", medians(contenders, rounds=3, calls=2))


def main():
    for count, size in ((2, 65_000), (200, 650), (10_000, 12)):
        time_json(count, size)
    time_binary("one float32 layer", layers(1, 25_000_000))
    time_binary("200 float32 layers", layers(200, 125_000))
    time_binary("200 float16 layers", layers(200, 250_000, "float16"))
    rows = RNG.integers(10_000_000, size=380_000)
    values = RNG.standard_normal((len(rows), 64), "float32")
    time_binary("sparse rows", {"table": ga.SparseRows(rows, values, (10_000_000, 64))})


if __name__ == "__main__":
    main()
