"""Loss curves of AdamW with small state beside float32, drawn to docs/small_state.png.

The second panel needs the `slow` extra, downloads distilgpt2 (350 MB), and takes a few minutes.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import matplotlib.pyplot as plt
import numpy as np
import torch
import transformers
from sklearn.datasets import load_digits
from tqdm import trange

import gradarray as ga
import gradarray.torch as gat

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))
import mlp_digits  # noqa: E402

MODEL = "distilbert/distilgpt2"
STYLES = {None: "-", "bfloat16": "--", "int8": ":"}


def digits(state_dtype, epochs=60):
    """The network and settings of examples/mlp_digits.py. The loss on all images, by epoch."""
    images, labels = load_digits(return_X_y=True)
    x = (images / 16).astype("f4")
    layers = mlp_digits.new_layers([64, 128, 10], np, np.random.default_rng(0))
    opt, losses = ga.AdamW(layers, lr=3e-3, state_dtype=state_dtype), []
    for epoch in range(epochs):
        for batch in np.array_split(np.random.default_rng(epoch).permutation(len(x)), len(x) // 32):
            opt.step(ga.grad(mlp_digits.loss)(layers, x[batch], labels[batch]), max_norm=1.0)
        losses.append(float(mlp_digits.loss(layers, x, labels)))
    return np.arange(1, epochs + 1), losses


def fine_tune(state_dtype, steps=120, window=10):
    """On Python's language reference. No text is seen twice, so each loss is a held-out one."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).train()
    text = " ".join(dict.fromkeys(p for topic in topics.values() for p in topic.split("\n\n")))
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = torch.tensor(tokenizer(" ".join(text.split()), verbose=False)["input_ids"])
    runs = tokens[: len(tokens) // 32 * 32].reshape(-1, 32)
    batches = runs[torch.randperm(len(runs))].split(4)
    opt, losses = gat.AdamW(model.parameters(), lr=1e-4, max_norm=1.0, state_dtype=state_dtype), []
    for step in trange(steps, desc=state_dtype or "float32"):
        opt.zero_grad()
        loss = model(batches[step], labels=batches[step]).loss
        loss.backward()
        opt.step()
        losses.append(loss.item())
    return np.arange(window, steps + 1, window), np.reshape(losses, (-1, window)).mean(axis=1)


def main():
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    runs = [(digits, "digits, a small network", "epoch"), (fine_tune, "distilgpt2", "step")]
    for panel, (run, title, unit) in zip(panels, runs, strict=True):
        for state_dtype, style in STYLES.items():
            places, losses = run(state_dtype)
            panel.plot(places, losses, style, label=f"{state_dtype or 'float32'} state")
            print(f"{title}, {state_dtype or 'float32'}: last loss {losses[-1]:.4f}", flush=True)
        panel.set(title=title, xlabel=unit, ylabel="loss")
    panels[0].legend()
    figure.savefig(ROOT / "docs" / "small_state.png", dpi=100)


if __name__ == "__main__":
    main()
