"""An unbroken run, and one that resumes at each stop: `lightning_run.py DEVICES STOP...`."""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from mlpack.torch import FlatCollator, PackedDataset, PackLoader, PackSampler


class Model(lightning.LightningModule):
    def __init__(self, name):
        super().__init__()
        self.name = name
        self.embedding = torch.nn.Embedding(100, 1)

    def train_dataloader(self):
        sampler = PackSampler(PackedDataset("packed"), 2, seed=1)
        return PackLoader(sampler, FlatCollator(), trace=self.name)

    def training_step(self, batch, _):
        self.log("sequences", float(len(batch["packing"].lengths)), on_epoch=True)
        return self.embedding(batch["input_ids"]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(devices, name, last_step, checkpoint=None, *, epochs=3, every=1):
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=int(devices),
        strategy="ddp_fork" if int(devices) > 1 else "auto",
        precision="bf16-true",
        max_epochs=epochs,
        max_steps=int(last_step),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=ModelCheckpoint(
            f"{name}_saved", "{step}", every_n_train_steps=every, save_top_k=-1
        ),
    )
    trainer.fit(Model(name), ckpt_path=checkpoint)


if __name__ == "__main__":
    devices, *stops = sys.argv[1:]
    fit(devices, "unbroken", -1)
    for stop in stops:
        fit(devices, f"stopped_{stop}", int(stop) + 2)
        fit(devices, f"stopped_{stop}", -1, f"stopped_{stop}_saved/step={stop}.ckpt")

    # Lightning's default checkpoints come at an epoch's end, and where a run stops.
    per_epoch = int(stops[0])
    fit(devices, "by_epochs", -1, epochs=1, every=None)
    fit(devices, "by_epochs", -1, f"by_epochs_saved/step={per_epoch}.ckpt", every=None)
    saved = None
    for stop in (per_epoch, per_epoch + 3, 2 * per_epoch + 1, 3 * per_epoch):
        fit(devices, "by_steps", stop, saved, epochs=-1, every=None)
        saved = f"by_steps_saved/step={stop}.ckpt"
