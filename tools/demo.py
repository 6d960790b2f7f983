"""Replays a bag with true masks through the live node, prints the score and draws the result."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import typer
from sensor_msgs.msg import Image

from rig import Rig, isolate_dds, node_command, running
from terdnet_ros.cli.options import progress
from terdnet_ros.config import ModelConfig
from terdnet_ros.evaluation.metrics import Counts, score
from terdnet_ros.frames import Array, Status
from terdnet_ros.images import write_image
from terdnet_ros.inputs.bag import Bag
from terdnet_ros.inputs.messages import decode_image, read_stamp
from terdnet_ros.inputs.writing import CAMERA_INFO, IMAGE, TRUTH
from terdnet_ros.msg import Event
from terdnet_ros.runtime.loading import load_engine

DEMO_BAG = Path(__file__).parent.parent / "demo" / "two_laps"
_PANEL = (400, 300)
_ROWS = 2


@dataclass(frozen=True, eq=False)
class Outcome:
    image: Any
    result: Any
    counts: Counts


def replay(rig: Rig, path: Path) -> Iterator[Outcome]:
    """Each image waits for the last one's result, so a slow machine gets the same score."""
    with Bag(path) as bag:
        rig.connect({name: bag.types[name] for name in ("/tf_static", "/tf", CAMERA_INFO, IMAGE)})
        truths = {read_stamp(mask): mask for _, _, mask in bag.messages([TRUTH])}
        rig.publish("/tf_static", bag.first("/tf_static"))
        for topic, _, message in bag.messages(["/tf", CAMERA_INFO, IMAGE]):
            if topic != IMAGE:
                rig.publish(topic, message)
                continue
            result = rig.show(IMAGE, message)
            truth = decode_image(truths[read_stamp(message)])[..., 0]
            mask, valid = (
                decode_image(output)[..., 0] if output else np.zeros_like(truth)
                for output in (rig.latest(name, message) for name in ("change_mask", "valid_mask"))
            )
            yield Outcome(message, result, Counts.from_masks(mask, valid, truth))


def revisited(outcomes: list[Outcome]) -> list[Outcome]:
    """All frames but the recorded ones. A true change in one that was not compared is a miss."""
    return [outcome for outcome in outcomes if outcome.result.status != Status.RECORDED]


def picture(rig: Rig, outcomes: list[Outcome]) -> Array:
    """Before, after and mask, for the frame with the most true change in each part of the lap."""
    rows = []
    for part in np.array_split(np.array(outcomes), _ROWS):
        shown = max(part, key=lambda outcome: outcome.counts.hits + outcome.counts.misses).image
        before, mask = (
            next(m for m in rig.heard[f"/scd/{output}"] if read_stamp(m) == read_stamp(shown))
            for output in ("keyframe", "change_mask")
        )
        panels = {"before": before, "after": shown, "/scd/change_mask": mask}
        rows.append(np.hstack([_panel(title, image) for title, image in panels.items()]))
    return np.vstack(rows)


def _panel(title: str, image: Any) -> Array:
    panel = cv2.resize(decode_image(image), _PANEL, interpolation=cv2.INTER_AREA)
    for colour, thickness in (((0, 0, 0), 4), ((255, 255, 255), 1)):
        font = cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(panel, title, (8, 22), font, 0.6, colour, thickness, cv2.LINE_AA)
    return cv2.copyMakeBorder(panel, 2, 2, 2, 2, cv2.BORDER_CONSTANT, value=(255, 255, 255))


def main(
    bag: Path = DEMO_BAG,
    out: Path = Path("out/demo"),
    model: str = ModelConfig().model,
) -> None:
    load_engine(ModelConfig(model=model))  # A first run downloads here, with no time limit.
    isolate_dds()
    with (
        TemporaryDirectory() as folder,
        running(node_command(image_topic=IMAGE, map_path=folder, model=model)) as rig,
    ):
        rig.listen("/scd/keyframe", Image)
        rig.listen("/scd/events", Event)
        outcomes = list(progress(replay(rig, bag), "Replaying"))
        rig.diagnostics()  # Lets the last keyframe image arrive.
    compared = [outcome for outcome in outcomes if outcome.result.status == Status.COMPARED]
    for status, count in Counter(outcome.result.status for outcome in outcomes).items():
        print(f"{status}: {count} frames")
    counts = [outcome.counts for outcome in revisited(outcomes)]
    scores = score(counts)
    print(f"F1 {scores.f1:.1f} per frame, {scores.pooled_f1:.1f} pooled")
    wrong = sum(c.false_alarms for c in counts) / sum(c.total for c in counts)
    print(f"{scores.compared:.0f}% of pixels compared, {wrong:.2%} wrongly flagged")
    print(f"median latency {median(outcome.result.latency for outcome in compared):.2f} s")
    for event in rig.heard["/scd/events"]:
        print(f"event {event.id}: {event.kind} at ({event.position.x:.1f}, {event.position.y:.1f})")
    write_image(out / "result.png", picture(rig, compared))
    print(f"Before, after and mask: {out / 'result.png'}")


if __name__ == "__main__":
    typer.run(main)
