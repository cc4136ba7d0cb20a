"""Train skip-gram word vectors on a text file, and print some words' nearest neighbours.

python examples/word_vectors.py                   # the English text that ships with Python
python examples/word_vectors.py book.txt --words king sea
"""

import argparse
import importlib
import re
import unicodedata
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import trange

import gradarray as ga

BATCH, WINDOW, SHARED_NEGATIVES, NEGATIVES_PER_PAIR = 1024, 5, 64, 5


def normalized(text):
    """One spelling for each word: lower case, composed accents, and no soft hyphens."""
    return unicodedata.normalize("NFC", text.lower().replace("\N{SOFT HYPHEN}", ""))


def split_words(text):
    # To `re`, combining marks (such as Devanagari's vowel signs) and joiners are no part of a word.
    marks = "".join(c for c in set(text) if unicodedata.category(c).startswith("M"))
    return re.findall(rf"\w[\w{marks}\u200c\u200d]*", text)


def encode(text, min_count):
    """The vocabulary, most frequent word first, and the text as ids. Rare words are dropped."""
    words = split_words(normalized(text))
    vocabulary = [word for word, count in Counter(words).most_common() if count >= min_count]
    id_of = {word: i for i, word in enumerate(vocabulary)}
    return vocabulary, np.array([id_of[word] for word in words if word in id_of])


@ga.jit
def loss(tables, centres, contexts, negatives):
    xp = ga.array_namespace(tables["words"])
    words = ga.embedding(tables["words"], centres)
    real = xp.sum(words * ga.embedding(tables["contexts"], contexts), axis=1)
    noise = words @ ga.embedding(tables["contexts"], negatives).T
    noise_weight = NEGATIVES_PER_PAIR / SHARED_NEGATIVES
    return (xp.sum(ga.softplus(-real)) + noise_weight * xp.sum(ga.softplus(noise))) / BATCH


def batches(text, noise, rng):
    """One epoch of `(centres, contexts, negatives)`. Drawing many at once is quicker."""
    steps = len(text) * WINDOW // BATCH + 1 if len(text) else 0
    offsets = np.delete(np.arange(-WINDOW, WINDOW + 1), WINDOW)
    for done in range(0, steps, 100):
        count = min(steps - done, 100)
        centres = rng.integers(len(text), size=(count, BATCH))
        contexts = centres + rng.choice(offsets, centres.shape)
        negatives = np.searchsorted(noise, rng.random((count, SHARED_NEGATIVES)) * noise[-1])
        yield from zip(text[centres], text.take(contexts, mode="wrap"), negatives, strict=True)


def train(ids, xp, width, epochs, lr):
    rng = np.random.default_rng(0)
    counts = np.bincount(ids)
    tables = {
        "words": xp.asarray(rng.normal(0, 0.1 / width, (len(counts), width)).astype("f4")),
        "contexts": xp.zeros((len(counts), width), dtype=xp.float32),
    }
    opt = ga.RowAdagrad(tables, lr=lr)
    value_and_grad = ga.value_and_grad(loss)
    keep = np.sqrt(1e-3 * len(ids) / counts)  # thins out words such as "the"
    noise = np.cumsum(counts**0.75)

    for _ in (progress := trange(epochs, unit="epoch")):
        value = np.nan
        for batch in batches(ids[rng.random(len(ids)) < keep[ids]], noise, rng):
            value, grads = value_and_grad(tables, *map(xp.asarray, batch))
            opt.step(grads)  # the gradients are SparseRows, so only those rows are touched
        progress.set_postfix(loss=f"{float(value):.3f}", refresh=False)
    return np.asarray(tables["words"])


def nearest(vectors, row, count=6):
    similarity = vectors @ vectors[row] / np.linalg.norm(vectors, axis=1)
    return [other for other in np.argsort(-similarity)[: count + 1] if other != row][:count]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 text file")
    parser.add_argument("--words", nargs="+", help="the words whose neighbours are printed")
    parser.add_argument("--backend", choices=["numpy", "torch"], default="numpy")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--min-count", type=int, default=5)
    args = parser.parse_args()

    try:
        text = args.text.read_text("utf-8-sig") if args.text else "\n".join(topics.values())
    except (OSError, UnicodeError) as error:
        parser.exit(1, f"cannot read {args.text} as UTF-8 text: {error}\n")
    vocabulary, ids = encode(text, args.min_count)
    if len(vocabulary) < 2:
        parser.exit(1, f"fewer than two words occur {args.min_count} times; lower --min-count\n")
    examples = ["integer", "tuple", "exception", "loop", "class", "breakpoint"]
    spread = vocabulary[len(vocabulary) // 50 :: len(vocabulary) // 100 + 1][:6]
    words = [normalized(word) for word in args.words or (spread if args.text else examples)]
    if unknown := [word for word in words if word not in vocabulary]:
        parser.exit(1, f"not in the text {args.min_count} times or more: {', '.join(unknown)}\n")

    xp = importlib.import_module(args.backend)
    print(f"{len(ids):,} words, {len(vocabulary):,} distinct; {ga.runtime_info(xp.zeros(1))}")
    vectors = train(ids, xp, args.width, args.epochs, args.lr)
    for word in words:
        neighbours = nearest(vectors, vocabulary.index(word))
        print(f"{word:>12}: {' '.join(vocabulary[row] for row in neighbours)}")


if __name__ == "__main__":
    main()
