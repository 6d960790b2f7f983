"""Checking reported poses against how the images move. It needs no map."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.alignment.homography import HomographySearch
from terdnet_ros.alignment.matching import Matches
from terdnet_ros.alignment.registration import explain
from terdnet_ros.frames import NANOSECONDS, Array, Frame, Notice, Reason
from terdnet_ros.geometry.poses import is_within, offset, pose_matrix
from terdnet_ros.geometry.view import View
from terdnet_ros.geometry.warp import Motion, reported_motion


@dataclass(frozen=True)
class PoseCheckTuning:
    # A step is from one frame to the first that lies this many metres, degrees or seconds on.
    step: tuple[float, float, float] = (0.35, 10.0, 1.0)
    pause_s: float = 3.0
    first_steps: int = 20  # After these, it rests between steps.
    resting_frames: int = 10
    min_similarity: float = 0.4
    min_matches: int = 30
    noise: tuple[float, float] = (0.15, 6.0)  # Metres and degrees by which a right step may be off.
    agreeing_px: float = 0.6
    judged_steps: int = 8
    wrong_share: float = 0.75
    optical_steps: int = 3  # That only the optical axes explain.

    max_offset_s: float = 1.0
    offset_steps: int = 10
    offset_error_deg: float = 2.5  # Less is taken for noise.
    offset_gain: float = 0.4  # Of that error, what the right offset may leave.

    frozen_levels: int = 2  # In a thumbnail, where noise has averaged out.
    frozen_strides: int = 2


TUNING = PoseCheckTuning()
_HISTORY, _KEPT_STEPS = 3000, 24
_TO_OPTICAL = pose_matrix(np.zeros(3), Rotation.from_matrix([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]))
_NUDGES = np.array([own for own in product((-1, 0, 1), repeat=3) if np.abs(own).sum() < 2])
_FROZEN = (
    "the picture stands still while the pose moves: the camera's driver has frozen, "
    "or the poses are not in metres"
)


class _Step(NamedTuple):
    stamps: tuple[int, int]
    poses: tuple[Array, Array]  # As reported.
    matches: Matches
    focal: float


class PoseCheck:
    def __init__(self) -> None:
        self.notices: dict[Notice, str] = {}
        self.fault: tuple[Reason, str] | None = None
        self.steps = 0
        self.doubtful_since = 0  # The stamp from which a fault may have held.
        self._mount, self._offset = np.eye(4), 0
        self._history: deque[tuple[int, Array]] = deque(maxlen=_HISTORY)
        self._recent: deque[_Step] = deque(maxlen=_KEPT_STEPS)
        self._agreed: deque[bool] = deque(maxlen=TUNING.judged_steps)
        self._turns: deque[tuple[tuple[int, int], Array]] = deque(maxlen=_KEPT_STEPS)
        self._first: tuple[Frame, View] | None = None
        self._resting, self._cause = 0, ""
        self._thumbnail: Array = np.empty(0)
        self._strides: list[Array] = []
        self._still_since = 0

    def add(self, frame: Frame) -> bool:
        """Whether it has learnt a new correction from this frame."""
        corrections = self._mount.tobytes(), self._offset
        if self._history and frame.stamp <= self._history[-1][0]:
            self._history.clear()
            self._turns.clear()
        self._history.append((frame.stamp, frame.pose))
        self._note_calibration(frame)
        if self._is_frozen(frame):
            self.fault, self._first = (Reason.FROZEN_IMAGE, _FROZEN), None
            self.doubtful_since = self._still_since + 1
            return False
        if frame.camera and (step := self._step_to(frame)):
            self._judge(step)
        self.fault = (Reason.WRONG_POSES, self._cause) if self._cause else None
        return corrections != (self._mount.tobytes(), self._offset)

    def corrected(self, stamp: int, reported: Array) -> Array:
        if self._offset and len(self._history) > 1 and stamp >= self._history[0][0]:
            reported = self._poses_at(np.array([stamp + self._offset]))[0]
        return reported @ self._mount

    def _note_calibration(self, frame: Frame) -> None:
        if (camera := frame.camera) and camera.calibrated_size != (camera.width, camera.height):
            self.notices[Notice.CALIBRATION_SIZE] = (
                "The calibration's K is for about {}x{} pixels, and not for CameraInfo's own size. "
                "It is rescaled; calibrate the camera again."
            ).format(*camera.calibrated_size)

    def _is_frozen(self, frame: Frame) -> bool:
        """One stride could be a relocalisation."""
        skip = max(frame.image.shape[1] // 160, 1)
        thumbnail = cv2.resize(frame.image[::skip, ::skip], (32, 24), interpolation=cv2.INTER_AREA)
        if (
            not self._strides
            or cv2.norm(thumbnail, self._thumbnail, cv2.NORM_INF) > TUNING.frozen_levels
        ):
            self._thumbnail, self._strides, self._still_since = thumbnail, [frame.pose], frame.stamp
        elif len(self._strides) <= TUNING.frozen_strides and not any(
            is_within(frame.pose, own, *TUNING.step[:2]) for own in self._strides
        ):
            self._strides.append(frame.pose)
        return len(self._strides) > TUNING.frozen_strides

    def _step_to(self, frame: Frame) -> _Step | None:
        self._resting -= 1
        first, (metres, degrees, seconds) = self._first, TUNING.step
        if first:
            is_soon = 0 <= frame.stamp - first[0].stamp < seconds * NANOSECONDS
            if is_soon and is_within(frame.pose, first[0].pose, metres, degrees):
                return None
        elif self._resting > 0:
            return None
        self._first = frame, (view := View.from_image(frame.image, frame.camera))
        # Over a longer pause, the two may show different places that look alike.
        if (
            first is None
            or first[1].size != view.size
            or not 0 < frame.stamp - first[0].stamp <= TUNING.pause_s * NANOSECONDS
        ):
            return None
        self.steps += 1
        if self.steps > TUNING.first_steps and all(self._agreed):
            self._first, self._resting = None, TUNING.resting_frames
        matches = (search := HomographySearch(first[1], view)).run()
        if search.best.similarity < TUNING.min_similarity or len(matches) < TUNING.min_matches:
            return None
        return _Step(
            (first[0].stamp, frame.stamp), (first[0].pose, frame.pose), matches, view.lens.focal
        )

    def _judge(self, step: _Step) -> None:
        self._recent.append(step)
        self._agreed.append(_agrees(step, self._motion(step)))
        if (
            self._agreed.count(False) >= TUNING.optical_steps
            and Notice.NOT_OPTICAL not in self.notices
        ):
            self._try_optical_axes()
        self._turns.append((step.stamps, explain(self._motion(step), step.matches, math.pi)[1]))
        if not self._offset and len(self._turns) >= TUNING.offset_steps:
            self._try_offsets()
        is_wrong = self._agreed.count(False) >= TUNING.wrong_share * TUNING.judged_steps
        self._cause = (self._cause or self._likely_cause()) if is_wrong else ""
        if is_wrong:
            self.doubtful_since = self._recent[
                self._agreed.index(False) - len(self._agreed)
            ].stamps[0]

    def _motion(self, step: _Step) -> Motion:
        return reported_motion(*map(self.corrected, step.stamps, step.poses))

    def _share_explained(self, change: Callable[[Array], Array]) -> float:
        """Of the judged steps, if each reported pose is changed so."""
        steps = list(self._recent)[-len(self._agreed) :]
        return float(np.mean([_agrees(s, reported_motion(*map(change, s.poses))) for s in steps]))

    def _try_optical_axes(self) -> None:
        if self._share_explained(lambda pose: pose @ _TO_OPTICAL) > TUNING.wrong_share:
            self._mount = _TO_OPTICAL
            self._corrects(
                Notice.NOT_OPTICAL,
                "The images' frame has x forward, where an optical frame has z. The poses are "
                "turned to suit; give the images the frame_id of the camera's optical frame.",
            )

    def _try_offsets(self) -> None:
        """The turns that the images show are sought in the poses, a little earlier and later."""
        stamps, seen = (np.array(part) for part in zip(*self._turns, strict=True))

        def error(seconds: float) -> float:
            poses = self._poses_at(stamps.ravel() + round(seconds * NANOSECONDS)) @ self._mount
            turns = poses[1::2, :3, :3].swapaxes(1, 2) @ poses[::2, :3, :3]
            angles = Rotation.from_matrix(turns @ seen.swapaxes(1, 2)).magnitude()
            return math.degrees(np.sqrt(np.mean(angles**2)))

        if len(self._history) > 1 and (as_it_is := error(0)) > TUNING.offset_error_deg:
            best = min(np.linspace(-1, 1, 41) * TUNING.max_offset_s, key=error)
            if error(best) < TUNING.offset_gain * as_it_is:
                self._offset = round(best * NANOSECONDS)
                self._corrects(
                    Notice.STAMP_OFFSET,
                    f"The images' stamps are about {abs(best):.2f} s "
                    f"{'early' if best > 0 else 'late'} by the poses' clock. That is allowed for; "
                    "mend the camera's driver or its clock.",
                )

    def _corrects(self, notice: Notice, words: str) -> None:
        self.notices[notice] = words
        self._agreed.clear()
        self._turns.clear()

    def _likely_cause(self) -> str:
        steps = list(self._recent)[-len(self._agreed) :]
        if all(max(offset(*step.poses)) < 0.1 for step in steps):
            cause = "they stand still, so localisation or TF has stalled"
        elif self._share_explained(np.linalg.inv) > TUNING.wrong_share:
            cause = "they are inverted, and give the map in the camera's frame"
        else:
            cause = (
                "check that frame_id is the camera's optical frame and is mounted rightly in TF, "
                "the calibration in CameraInfo, and that all stamps share one clock"
            )
        return f"the poses do not move as the images do; {cause}"

    def _poses_at(self, stamps: Array) -> Array:
        """Interpolated or, beyond the newest, at its speed."""
        known, poses = (np.array(part) for part in zip(*self._history, strict=True))
        after = np.searchsorted(known, stamps).clip(1, len(known) - 1)
        # At a camera's rate, the last two alone would give a noisy speed.
        earlier = np.searchsorted(known, 2 * known[-1] - stamps).clip(0, len(known) - 2)
        before = np.where(stamps > known[-1], earlier, after - 1)
        shares = ((stamps - known[before]) / (known[after] - known[before]))[:, None]
        start, end = (Rotation.from_matrix(poses[i, :3, :3]) for i in (before, after))
        found = poses[before].copy()
        found[:, :3, :3] = (
            start * Rotation.from_rotvec(shares * (start.inv() * end).as_rotvec())
        ).as_matrix()
        found[:, :3, 3] += shares * (poses[after, :3, 3] - found[:, :3, 3])
        return found


def _agrees(step: _Step, motion: Motion) -> bool:
    """Whether this motion, give or take the noise of poses, explains the step's matches."""
    metres, degrees = TUNING.noise
    nudges = sorted(_NUDGES * metres * (np.linalg.norm(motion.epipole) > metres / 10), key=np.any)
    return any(
        explain(
            replace(motion, epipole=motion.epipole + nudge), step.matches, math.radians(degrees)
        )[0]
        * step.focal
        < TUNING.agreeing_px
        for nudge in nudges
    )
