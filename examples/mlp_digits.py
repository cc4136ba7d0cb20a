"""Train a small network on scikit-learn's handwritten digits, with clipping and checkpoints.

python examples/mlp_digits.py --epochs 10
python examples/mlp_digits.py --resume --backend torch    # carries on from epoch 10
"""

import argparse
import importlib
import itertools

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import gradarray as ga


def new_layers(sizes, xp, rng):
    return [
        {
            "w": xp.asarray(rng.normal(0, (2 / inputs) ** 0.5, (inputs, outputs)).astype("f4")),
            "b": xp.zeros(outputs, dtype=xp.float32),
        }
        for inputs, outputs in itertools.pairwise(sizes)
    ]


def logits(layers, x):
    for layer in layers[:-1]:
        x = ga.relu(x @ layer["w"] + layer["b"])
    return x @ layers[-1]["w"] + layers[-1]["b"]


@ga.jit
def loss(layers, x, labels):
    return ga.cross_entropy(logits(layers, x), labels, label_smoothing=0.1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", choices=["numpy", "torch"], default="numpy")
    parser.add_argument("--epochs", type=int, default=30, help="the epoch at which to stop")
    parser.add_argument("--checkpoint", default="mlp_digits.safetensors")
    parser.add_argument("--resume", action="store_true", help="start from the checkpoint")
    args = parser.parse_args()

    xp = importlib.import_module(args.backend)
    images, labels = load_digits(return_X_y=True)
    split = train_test_split((images / 16).astype("f4"), labels, random_state=0, stratify=labels)
    x, held_out_x, y, held_out_y = map(xp.asarray, split)
    layers = new_layers([64, 128, 10], xp, np.random.default_rng(0))
    opt, done = ga.AdamW(layers, lr=3e-3), 0
    if args.resume:
        try:
            done = ga.load(args.checkpoint, params=layers, optimizer=opt)["epochs"]
        except (OSError, ga.CheckpointError) as error:
            parser.exit(1, f"cannot resume: {error}\n")

    for epoch in trange(done, args.epochs, initial=done, total=args.epochs, unit="epoch"):
        # Seeding by the epoch gives a resumed run the same batches as an unbroken one.
        order = np.random.default_rng(epoch).permutation(len(x))
        for batch in map(xp.asarray, np.array_split(order, len(x) // 32)):
            opt.step(ga.grad(loss)(layers, x[batch], y[batch]), max_norm=1.0)
        ga.save(args.checkpoint, params=layers, optimizer=opt, extra={"epochs": epoch + 1})

    right = xp.sum(xp.argmax(logits(layers, held_out_x), 1) == held_out_y)
    print(f"held-out accuracy: {int(right) / len(held_out_y):.2%}")


if __name__ == "__main__":
    main()
