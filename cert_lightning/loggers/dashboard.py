"""The W&B dashboard, as code."""

from wandb_workspaces import workspaces
from wandb_workspaces.reports import v2 as panels

from cert_lightning.loggers.tracking import LIVE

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


def _bar(name: str) -> panels.BarPlot:
    return panels.BarPlot(title=_title(name), metrics=[f"result/{name}"])


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()
