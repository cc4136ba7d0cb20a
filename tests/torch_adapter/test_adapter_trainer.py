"""Fine-tuning a real model with tied weights. Needs the `slow` extra, and downloads 350 MB."""

import pytest
import torch

import gradarray.torch as gat

MODEL = "distilbert/distilgpt2"
TEXT = (
    "A gradient says how a loss changes with each weight. An optimizer turns that into a step, "
    "and keeps a little state so that the next step is better informed than the last one was. "
    "When two layers share one matrix, its gradient is the sum of both, and it moves only once. "
)


def loss_curve(optimizer_type, folder):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT)["input_ids"]
    windows = [torch.tensor(tokens[start : start + 16]) for start in range(40)]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=20,
        per_device_train_batch_size=2,
        weight_decay=0.1,
        warmup_steps=3,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=[{"input_ids": window, "labels": window} for window in windows],
        optimizer_cls_and_kwargs=(optimizer_type, {"lr": 1e-4}),
    )
    trainer.train()
    assert type(trainer.optimizer.optimizer) is optimizer_type
    assert model.lm_head.weight is model.transformer.wte.weight
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@pytest.mark.slow
def test_the_trainer_follows_torchs_loss_curve(tmp_path):
    ours, theirs = (loss_curve(kind, tmp_path) for kind in (gat.AdamW, torch.optim.AdamW))
    print("largest difference:", max(abs(a - b) for a, b in zip(ours, theirs, strict=True)))
    assert len(ours) == 20
    assert ours == pytest.approx(theirs, abs=1e-3)
    assert ours[-1] < ours[0] / 2
