"""The W&B dashboard, as code."""

from contextlib import suppress

from wandb_workspaces import workspaces
from wandb_workspaces.reports import v2 as panels
from wandb_workspaces.workspaces import _api

from cert_lightning.loggers.tracking import LIVE

VIEW = "certlightning"
STEP = "trainer/global_step"
RESULTS = ("clean_accuracy", "accuracy_under_attack", *LIVE, "snr")
DETECTION = ("detection_rate", "false_positive_rate", "queries_to_detection", "detection_coverage")
TRAINING = ("train/loss", "val/accuracy", "val/noisy_accuracy", "val/robust_accuracy", "val/equal_error_rate")


def workspace(entity: str, project: str) -> workspaces.Workspace:
    cost = panels.ScatterPlot(title="Distance against queries", x="result/queries", y="result/sample_distance")
    sections = {
        "Results": [*map(_bar, RESULTS), cost],
        "Detection": [*map(_bar, DETECTION)],
        "Progress": [panels.LinePlot(title=_title(name), x=STEP, y=[f"live/{name}"]) for name in LIVE],
        "Inputs": [panels.WeavePanelSummaryTable(table_name="inputs")],
        "Training": [panels.LinePlot(title=name, x=STEP, y=[name]) for name in TRAINING],
    }
    return workspaces.Workspace(
        entity,
        project,
        name="cert_lightning",
        sections=[workspaces.Section(name=name, panels=shown, is_open=True) for name, shown in sections.items()],
    )


def publish_workspace(entity: str, project: str) -> str:
    """Under a fixed name, so that a second call replaces the first one's view. Returns its URL."""
    view = workspace(entity, project)
    view._internal_name = f"nw-{VIEW}-v"
    with suppress(ValueError):  # there is none yet
        view._internal_id = _api.get_view_dict(entity, project, VIEW)["id"]
    return str(view.save().url)


def _bar(name: str) -> panels.BarPlot:
    return panels.BarPlot(title=_title(name), metrics=[f"result/{name}"])


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()
