"""Runs the measurements for some detectors, and keeps them in tradeoff.json."""

import copy
import json
import math
from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cert_lightning.attacks import Certifiable
from cert_lightning.certify.noise import Gaussian
from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.core.files import check_format, write_atomically
from cert_lightning.core.streams import stream
from cert_lightning.data import ImageData
from cert_lightning.detectors import Detector
from cert_lightning.detectors.base import Scoring
from cert_lightning.detectors.stateful import Stateful
from cert_lightning.folders.records import RecordStore
from cert_lightning.folders.reuse import require_same_model
from cert_lightning.metrics import definitions
from cert_lightning.metrics.summary import plain, summarise
from cert_lightning.models import Architecture
from cert_lightning.models.auxiliary import batches
from cert_lightning.models.inference import chosen_device
from cert_lightning.query.benign import Benign
from cert_lightning.query.checks import connected
from cert_lightning.query.deployment import logits_of, names_of
from cert_lightning.query.episode import Input
from cert_lightning.query.settings import Settings
from cert_lightning.runs.audit import Audit, digest_of_batches
from cert_lightning.targets import Target, named_target
from cert_lightning.targets.outputs import labels_of
from cert_lightning.tradeoff import experiments
from cert_lightning.tradeoff.carlini_wagner import carlini_wagner

FORMAT = 1
RATIO_BETA = 0.01


class Tradeoff:
    """Measures detectors against noisy copies, the certifiable attack and Carlini and Wagner's.

    Args:
        target: The model, named as for attack.
        detectors: Each is calibrated to `false_positive_rate`, whatever its own threshold.
        architecture: Needed only for a plain state dict from elsewhere.
        betas: The noise of the copies, and of the probes for gradients.
        sigmas: The noise of the certifiable attack.
        p: The success probability that it proves.
        budget: Its most queries for one input.
        false_positive_rate: For one benign query.
        benign: The most test images for calibrating, and for measuring false positives: half each.
        device: Such as cpu or cuda:1. By default an accelerator, if there is one.
    """

    def __init__(
        self,
        target: str | Target,
        detectors: list[Detector],
        architecture: str | Architecture | None = None,
        betas: tuple[float, ...] = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1),
        sigmas: tuple[float, ...] = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25),
        p: float = 0.1,
        budget: int = 450,
        false_positive_rate: float = 0.001,
        benign: int = 5000,
        device: str | None = None,
    ) -> None:
        self.given = {
            name: each for name, each in zip(names_of(detectors), detectors, strict=True) if isinstance(each, Scoring)
        }
        require(detectors and len(self.given) == len(detectors), "tradeoff needs detectors that give scores")
        require(all(beta > 0 for beta in betas), "every beta must be positive")
        require(0 < false_positive_rate < 1, f"false_positive_rate cannot be {false_positive_rate}")
        self.target = named_target(target, architecture)
        self.attacks = [Certifiable(p, Gaussian(sigma)) for sigma in sigmas]
        self.betas, self.budget, self.rate, self.benign_count = betas, budget, false_positive_rate, benign
        self.target.to(chosen_device(device))

    def contents(self, data: ImageData) -> dict[str, Any]:
        """What must stay the same for a folder to resume, besides the settings."""
        data.prepare_for(self.target)
        labels = torch.tensor([-1 if example.label is None else example.label for example in data.chosen()])
        chosen = Benign([partial(data.domain.read, example.source) for example in data.chosen()])
        batches = chain([labels], chosen.batches(), data.benign(self.benign_count).batches())
        version = {"version": self.target.version} if self.target.version else {}
        return {"model": self.target.identity() | version, "data": digest_of_batches(batches)}

    def run(self, data: ImageData, folder: Path, seed: int, announce: Callable[[str], None]) -> dict[str, Any]:
        """Each part is stored as it ends, and is not measured again."""
        self.data, self.seed = data, seed
        path, store = folder / "tradeoff.json", RecordStore(folder)
        results: dict[str, Any] = {"format": FORMAT, "false_positive_rate": self.rate}
        parts: dict[str, Callable[[], Any]] = {"detectors": self._detectors, "gradients": self._gradients}
        parts |= {f"sigma {attack.noise.width:g}": partial(self._certifiable, attack) for attack in self.attacks}
        with connected(self.target, data.domain.read(data.chosen()[0].source), data.domain) as connection:
            self.model = logits_of(connection)
            if path.exists():
                results |= read_results(folder)
                reason = require_same_model(connection, store, partial(self._replay, results.get("gradients")))
                print(f"Reusing the results in {folder}: {reason}.")
            else:
                store.write_fingerprint(connection.fingerprint)
            for name, measure in (parts | {"white box": self._white_box}).items():
                if name not in results:
                    announce(name)
                    results[name] = measure()
                    write_atomically(path, json.dumps(results, indent=1))
        return results

    @cached_property
    def inputs(self) -> tuple[list[Tensor], list[int]]:
        """The chosen images that the model gets right, and their labels."""
        images, labels = [], []
        for example in self.data.chosen():
            self.data.domain.check(image := self.data.domain.read(example.source))
            if example.label in (None, label := int(labels_of(self.model(image[None])))):
                images.append(image)
                labels.append(label)
        require(images, "the model gets none of the chosen images right")
        return images, labels

    @cached_property
    def prepared(self) -> dict[str, tuple[Scoring, Tensor]]:
        """Each calibrated detector, and its scores for other benign images."""
        found = {}
        for name, given in self.given.items():
            given.to(self.target.device)
            given.check_input(self.inputs[0][0])
            wanted = copy.copy(given)
            wanted.false_positive_rate = self.rate
            detector, unseen = wanted.prepare(self.model, self.data.benign(self.benign_count))
            found[name] = detector, detector.scores(unseen)
        return found

    def _detectors(self) -> dict[str, Any]:
        results = {}
        for name, (detector, benign) in self.prepared.items():
            generator, curves, ratios = stream(self.seed, "copies"), {}, []
            for beta in self.betas:
                scores = experiments.scores_of_copies(detector, self.inputs[0], beta, generator)
                curves[f"{beta:g}"] = experiments.detection_curve(detector, benign, scores)
            if isinstance(detector, Stateful):
                for batch in self.data.benign(self.benign_count).batches():
                    ratios += experiments.distance_ratios(detector, batch, RATIO_BETA, generator).tolist()
            results[name] = {
                "threshold": detector.threshold,
                "false_positive_rate": definitions.proportion(int(detector.flags(benign).sum()), len(benign)),
                "curves": curves,
                "ratios": [float(f"{ratio:.4g}") for ratio in ratios],
            }
        return results

    def _gradients(self) -> dict[str, Any]:
        def gains(beta: float) -> list[float]:
            model, generator = self.model, stream(self.seed, "probes")
            return [experiments.loss_gain(model, *pair, beta, generator) for pair in zip(*self.inputs, strict=True)]

        return {f"{beta:g}": plain(definitions.spread(np.array(gains(beta)))) for beta in self.betas}

    def _replay(self, stored: dict[str, Any] | None) -> bool | None:
        """Whether the model's scores still give the stored gains."""
        if not stored:
            return None
        return all(
            math.isclose(now["value"], stored[beta]["value"], rel_tol=1e-2) for beta, now in self._gradients().items()
        )

    def _certifiable(self, attack: Certifiable) -> dict[str, Any]:
        detectors = [detector for detector, _ in self.prepared.values()]
        settings = Settings(attack=attack, budget=self.budget, seed=self.seed, detectors=detectors, referee_samples=0)
        pairs = enumerate(zip(*self.inputs, strict=True))
        inputs = [Input(str(index), image.clone, label) for index, (image, label) in pairs]
        audit = Audit(target=self.target, inputs=inputs, domain=self.data.domain, settings=settings)
        records = sorted(audit.run(), key=lambda record: int(record.id))
        examples = [record.adversarial for record in records if record.adversarial is not None]
        return {"sigma": attack.noise.width, "summary": summarise(records), "examples": self._roc(examples)}

    def _white_box(self) -> dict[str, Any]:
        if all(isinstance(detector, Stateful) for detector in self.given.values()):
            return {}
        images, labels = self.inputs
        require(len({image.shape for image in images}) == 1, "these images differ in size: set data.size")
        device, examples = self.target.device, []
        parts = batches(torch.stack(images))
        for part, truths in zip(parts, torch.tensor(labels).split(len(parts[0])), strict=True):
            try:
                examples += list(carlini_wagner(self.target.predict, part.to(device), truths.to(device)).cpu())
            except (RuntimeError, TypeError, AttributeError):  # the model has no gradients
                return {}
        return self._roc(examples)

    def _roc(self, examples: list[Tensor]) -> dict[str, Any]:
        """How the detectors that see one input at a time tell these examples from benign images."""
        results = {}
        for name, (detector, benign) in self.prepared.items():
            if examples and not isinstance(detector, Stateful):
                scores = detector.scores(Benign([example.clone for example in examples]))
                area = experiments.area_under_curve(detector, benign, scores)
                results[name] = {
                    "area": area,
                    "count": len(scores),
                    **experiments.detection_curve(detector, benign, scores),
                }
        return results


def read_results(folder: Path) -> dict[str, Any]:
    path = folder / "tradeoff.json"
    try:
        results: dict[str, Any] = json.loads(path.read_bytes())
        check_format(results["format"], FORMAT, path)
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise UsageError(f"cannot read {path}: {first_line(error)}") from error
    return results
