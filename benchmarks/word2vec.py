"""examples/word_vectors.py beside gensim's skip-gram, on the same words and settings."""

import os
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from gensim.models import Word2Vec
from timing import medians, report

os.environ["TQDM_DISABLE"] = "1"
sys.path.append(str(Path(__file__).parents[1] / "examples"))
import word_vectors as example

import gradarray as ga

WIDTH, EPOCHS = 64, 15


def main():
    vocabulary, ids = example.encode("\n".join(topics.values()), 5)
    sentences = [[vocabulary[i] for i in part] for part in np.array_split(ids, len(ids) // 1000)]
    model = Word2Vec(
        vector_size=WIDTH,
        window=example.WINDOW,
        negative=example.NEGATIVES_PER_PAIR,
        sg=1,
        sample=1e-3,
        min_count=1,
        workers=ga.runtime_info().num_threads,
    )
    model.build_vocab(sentences)
    plain = example.loss.__wrapped__

    def ours(loss):
        example.loss = loss
        example.train(ids, np, WIDTH, EPOCHS, 0.1)

    contenders = {
        "gradarray, recording included": lambda: ours(ga.jit(plain)),
        "gensim": lambda: model.train(sentences, total_examples=len(sentences), epochs=EPOCHS),
        "gradarray without jit": lambda: ours(plain),
    }
    report(f"Skip-gram, {EPOCHS} epochs of {len(ids):,} words", medians(contenders, 3, calls=1))


if __name__ == "__main__":
    main()
