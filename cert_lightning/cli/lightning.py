"""`attack`, `fit` and `test`, on LightningCLI."""

import atexit
import logging
import signal
import warnings
from pathlib import Path
from typing import Any, ClassVar

import pytorch_lightning as pl
import yaml
from jsonargparse import ArgumentError, Namespace
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from cert_lightning.attacks.certifiable.attack import DEFAULT_NOISE
from cert_lightning.cli.parsing import config_stem, expand, one_line_errors, parser_options
from cert_lightning.cli.reports import publish
from cert_lightning.core.errors import Exit, require
from cert_lightning.data import Data
from cert_lightning.folders.migration import CERTIFIABLE
from cert_lightning.folders.run import RunFolder
from cert_lightning.loggers import tracking
from cert_lightning.models.own import names_code
from cert_lightning.models.weights import describes_itself
from cert_lightning.runs.lightning import AuditModule
from cert_lightning.runs.sharing import SharedDevices, leave_process_groups
from cert_lightning.training import Learner, fitting
from cert_lightning.training.signals import requeue, requeue_signal

USUAL_NOISE = {"class_path": "cert_lightning.certify.noise.Gaussian", "init_args": vars(DEFAULT_NOISE)}
HARMLESS_WARNINGS = (
    "does not have many workers",
    "args parameter is intended",
    "exists and is not empty",
    "not supported by the model summary",
    "predict returned None",
    "smaller than the logging interval",
    "module\\(s\\) in eval mode",
    "checkpoint that ended before the epoch ended",
    "callbacks used to create the checkpoint",
    "Total length of `list` across ranks is zero",
)


class Command(LightningCLI):
    """Parses one command's settings, and builds its model, data, trainer and run folder."""

    name: ClassVar[str]
    module: ClassVar[type[pl.LightningModule]] = Learner
    data: ClassVar[type[pl.LightningDataModule]] = pl.LightningDataModule
    defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, arguments: list[str], group: str | None = None, quiet: bool = False) -> None:
        """`group` names the sweep that the run belongs to. A `quiet` one has no logger."""
        self.group, self.quiet = group, quiet
        logging.getLogger("pytorch_lightning.utilities.rank_zero").setLevel(logging.WARNING)
        logging.getLogger("lightning_fabric.utilities.seed").setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", "|".join(f".*{text}" for text in HARMLESS_WARNINGS))
        warnings.filterwarnings("ignore", module="pytorch_lightning.(cli|utilities._pytree)")
        with one_line_errors(MisconfigurationException):
            super().__init__(
                self.module,
                self.data,
                args=expand(arguments),
                run=False,
                subclass_mode_model=self.module is Learner,
                subclass_mode_data=True,
                seed_everything_default=0,
                trainer_defaults=self.defaults,
                parser_kwargs=parser_options(self.name),
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--run_dir",
            type=str | None,
            help="Where everything is written. By default, under runs/ and named after the settings.",
        )

    def before_instantiate_classes(self) -> None:
        config = yaml.safe_load(self.parser.dump(self.config, format="yaml"))
        self.folder = RunFolder(config, config_stem(self.config))
        trainer = self.config.trainer
        trainer.default_root_dir = str(self.folder.path)
        trainer.logger = False if self.quiet else trainer.logger
        for logger in trainer.logger if isinstance(trainer.logger, list) else [trainer.logger]:
            if getattr(logger, "class_path", "").endswith("WandbLogger"):
                self._tie_to_the_folder(logger)

    def after_instantiate_classes(self) -> None:
        # A run of one process may be any of SLURM's tasks, and loggers work only on rank 0.
        rank_zero_only.rank = self.trainer.global_rank  # type: ignore[attr-defined]
        if self.trainer.world_size > 1:
            atexit.register(leave_process_groups)

    def _tie_to_the_folder(self, logger: Any) -> None:
        settings, path = logger.init_args, self.folder.path
        settings.id = settings.id or tracking.wandb_id(path)
        settings.name = settings.name or path.name
        settings.save_dir = str(path) if str(settings.save_dir) == "." else settings.save_dir
        if self.group:
            logger.dict_kwargs = {"group": self.group, **logger.get("dict_kwargs", {})}


class Fit(Command):
    name = "fit"

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        trainer = self.config_init.trainer
        trainer.callbacks = [*(trainer.callbacks or []), *fitting.callbacks(self.model, self.folder)]
        if trainer.logger is None:
            trainer.logger = CSVLogger(self.folder.path, name="logs")
        return super().instantiate_trainer(**kwargs)


class Test(Command):
    name = "test"

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument(
            "--ckpt_path",
            type=str | None,
            help="A shipped name or a weights file. By default, what fit left in the run folder.",
        )

    def before_instantiate_classes(self) -> None:
        super().before_instantiate_classes()
        trained = self.folder.path / "model.safetensors"
        require(self.config.ckpt_path or trained.exists(), f"there is no {trained}: run fit, or give --ckpt_path")
        model, weights = self.config.model.init_args, self.config.ckpt_path or str(trained)
        if (path := Path(weights).expanduser()).is_file() and describes_itself(path):
            # The fit may have adapted the architecture. Its name stays, as leave to import a user's class.
            own = model.weights if names_code(model.weights or "") else None
            model.architecture = own or getattr(model.architecture, "name", model.architecture)
        model.weights = weights

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        # Float32 is what attacks see, and several processes would pad the split with repeats.
        exact = {"precision": "32-true", "devices": 1, "num_nodes": 1, "strategy": "auto"}
        return super().instantiate_trainer(logger=self.config_init.trainer.logger or False, **exact)


class Attack(Command):
    name = "attack"
    module = AuditModule
    data = Data
    defaults: ClassVar[dict[str, Any]] = {"devices": 1, "logger": False, "inference_mode": False}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--require", type=float | None, help="Fail unless accuracy under attack is at least this.")
        parser.add_argument("--upload_inputs", type=bool, default=False, help="Let W&B have inputs and certificates.")
        parser.add_argument("--processes_per_device", type=int, default=1, help="So that more cores feed each GPU.")
        parser.set_defaults({"model.attack": {"class_path": "Certifiable"}})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """The default noise depends on the radius. Its family is assumed only for a flag such as noise.sigma."""
        try:
            super().parse_arguments(parser, args)
        except ArgumentError:
            parser.set_defaults({"model.attack": {"class_path": "Certifiable", "init_args": {"noise": USUAL_NOISE}}})
            super().parse_arguments(parser, args)

    def before_instantiate_classes(self) -> None:
        attack = self.config.model.attack
        is_certifiable = attack and attack.class_path == CERTIFIABLE
        if is_certifiable and attack.init_args.noise is None and attack.init_args.epsilon is None:
            attack.init_args.noise = Namespace(
                class_path=USUAL_NOISE["class_path"], init_args=Namespace(**vars(DEFAULT_NOISE))
            )
        super().before_instantiate_classes()

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        self.model.progress_bar = self.config.trainer.enable_progress_bar is not False  # it counts inputs, not steps
        if (processes := self.config.processes_per_device) != 1:
            require(self.config.trainer.strategy == "auto", "processes_per_device sets the strategy: remove yours")
            kwargs["strategy"] = SharedDevices(processes)
        return super().instantiate_trainer(enable_progress_bar=False, **kwargs)

    def run(self) -> None:
        if number := requeue_signal(self.trainer):
            signal.signal(number, lambda *_: requeue(self.trainer))
        self.model.run(self.trainer, self.datamodule, self.folder)


def attack(arguments: list[str]) -> int:
    command = Attack(arguments)
    command.run()
    if not command.trainer.is_global_zero:
        return Exit.DONE
    return publish([command.folder.path], required=command.config.require)


def fit(arguments: list[str]) -> None:
    command = Fit(arguments)
    fitting.fit(command.trainer, command.model, command.datamodule, command.folder)


def test(arguments: list[str]) -> None:
    command = Test(arguments)
    fitting.test(command.trainer, command.model, command.datamodule, command.folder)
