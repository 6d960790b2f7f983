"""terdnet robustness."""

from pathlib import Path
from typing import Annotated

import typer

from terdnet_ros.cli.options import with_settings
from terdnet_ros.cli.output import progress
from terdnet_ros.robustness.settings import SETTINGS, RobustnessConfig


@with_settings([name for name in SETTINGS if name != "dataset"], RobustnessConfig)
def robustness(
    dataset: Annotated[Path, typer.Argument(exists=True, help="A bag, or a folder of pairs.")],
    config: RobustnessConfig,
) -> None:
    """Misalign t0 on purpose, and measure how much of the F1 is kept."""
    from terdnet_ros.robustness.cases import load_cases
    from terdnet_ros.robustness.offline import local_subjects
    from terdnet_ros.robustness.scenario import as_markdown, check_retention, run_scenario
    from terdnet_ros.robustness.trial import Trial

    cases = load_cases(config.model_copy(update={"dataset": dataset}))
    with local_subjects(config) as subjects:
        rows = run_scenario(config, progress(cases, "Testing"), Trial(subjects, config.pixels))
    print(f"{as_markdown(rows)}\nResults: {config.out}")
    check_retention(rows, config.min_retention)
