"""Mixed precision under the real Lightning and accelerate, against torch's default optimizers."""

import accelerate
import lightning
import pytest
import torch
from lightning.fabric.plugins import MixedPrecision as FabricPrecision
from lightning.pytorch.plugins import MixedPrecision

import gradarray.torch as gat

# Lightning has advice on loaders and cores, and uses parts of torch that are deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*LeafSpec")
optimizers = pytest.mark.parametrize("name", ["SGD", "AdamW"])
OVERFLOWS = [False, True, False, False, True, False]


def problem():
    """A model, and batches of which some overflow in float16."""
    torch.manual_seed(0)
    batches = [torch.randn(8, 4) * (1e4 if overflows else 1) for overflows in OVERFLOWS]
    return torch.nn.Linear(4, 1), batches


def loss_of(model, batch):
    return (model(batch).float() - 1).square().mean()


def new_scaler():
    return torch.amp.GradScaler("cpu", init_scale=1024)


def assert_trains_alike(train, name):
    """`train(optimizer_type)` returns the model, and whatever else must agree."""
    (ours, *our_rest), (theirs, *their_rest) = (train(getattr(m, name)) for m in (gat, torch.optim))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert our_rest == their_rest
    assert not torch.equal(ours.weight, problem()[0].weight)


class Module(lightning.LightningModule):
    def __init__(self, model, optimizer_type, clips):
        super().__init__()
        self.model, self.optimizer_type, self.clips, self.steps = model, optimizer_type, clips, []

    def training_step(self, batch):
        return loss_of(self.model, batch)

    def on_before_optimizer_step(self, optimizer):
        if self.clips:
            torch.nn.utils.clip_grad_norm_(self.parameters(), 0.5)

    def configure_optimizers(self):
        opt = self.optimizer_type(self.parameters(), lr=0.1)
        opt.register_step_post_hook(lambda *_: self.steps.append(self.global_step))
        return opt


@optimizers
@pytest.mark.parametrize("in_hook", [False, True])
def test_lightning_clips_unscaled_gradients(name, in_hook):
    def train(optimizer_type):
        model, batches = problem()
        module = Module(model, optimizer_type, in_hook)
        lightning.Trainer(
            accelerator="cpu",
            max_epochs=1,
            barebones=True,
            plugins=MixedPrecision("16-mixed", "cpu", new_scaler()),
            gradient_clip_val=None if in_hook else 0.5,
        ).fit(module, torch.utils.data.DataLoader(batches, batch_size=None))
        assert module.steps == [0, 2, 3, 5]
        return (model,)

    assert_trains_alike(train, name)


@optimizers
def test_fabric_clips_unscaled_gradients(name):
    def train(optimizer_type):
        model, batches = problem()
        fabric = lightning.Fabric(
            accelerator="cpu", plugins=FabricPrecision("16-mixed", "cpu", new_scaler())
        )
        wrapped, opt = fabric.setup(model, optimizer_type(model.parameters(), lr=0.1))
        for batch in batches:
            opt.zero_grad()
            fabric.backward(loss_of(wrapped, batch))
            fabric.clip_gradients(wrapped, opt, max_norm=0.5, error_if_nonfinite=False)
            opt.step()
        return (model,)

    assert_trains_alike(train, name)


@optimizers
@pytest.mark.parametrize("clips", [False, True])
def test_accelerate_notices_skipped_steps(name, clips):
    def train(optimizer_type):
        model, batches = problem()
        accelerator = accelerate.Accelerator(cpu=True)
        # It makes a scaler of its own only on a GPU.
        accelerator.scaler = new_scaler()
        plain = optimizer_type(model.parameters(), lr=0.1)
        schedule = torch.optim.lr_scheduler.ExponentialLR(plain, 0.5)
        opt, schedule = accelerator.prepare(plain, schedule)
        for batch, overflows in zip(batches, OVERFLOWS, strict=True):
            opt.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = loss_of(model, batch)
            accelerator.backward(loss)
            if clips:
                accelerator.scaler.unscale_(plain)
                accelerator.clip_grad_norm_(model.parameters(), 0.5)
            opt.step()
            schedule.step()
            assert accelerator.optimizer_step_was_skipped == overflows
            assert not hasattr(plain, "step_info") or plain.step_info.skipped == overflows
        return model, schedule.get_last_lr()

    assert_trains_alike(train, name)


class Forwarding:
    def __init__(self, optimizer):
        self.optimizer = optimizer

    def __getattr__(self, name):
        return getattr(self.optimizer, name)


@pytest.mark.parametrize(
    "wrap", [Forwarding, lambda opt: lightning.Fabric(accelerator="cpu").setup_optimizers(opt)]
)
def test_a_wrapped_optimizer_gets_unscaled_gradients(wrap):
    param, scaler = torch.zeros(1, requires_grad=True), new_scaler()
    opt = wrap(gat.SGD([param], lr=1))
    scaler.scale(param.sum()).backward()
    scaler.step(opt)
    assert param.item() == -1


def test_a_loop_of_ones_own_keeps_its_gradients_scaled():
    class Subclass(torch.amp.GradScaler):
        def step(self, optimizer):
            return super().step(optimizer)

    for scaler in (new_scaler(), Subclass("cpu", init_scale=1024)):
        param = torch.zeros(1, requires_grad=True)
        opt = gat.SGD([param], lr=1)
        scaler.scale(param.sum()).backward()
        scaler.step(opt)
        assert (param.item(), param.grad.item()) == (-1, 1024)
