"""terdnet adapt."""

from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from terdnet_ros.adaptation.settings import AdaptConfig
from terdnet_ros.cli.bags import End, Start
from terdnet_ros.cli.options import with_settings
from terdnet_ros.cli.output import print_table, progress_bar
from terdnet_ros.config import EventConfig, NodeConfig
from terdnet_ros.errors import InputError
from terdnet_ros.files import expanded
from terdnet_ros.frames import NANOSECONDS
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.sources.bag import Bag
from terdnet_ros.sources.bag_frames import bag_frames
from terdnet_ros.sources.bag_topics import with_topics_of

if TYPE_CHECKING:
    from terdnet_ros.adaptation.adapter import Report

_UNUSED = (
    "mode",
    "keyframe_distance",
    "keyframe_angle",
    "appearance",
    *EventConfig.model_fields,
    *NodeConfig.model_fields,
)


@with_settings([name for name in AdaptConfig.model_fields if name not in _UNUSED], AdaptConfig)
def adapt(
    out: Annotated[Path, typer.Option(dir_okay=False, help="The weights file to write.")],
    config: AdaptConfig,
    unchanged: Annotated[
        Path | None, typer.Option(help="A bag of a later lap on which nothing had changed.")
    ] = None,
    start: Start = 0,
    end: End = None,
) -> None:
    """Fine-tune a model on a map's own images, so that it raises fewer false alarms there."""
    if out.exists() and out.resolve() != expanded(config.model).resolve():
        raise InputError(
            f"{out} exists. Give it as --model to improve it, or choose another --out."
        )
    config = config.model_copy(update={"mode": "detect"})
    with ExitStack() as stack:
        keyframes = stack.enter_context(closing(KeyframeMap(config)))
        bag = stack.enter_context(Bag(unchanged)) if unchanged else None
        config = with_topics_of(bag, config) if bag else config
        out.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=out.parent).close()  # Fails now, rather than after the work.
        from terdnet_ros.adaptation.adapter import MAX_PAIRS, Adapter
        from terdnet_ros.adaptation.site_pairs import SitePairs

        adapter = Adapter(config, stack.enter_context(progress_bar("Adapting")))
        site = SitePairs(keyframes, config.alignment, adapter.shrink)
        if bag:
            seconds = min((bag.end - bag.start) / NANOSECONDS, end or np.inf) - start
            pairs = site.of_lap(bag_frames(bag, config, start, end, max(seconds, 0) / MAX_PAIRS))
        else:
            rng = np.random.default_rng(0)
            pairs = site.of_neighbours(rng, rng.permutation(keyframes.store.poses()[0]).tolist())
        report = adapter.run(pairs, out)
    _print(report, config, out)


def _print(report: "Report", config: AdaptConfig, out: Path) -> None:
    training, calibration, test = report.pairs
    print(f"Trained on {training} frames, and set the threshold on {calibration} more.")
    print_table(
        (f"On {test} other frames", "before", "after"),
        [
            ("unchanged pixels flagged, %", *(f"{r.false_alarms:.3f}" for r in report.rates)),
            ("unchanged frames with an alarm, %", *(r.alarmed_frames for r in report.rates)),
            ("recall of pasted objects, %", *(r.recall for r in report.rates)),
            ("threshold", *(f"{threshold:g}" for threshold in report.thresholds)),
        ],
    )
    if not report.kept:
        print(f"That is no gain, so {out} holds the model as it was.")
        return
    if report.rates[1].false_alarms > config.false_alarms:
        print(f"That is still over {config.false_alarms:g}%; a higher threshold costs recall.")
    print(f"Wrote {out}. Give its path as the setting `model`.")
