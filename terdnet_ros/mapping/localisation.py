"""Where a frame is in the map. The reported pose is a first guess, and the images decide.

A guess gives keyframes, alignment with one gives the camera's pose, and the difference from the
reported pose corrects the next guess. Where no guess fits, the place is sought by its looks.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

import numpy as np

from terdnet_ros.alignment.aligner import AlignedPair, Shot
from terdnet_ros.alignment.registration import Landmarks, measured_at, register
from terdnet_ros.config import Config
from terdnet_ros.errors import InputError, MapError
from terdnet_ros.frames import NANOSECONDS, NO_POSE, Array, Frame, Match, Result
from terdnet_ros.geometry.poses import fit_transform, is_within, offset
from terdnet_ros.geometry.warp import reported_motion
from terdnet_ros.mapping.pairing import Pairer
from terdnet_ros.mapping.places import PlaceIndex
from terdnet_ros.mapping.retrieval import Retriever
from terdnet_ros.mapping.store import MAX_STRIDE_M
from terdnet_ros.timing import stage


@dataclass(frozen=True)
class LocalisationTuning:
    good_similarity: float = 0.55  # Rooms that are built alike reach about 0.5.
    explained_px: float = 1.2  # A guess that misses the matches by no more is kept.
    # Within these, a weak fit may correct a pose, and a strong one needs no other keyframe.
    near: tuple[float, float] = (0.25, 6.0)  # Metres and degrees.
    baseline_m: float = 0.5  # The best for stereo between two keyframes.
    baseline_limits: tuple[float, float] = (0.1, 25.0)  # The least metres, and the most degrees.
    resting_s: float = 0.9
    assumed_depth_m: float = 3.0  # For a lone keyframe, which then serves only at its own spot.

    shortlist: int = 6  # By appearance.
    tried: int = 2  # Of those, by alignment.
    agreeing_keyframes: int = 3  # Before a place that was found by its looks is believed.
    lost_after_keyframes: int = 3
    break_s: float = 10.0
    search_again_s: float = 2.0  # After a search in vain, unless the camera has moved.
    moved_fixes: int = 5
    kept_fixes: int = 2000


TUNING = LocalisationTuning()
_CACHED_LANDMARKS = 256


@dataclass(frozen=True, eq=False)
class Fix:
    """A frame at its place."""

    frame: Frame  # With its pose in the map's frame, if it has any.
    matches: list[Match]
    match: Match
    pair: AlignedPair | Result
    is_measured: bool = False  # Whether the images bear that pose out.

    @property
    def similarity(self) -> float:
        return self.pair.alignment.similarity if isinstance(self.pair, AlignedPair) else 0.0

    @property
    def fits(self) -> bool:
        """By the part that both views show."""
        if isinstance(self.pair, Result):
            return False
        overlap = max(float(self.pair.alignment.warp.to_live.visible.mean()), 0.5)
        return self.similarity >= TUNING.good_similarity * math.sqrt(overlap)


class Localiser:
    def __init__(
        self, retriever: Retriever, pairer: Pairer, places: PlaceIndex, config: Config
    ) -> None:
        self._retriever, self._pairer, self._places, self._config = (
            retriever,
            pairer,
            places,
            config,
        )
        self._map, self._last = retriever.map, Frame(0, np.empty(0))
        self._searched: Frame | None = None
        self._landmarks = lru_cache(_CACHED_LANDMARKS)(self._triangulate)
        # Recorded since the poses were last known to fit the map, so perhaps in another frame.
        self.unvouched: set[int] = set()
        self.reset()

    def reset(self) -> None:
        """After the map's poses have changed."""
        self.correction = np.eye(4)  # From the reported poses to the map's.
        self._is_anchored = not len(self._map)
        self._borne_out: int | None = None  # A stamp.
        self._misfits: set[int] = set()
        self._trial: tuple[Array, set[int]] | None = None  # A correction, and who agrees.
        self._fixes: deque[tuple[Array, Array]] = deque(maxlen=TUNING.kept_fixes)
        self._landmarks.cache_clear()

    @property
    def is_tentative(self) -> bool:
        """Whether the last frame's place rests on its looks alone."""
        return self._trial is not None

    @property
    def moved_by(self) -> tuple[float, float] | None:
        """Metres and degrees, if the reported poses are too far from the map's to record by."""
        if not self._fixes or is_within(*self._fixes[-1], *self._config.close_limits):
            return None
        return offset(*self._fixes[-1])

    @property
    def has_moved(self) -> bool:
        """Whether that has lasted, and so is the map frame's doing and not one wrong pose."""
        last = list(islice(reversed(self._fixes), TUNING.moved_fixes))
        is_off = (not is_within(*fix, *self._config.close_limits) for fix in last)
        return len(last) == TUNING.moved_fixes and all(is_off)

    def note_recorded(self, keyframe_id: int) -> None:
        if not self._is_anchored:
            self.unvouched.add(keyframe_id)

    def realignment(self) -> tuple[Array, Array]:
        """From the map's frame to that of the reported poses, and the metres left at each fix."""
        if len(self._fixes) < TUNING.agreeing_keyframes:
            raise InputError(
                f"Only {len(self._fixes)} frames were recognised in the map, which is too few to "
                "realign it. Drive more of its route, with a calibrated camera."
            )
        reported, measured = np.array(self._fixes).swapaxes(0, 1)
        return fit_transform(measured, reported)

    def locate(self, frame: Frame) -> Fix | None:
        """None at a place that the map does not have."""
        if not frame.has_pose:
            self._retriever.visit.hear(frame.stamp)
            return max(self._by_looks(frame, None), key=lambda fix: fix.similarity, default=None)
        self._follow(frame)
        live, trial = self._pairer.shot(frame) if len(self._map) else None, self._trial
        if live is None:
            return None
        if trial and (fix := self._at(frame, live, trial[0])) and fix.fits:
            return self._try(frame, fix, trial[1])
        self._trial, first = None, self._at(frame, live, self.correction)
        if first and first.fits:
            return self._adopt(frame, first)
        if self.moved_by and (fix := self._at(frame, live, np.eye(4))) and fix.fits:
            return self._adopt(frame, fix)
        if first:
            self._misfits.add(first.match.keyframe_id)
            self._is_anchored &= len(self._misfits) < TUNING.lost_after_keyframes
        if fix := self._relocalise(frame, live):
            is_near = is_within(
                fix.frame.pose, self.correction @ frame.pose, *self._config.close_limits
            )
            return self._adopt(frame, fix) if is_near else self._try(frame, fix, set())
        return first

    def _follow(self, frame: Frame) -> None:
        """Poses that fitted the map go on doing so, until they break off or jump."""
        last, self._last = self._last, frame
        self._retriever.visit.follow(frame.stamp, frame.pose)
        seconds = abs(frame.stamp - last.stamp) / NANOSECONDS
        if last.has_pose and (
            seconds > TUNING.break_s
            or not is_within(
                frame.pose,
                last.pose,
                MAX_STRIDE_M if self._has_long_strides else self._config.max_distance,
                180,
            )
        ):
            self._is_anchored = False

    @property
    def _has_long_strides(self) -> bool:
        newest = next(reversed(self._map.poses), None)
        return newest is not None and self._map.reach(newest) > self._config.max_distance

    def _at(self, frame: Frame, live: Shot, correction: Array, *, retry: bool = True) -> Fix | None:
        guess = replace(frame, pose=correction @ frame.pose)
        matches = self._retriever.around(guess)
        if not matches or (self._config.records and self._retriever.is_new_view(guess, matches)):
            return None
        live = _posed(live, guess.pose)
        ranked = self._retriever.rank(live.view, matches)
        fix = self._measured(Fix(guess, matches, *self._pairer.first_of(guess, live, ranked)))
        if is_within(fix.frame.pose, guess.pose, *TUNING.near):
            return fix
        if (
            retry
            and (better := self._at(frame, live, _between(frame, fix), retry=False))
            and better.fits
        ):
            return better
        return fix if fix.fits else replace(fix, frame=guess, is_measured=False)

    def _relocalise(self, frame: Frame, live: Shot) -> Fix | None:
        last = self._searched
        is_too_soon = (
            last
            and abs(frame.stamp - last.stamp) < TUNING.search_again_s * NANOSECONDS
            and is_within(frame.pose, last.pose, *TUNING.near)
        )
        if self._is_anchored or is_too_soon or frame.camera is None:
            return None
        for found in map(self._measured, self._by_looks(frame, live)):
            fix = found.is_measured and self._at(frame, live, _between(frame, found), retry=False)
            if fix and fix.fits and fix.is_measured:
                return fix
        self._searched = frame
        return None

    def _by_looks(self, frame: Frame, live: Shot | None) -> Iterator[Fix]:
        frame, passed_over = (
            replace(frame, pose=NO_POSE),
            self._retriever.visit.keyframe_ids | self.unvouched,
        )
        if len(self._map) <= len(passed_over & self._map.poses.keys()):
            return
        found = self._places.search(frame.image, TUNING.shortlist, passed_over)
        live = _posed(live or self._pairer.shot(frame), None)
        matches = [Match(keyframe_id, math.nan, math.nan) for keyframe_id in found]
        for match in self._retriever.by_likeness(live.view, matches)[: TUNING.tried]:
            yield Fix(frame, matches, *self._pairer.first_of(frame, live, [match]))

    @stage("poses")
    def _measured(self, fix: Fix) -> Fix:
        """With the pose that the images give, where they give one."""
        pair, keyframe_id = fix.pair, fix.match.keyframe_id
        if isinstance(pair, Result) or fix.frame.camera is None or pair.keyframe.view.pose is None:
            return fix
        matches, keyframe, own = (
            pair.alignment.matches,
            pair.keyframe.view,
            self._map.poses[keyframe_id],
        )
        if keyframe.inverse_depth is None and self._is_resting(fix):
            return fix
        inverse_depth, focal = measured_at(keyframe, matches.keyframe), pair.live.view.lens.focal
        landmarks = self._landmarks(keyframe_id) if keyframe.inverse_depth is None else None
        if is_lone := landmarks is None and keyframe.inverse_depth is None:
            inverse_depth = np.full(len(matches), 1 / TUNING.assumed_depth_m)
        elif landmarks:
            inverse_depth = landmarks.at(matches.keyframe, keyframe.lens.focal)
        found = register(matches, inverse_depth, focal) if pair.alignment.confirmed else None
        if found is None or (is_lone and not is_within(found.pose(own), own, TUNING.near[0], 180)):
            return fix
        guess = fix.frame
        if (
            guess.has_pose
            and found.error_of(reported_motion(own, guess.pose)) * focal < TUNING.explained_px
        ):
            self._borne_out = guess.stamp
            return replace(fix, is_measured=True)
        self._borne_out = None
        pose = found.pose(own)
        match = Match(keyframe_id, *offset(own, pose))
        matches_now = [match if m.keyframe_id == keyframe_id else m for m in fix.matches]
        return Fix(replace(guess, pose=pose), matches_now, match, pair, is_measured=True)

    def _is_resting(self, fix: Fix) -> bool:
        """Stereo is dear, and poses that were just borne out will be right for a moment more."""
        if (
            self._borne_out is None
            or self.moved_by
            or not (fix.frame.has_pose and fix.fits and self._is_anchored)
        ):
            return False
        return 0 < fix.frame.stamp - self._borne_out < TUNING.resting_s * NANOSECONDS

    def _triangulate(self, keyframe_id: int) -> Landmarks | None:
        """Against the keyframe of its own drive that makes the best stereo pair with it."""
        least, degrees = TUNING.baseline_limits
        known, pose = self._map.keyframes, self._map.poses[keyframe_id]
        others = [
            match
            for match in self._map.in_reach(pose, known[keyframe_id].zoom, 1.1)
            if match.distance >= least
            and match.angle <= degrees
            and known[match.keyframe_id].session == known[keyframe_id].session
        ]
        others.sort(key=lambda m: abs(math.log(m.distance / TUNING.baseline_m)) + m.angle / degrees)
        for other in others[:2]:
            with suppress(MapError):
                views = self._map.view(keyframe_id), self._map.view(other.keyframe_id)
                if views[1].pose is not None:
                    return Landmarks.from_stereo(*views)
        return None

    def _try(self, frame: Frame, fix: Fix, agreeing: set[int]) -> Fix:
        """One aisle may look like another, but not from keyframe after keyframe."""
        agreeing = agreeing | {fix.match.keyframe_id}
        if len(agreeing) >= TUNING.agreeing_keyframes:
            return self._adopt(frame, fix)
        self._trial = _between(frame, fix), agreeing
        return fix

    def _adopt(self, frame: Frame, fix: Fix) -> Fix:
        self._trial, self._misfits = None, set()
        if fix.match.keyframe_id not in self.unvouched:
            self._is_anchored, self.correction = True, _between(frame, fix)
            if fix.is_measured or frame.camera is None:
                self._keep(frame.pose, fix.frame.pose)
            if not self.moved_by:
                self.unvouched.clear()
        return fix

    def _keep(self, reported: Array, measured: Array) -> None:
        """Only those since the map frame last jumped are of use for realigning."""
        if self._fixes:
            expected = self._fixes[-1][1] @ np.linalg.solve(self._fixes[-1][0], reported)
            if not is_within(expected, measured, self._config.max_distance, self._config.max_angle):
                self._fixes.clear()
        self._fixes.append((reported, measured))


def _between(reported: Frame, fix: Fix) -> Array:
    return fix.frame.pose @ np.linalg.inv(reported.pose)


def _posed(live: Shot, pose: Array | None) -> Shot:
    """What a view has computed of its image is kept. One without calibration takes no pose."""
    if live.view.pose is None:
        return live
    view = replace(live.view, pose=pose)
    vars(view).update(intensity=live.view.intensity, orientations=live.view.orientations)
    return replace(live, view=view)
