"""How the settings in a folder of an earlier format compare with today's."""

from pathlib import Path
from typing import Any

from cert_lightning.core.errors import require

CERTIFIABLE = "cert_lightning.attacks.Certifiable"
SEARCH = "model.attack.search."
# Settings that an attack gained after format 1, with the defaults under which it works as it did.
LATER_DEFAULTS: dict[str, dict[str, Any]] = {
    CERTIFIABLE: {"model.attack.norm": "l2", "model.attack.feedback": "labels"}
}


def without_later_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """The same command then gives the same settings, and the same default folder, in every release."""
    defaults = LATER_DEFAULTS.get(settings.get("model.attack.class_path", ""), {})
    settings = {key: value for key, value in settings.items() if (key, value) not in defaults.items()}
    if detectors := settings.get("model.detectors"):
        settings["model.detectors"] = [_without_an_unset_ban(detector) for detector in detectors]
    return settings


def _without_an_unset_ban(detector: dict[str, Any]) -> dict[str, Any]:
    if "init_args" not in detector:
        return detector
    arguments = {key: value for key, value in detector["init_args"].items() if (key, value) != ("ban_after", None)}
    return detector | {"init_args": arguments}


def upgraded_settings(manifest: dict[str, Any], current: dict[str, Any], folder: Path) -> dict[str, Any]:
    settings = dict(manifest["settings"])
    if manifest["format"] == 1 and settings.get("model.attack.class_path") == CERTIFIABLE:
        bounded_the_centre = settings.pop("model.attack.epsilon", None) is not None
        require(
            not (bounded_the_centre and "model.attack.epsilon" in current),
            f"cannot resume {folder}: its epsilon bounded only the centre, and now bounds every sample. "
            "Finish it with --model.attack.epsilon null, or choose another --run_dir",
        )
        if settings.get(f"{SEARCH}class_path") == "cert_lightning.attacks.GuidedSearch":  # it had no settings
            settings = {key: value for key, value in current.items() if key.startswith(SEARCH)} | settings
    return settings
