"""Train ComplEx embeddings of a knowledge graph, and print the filtered mean reciprocal rank.

    python examples/knowledge_graph.py FOLDER

FOLDER holds train.txt, valid.txt and test.txt in UTF-8: one tab-separated head, relation and
tail on each line. The model is that of Trouillon et al. (2016), with the reciprocal relations
and N3 penalty of Lacroix et al. (2018).
"""

import argparse
import importlib
import re
import sys
import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np
from tqdm import trange

import gradarray as ga

PLAIN_PUNCTUATION = str.maketrans("‘’“”\N{NO-BREAK SPACE}", "''\"\" ")


def name_in(field):
    """One spelling for each name, whichever editor or spreadsheet saved it."""
    # Other quotes are part of the name, as in: "Weird Al" Yankovic. `csv` would drop them.
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', field.strip()):
        field = quoted[1].replace('""', '"')
    return unicodedata.normalize("NFC", field).translate(PLAIN_PUNCTUATION).strip()


def read_triples(path):
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"cannot read {path} as UTF-8 text: {error}") from None
    triples = []
    for number, line in enumerate(lines, 1):
        fields = [name_in(field) for field in line.rstrip().split("\t")]
        if len(fields) == 3 and all(fields):
            triples.append(fields)
        elif any(fields):
            raise SystemExit(
                f"{path}, line {number}: expected head, relation and tail between tabs, "
                f"got {line[:80]!r}"
            )
    if not triples:
        raise SystemExit(f"{path} has no triples")
    return triples


def load(folder):
    """Each split as rows of (head, relation, tail) ids, and the numbers of entities and relations.

    Every triple also appears reversed, under a relation of its own, so only tails are predicted.
    """
    entities, relations, splits = {}, {}, {}
    for split in ("train", "valid", "test"):
        rows, known = [], (len(entities), len(relations))
        for head, relation, tail in read_triples(Path(folder, f"{split}.txt")):
            h, t = (entities.setdefault(name, len(entities)) for name in (head, tail))
            r = 2 * relations.setdefault(relation, len(relations))
            rows += [(h, r, t), (t, r + 1, h)]
        splits[split] = np.array(rows)
        unseen = [*list(entities)[known[0] :], *list(relations)[known[1] :]]
        if unseen and split != "train":
            message = f"{split}.txt adds {len(unseen)} names that train.txt lacks, such as"
            print(message, ascii(unseen[0]), file=sys.stderr)
    return splits, len(entities), 2 * len(relations)


def new_tables(entities, relations, rank, rng):
    """Each row holds `rank` real parts, then `rank` imaginary parts."""
    heights = {"entities": entities, "relations": relations}
    return {name: rng.normal(0, 1e-3, (n, 2 * rank)).astype("f4") for name, n in heights.items()}


def parts(rows):
    rank = rows.shape[1] // 2
    return rows[:, :rank], rows[:, rank:]


def query(heads, relations):
    """The complex product, whose dot product with a tail is the triple's score."""
    (a, b), (c, d) = parts(heads), parts(relations)
    return ga.array_namespace(heads).concat([a * c - b * d, a * d + b * c], axis=1)


@ga.jit
def loss(tables, batch, negatives, n3):
    xp = ga.array_namespace(tables["entities"])
    heads = ga.embedding(tables["entities"], batch[:, 0])
    relations = ga.embedding(tables["relations"], batch[:, 1])
    tails = ga.embedding(tables["entities"], batch[:, 2])
    queries = query(heads, relations)
    right = xp.sum(queries * tails, axis=1)
    wrong = queries @ ga.embedding(tables["entities"], negatives).T
    # The cross-entropy of a softmax over the right tail and the negatives.
    total = xp.sum(ga.softplus(ga.logsumexp(wrong, axis=1) - right))
    for real, imaginary in map(parts, (heads, relations, tails)):
        squares = real * real + imaginary * imaginary
        total = total + n3 * xp.sum(squares**1.5)
    return total / batch.shape[0]


def batches(triples, entities, rng, size=500, negatives=1000):
    """One epoch of `(triples, negatives)`; the negatives are shared by the batch."""
    shuffled = rng.permutation(triples)
    for start in range(0, len(shuffled), size):
        sample = rng.choice(entities, min(negatives, entities), replace=False)
        yield shuffled[start : start + size], sample


def train_epoch(opt, triples, n3, rng, xp=np):
    """Returns the mean loss."""
    values = []
    for batch in batches(triples, opt.params["entities"].shape[0], rng):
        value, grads = ga.value_and_grad(loss)(opt.params, *map(xp.asarray, batch), n3)
        opt.step(grads)
        values.append(float(value))
    return np.mean(values)


def filtered_mrr(tables, splits, split):
    """Other true tails, from any split, are not counted as mistakes. Ties share their ranks."""
    entities, relations = (
        np.from_dlpack(tables[n], device="cpu") for n in ("entities", "relations")
    )
    known = defaultdict(list)
    for head, relation, tail in np.concatenate(list(splits.values())).tolist():
        known[head, relation].append(tail)
    ranks = []
    for batch in np.array_split(splits[split], len(splits[split]) // 256 + 1):
        scores = query(entities[batch[:, 0]], relations[batch[:, 1]]) @ entities.T
        if not np.isfinite(scores).all():
            raise SystemExit("training diverged; lower --lr")
        for row, (head, relation, tail) in zip(scores, batch.tolist(), strict=True):
            right = row[tail]
            row[known[head, relation]] = -np.inf
            ranks.append(1 + np.count_nonzero(row > right) + np.count_nonzero(row == right) / 2)
    return np.mean(1 / np.array(ranks))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="holds train.txt, valid.txt and test.txt")
    parser.add_argument("--backend", choices=["numpy", "torch", "cupy"], default="numpy")
    parser.add_argument("--rank", type=int, default=100, help="complex numbers in each row")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--n3", type=float, default=0.01, help="the weight of the N3 penalty")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    splits, entities, relations = load(args.folder)
    xp, rng = importlib.import_module(args.backend), np.random.default_rng(args.seed)
    tables = {n: xp.asarray(t) for n, t in new_tables(entities, relations, args.rank, rng).items()}
    opt = ga.RowAdagrad(tables, lr=args.lr)
    for _ in (progress := trange(args.epochs, unit="epoch")):
        progress.set_postfix(loss=f"{train_epoch(opt, splits['train'], args.n3, rng, xp):.3f}")
    for split in ("valid", "test"):
        print(f"{split} filtered MRR: {filtered_mrr(tables, splits, split):.4f}")


if __name__ == "__main__":
    main()
