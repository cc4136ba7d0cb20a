import shutil
import sys

import knowledge_graph
import mlp_digits
import numpy as np
import pytest
import word_vectors

backends = pytest.mark.parametrize("backend", ["numpy", "torch"])


@pytest.fixture
def run(monkeypatch, capsys):
    def run(example, *arguments):
        monkeypatch.setattr(sys, "argv", [example.__name__, *map(str, arguments)])
        example.main()
        return capsys.readouterr().out

    return run


def figure(output):
    return float(output.split()[-1].rstrip("%"))


@backends
def test_word_vectors_find_words_used_alike(run, tmp_path, backend):
    topics = [[f"{stem}{i}" for i in range(20)] for stem in ("thé", "chat", "jour")]
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(topics[i % 3], 300)) for i in range(60)]
    (tmp_path / "text").write_text("\r\n".join(lines), "utf-8-sig")
    output = run(word_vectors, tmp_path / "text", "--words", "Thé3", "--backend", backend)
    assert "backend='cpu'" in output
    assert {word[:3] for word in output.splitlines()[-1].split()} == {"thé"}


def test_word_vectors_name_what_is_wrong(run, tmp_path, capsys):
    for content, message in [(b"caf\xe9", "UTF-8"), (b"", "min-count"), (b"a b " * 9, "zebra")]:
        (tmp_path / "text").write_bytes(content)
        with pytest.raises(SystemExit):
            run(word_vectors, tmp_path / "text", "--words", "zebra")
        assert message in capsys.readouterr().err


@pytest.fixture
def graph(tmp_path):
    for split, step in {"train": 1, "valid": 5, "test": 7}.items():
        lines = [f"{i:03}\tnext {step % 2}\t{(i + step) % 20:03}" for i in range(0, 20, step)]
        (tmp_path / f"{split}.txt").write_text("\n".join([*lines, "1\tnext 1\tNew York"]))
    return tmp_path


def test_triples_as_people_save_them(run, graph):
    clean = run(knowledge_graph, graph, "--epochs", 2)
    assert knowledge_graph.load(graph)[1] == 22  # "001" and "1" are two entities
    for path in graph.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n \r\n") + b"\r\n")
    assert run(knowledge_graph, graph, "--epochs", 2) == clean


@pytest.mark.parametrize("line", ["a b c", "a\tb", "a\t\tc", "\ta\tb", "a\tb\tc\td"])
def test_a_bad_line_is_named(graph, line):
    (graph / "valid.txt").write_text(f"a\tb\tc\n\n{line}\n")
    with pytest.raises(SystemExit, match=r"valid\.txt, line 3"):
        knowledge_graph.load(graph)


def test_ranks_are_filtered_and_ties_are_shared():
    entities = np.array([[1.0, 0], [5, 0], [4, 0], [3, 0], [3, 0]])
    tables = {"entities": entities, "relations": np.array([[1.0, 0]])}
    splits = {"train": np.array([[0, 0, 1]]), "test": np.array([[0, 0, 3]])}
    assert knowledge_graph.filtered_mrr(tables, splits, "test") == 1 / 2.5


@backends
def test_umls(run, data, backend):
    assert figure(run(knowledge_graph, data / "umls", "--backend", backend)) >= 0.90


@pytest.mark.slow
def test_wn18rr(run, data):
    settings = ["--rank", 50, "--epochs", 20, "--lr", 0.3, "--n3", 0.1]
    assert figure(run(knowledge_graph, data / "wn18rr", *settings)) >= 0.43


@backends
def test_digits_reach_97_percent_and_resume_exactly(run, tmp_path, backend):
    def train(name, *more):
        return run(mlp_digits, "--backend", backend, "--checkpoint", tmp_path / name, *more)

    train("early", "--epochs", 2)
    shutil.copy(tmp_path / "early", tmp_path / "resumed")
    train("resumed", "--epochs", 4, "--resume")
    train("unbroken", "--epochs", 4)
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert figure(train("resumed", "--resume")) >= 97


def test_words_are_not_cut_at_combining_marks():
    text = "हिन्दी, nai\u0308ve Naïve می\u200cروم co\xadoperate \u0301"
    vocabulary, ids = word_vectors.encode(text, 1)
    assert vocabulary == ["naïve", "हिन्दी", "می\u200cروم", "cooperate"]
    assert ids.tolist() == [1, 0, 0, 2, 3]


def test_a_name_has_one_spelling(tmp_path, capsys):
    files = {
        "train": '"Zoe\u0308"\t"is a fan of"\t"""Weird Al"" Yankovic"\n""\t""\t""',
        "valid": 'Zoë\tis a\xa0fan of\t"Weird Al" Yankovic',
        "test": "Zoë\tis a fan of\t“Weird Al” Yankovic\nZoë\tis a fan of\tZoe",
    }
    for split, text in files.items():
        (tmp_path / f"{split}.txt").write_text(text, "utf-8")
    splits, entities, relations = knowledge_graph.load(tmp_path)
    assert (entities, relations) == (3, 2)
    assert splits["train"].tolist() == splits["valid"].tolist() == splits["test"][:2].tolist()
    assert capsys.readouterr().err == "test.txt adds 1 names that train.txt lacks, such as 'Zoe'\n"


def test_every_backend_ranks_as_numpy_does(run, graph, lib):
    if lib.name == "strict" or lib.device or lib.backend != "auto":
        pytest.skip("the example has no such backend")
    output = run(knowledge_graph, graph, "--epochs", 3, "--rank", 8, "--backend", lib.name)
    expected = figure(run(knowledge_graph, graph, "--epochs", 3, "--rank", 8))
    assert figure(output) == pytest.approx(expected, abs=0.02)
