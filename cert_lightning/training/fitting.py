"""A training run: it resumes by itself, and ends by exporting its best weights."""

from contextlib import suppress
from pathlib import Path

import pytorch_lightning as pl
from filelock import FileLock
from pytorch_lightning.utilities.exceptions import SIGTERMException

from cert_lightning.core.errors import IncompleteError
from cert_lightning.data import Data
from cert_lightning.data.own import Adopted
from cert_lightning.folders.run import RunFolder, has_results
from cert_lightning.loggers import tracking
from cert_lightning.models import Network, load
from cert_lightning.training import Learner
from cert_lightning.training.callbacks import Checkpoints, Reseeding


def callbacks(learner: Learner, folder: RunFolder) -> list[pl.Callback]:
    return [Reseeding(), Checkpoints(folder.path, f"val/{learner.monitor}", learner.mode)]


def fit(trainer: pl.Trainer, learner: Learner, module: pl.LightningDataModule, folder: RunFolder) -> None:
    """model.safetensors is written last, and marks a fit that is finished."""
    data, weights = _prepared(module, trainer, "fit", folder), folder.path / "model.safetensors"
    learner.adapt(data)
    studied = learner.study(data, folder)
    learner.recipe = folder.settings | folder.recipe()
    if not trainer.is_global_zero:
        with suppress(IncompleteError):  # the first process reports it
            if not weights.exists():
                _train(trainer, learner, studied)
        return
    contents = {"data": data.digest(), "number of processes": trainer.world_size, **learner.sources}
    with folder.claim(recipe=folder.recipe(), **contents):
        if weights.exists():
            print(f"This fit is finished, and stays as it is.\nWeights: {weights}")
            return
        if not has_results(folder.path):
            data.check_files()
        learner.network.trained_on |= frozenset(data.fingerprints)
        changes = f", with {' and '.join(learner.notes)}" if learner.notes else ""
        print(f"Training {learner.network.architecture.name}{changes}.", flush=True)
        with tracking.tracked(trainer.loggers, folder):
            if kept := _train(trainer, learner, studied):
                learner.network = _read(learner, kept)
                learner.export(folder.path)
                tracking.log_weights(trainer.loggers, folder.path)
                print(f"Weights: {weights}")


def test(trainer: pl.Trainer, learner: Learner, module: pl.LightningDataModule, folder: RunFolder) -> None:
    trainer.test(learner, datamodule=learner.study(_prepared(module, trainer, "test", folder), folder))


def _prepared(module: pl.LightningDataModule, trainer: pl.Trainer, stage: str, folder: RunFolder) -> Data:
    """The network depends on the data, so that is prepared before Lightning would do it."""
    if isinstance(module, Data):
        module.prepare_data()
        return module
    with FileLock(folder.path / ".preparing"):
        module.prepare_data()
    return Adopted(module, trainer, stage)


def _train(trainer: pl.Trainer, learner: Learner, data: Data | None) -> Path | None:
    """Returns the checkpoint to export. A dry run has none."""
    saver = next(each for each in trainer.checkpoint_callbacks if isinstance(each, Checkpoints))
    for path in filter(Path.exists, (saver.best, saver.last)):
        _read(learner, path)  # a damaged file gets a clear error here, where Lightning's would be a traceback
    try:
        trainer.fit(learner, datamodule=data, ckpt_path=saver.last if saver.last.exists() else None, weights_only=True)
    except (RuntimeError, SIGTERMException) as error:
        if isinstance(error, RuntimeError) and not saver.signals.received:  # a signal may also end the loader's workers
            raise
        raise IncompleteError("stopped by a signal: the same command resumes the fit") from error
    return next(filter(Path.exists, (saver.best, saver.last)), None)


def _read(learner: Learner, checkpoint: Path) -> Network:
    return load(checkpoint, learner.network.architecture.name)
