"""The figures that the paper prints for a run's setting, if it has any."""

import csv
import re
from functools import cache
from pathlib import Path

from cert_lightning.report.runs import Run

CAVEAT = (
    "The paper's figures are for its own, larger models and budgets, and 1,000 images or 500 pairs of clips. "
    "It counts failures as zero distance and zero queries, so they are only a guide."
)
PRINTED_NAMES = {"HopSkipJump": "HSJ", "SignHunter": "Sign", "SignOpt": "SignOPT", "SimBA": "Simple"}
NETWORKS = {"vgg16": "VGG16", "resnext29": "ResNeXt29", "wrn28": "WRN28"}
RADII = {"CIFAR10": 5, "CIFAR100": 5, "ImageNet": 40}


def printed_figures(run: Run) -> list[str]:
    comparisons = [
        "Table {table}, {model}: accuracy {model_acc}%, {queries} queries, distance {dist_l2}".format(**row)
        for row in _matching("paper_comparisons.csv", _comparison(run))
    ]
    ablations = [
        "Table {table}: {certified}% certified, centre {center_l2}, distance {dist_l2}, {rpqs} RPQs".format(**row)
        for search in ("", _search(run))
        for row in _matching("paper_ablations.csv", _ablation(run, search))
    ]
    return comparisons + ablations


def _comparison(run: Run) -> dict[str, str] | None:
    """The columns that identify the run's row in Tables 3 to 6 and 15 to 38."""
    settings, dataset, attack = run.settings, run.kind("data"), run.kind("model.attack")
    norm, name = settings.get("model.attack.norm", "optimized"), PRINTED_NAMES.get(attack, attack)
    if run.certifies:
        usual = run.noise == ("Gaussian", 0.025, None) and settings["model.attack.p"] == 0.1
        name = "CA (sssp)" if _search(run).startswith("sssp") else "CA (bin search)"
    else:
        usual = settings.get("model.attack.epsilon") == {"linf": 0.1, "l2": RADII.get(dataset)}.get(norm)
    # Blacklight only watches, so its tables are also those of no defense.
    defenses = {"": "blacklight", "RandPre(sigma=0.02)": "rand_pre", "RandPost(sigma=0.2)": "rand_post"}
    defense = defenses.get("".join(run.manifest["model"]["defenses"]))
    if trades := re.search(r"trades-(linf|l2)", run.target):
        defense = f"trades_{trades[1]}" if defense == "blacklight" else None
    if not usual or defense is None or _variant(run):
        return None
    network = next((title for key, title in NETWORKS.items() if run.manifest["model"]["name"].startswith(key)), None)
    model = network or ("ResNet18" if dataset == "ImageNet" else "ResNet110")
    return {"dataset": dataset, "model": model, "defense": defense, "attack": name, "norm": norm}


def _ablation(run: Run, search: str) -> dict[str, str] | None:
    """The same for Tables 7 to 11, 13, 14 and 39 to 41."""
    others = [defense for defense in run.manifest["model"]["defenses"] if not defense.startswith("Denoised")]
    if run.noise is None or others or "trades" in run.target:
        return None
    family, width, beta = run.noise
    numbers = {"width": f"{width:g}", "beta": f"{beta:g}" if beta else "", "p": f"{run.settings['model.attack.p']:g}"}
    return {"dataset": run.kind("data"), "variant": _variant(run), "noise": family, "search": search, **numbers}


def _variant(run: Run) -> str:
    settings, trained = run.settings, re.search(r"noise[\d.]*\d", run.target)
    traits = {
        "diffusion": run.manifest.get("denoiser"),
        "enlarged": settings.get("model.enlarge_from"),
        "denoised": any(defense.startswith("Denoised") for defense in run.manifest["model"]["defenses"]),
        "targeted": settings.get("model.goal") != "untargeted" or settings.get("data.pairs", "same") != "same",
        trained[0] if trained else "": trained,
    }
    return " ".join(name for name, present in traits.items() if present)


def _search(run: Run) -> str:
    settings = run.settings
    if run.kind("model.attack.search") != "PaperSearch":
        return "binary shifted" if settings.get("model.attack.search") == "paper" else "guided"
    shifted = "model.attack.search.shifting.rounds" in settings
    return settings["model.attack.search.localization"] + (" shifted" if shifted else "")


def _matching(file: str, wanted: dict[str, str] | None) -> list[dict[str, str]]:
    return [row for row in _rows(file) if wanted and wanted.items() <= row.items()]


@cache
def _rows(file: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(file).read_text().splitlines()))
