"""One compared frame, cut into detections of one thing each. Pixels are those of its View."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from terdnet_ros.alignment.aligner import AlignedPair
from terdnet_ros.events.tuning import TUNING
from terdnet_ros.frames import Array, Change, Frame, Kind, image_size, remap_image, resized
from terdnet_ros.geometry.poses import transformed
from terdnet_ros.geometry.view import Orientations, View
from terdnet_ros.mapping.localisation import TUNING as LOCALISATION

_SQUARE = np.ones((3, 3), np.uint8)


_LEVELS = 8
_RING = np.ones((13, 13), np.uint8)


def cut_by_depth(changed: Array, depth: Array, differs: Array) -> Array:
    """Regions lose their shadows and their spill, and fall apart where one thing hides another."""
    regions, _ = ndimage.label(changed)
    solid_areas = np.bincount(regions.ravel(), differs.ravel())
    is_solid = (solid_areas > TUNING.solid_share * np.bincount(regions.ravel()))[regions]
    smooth = depth < TUNING.depth_step_ratio * cv2.erode(depth, _SQUARE)
    cores = (changed & is_solid & differs & smooth).view(np.uint8)
    solids, count = ndimage.label(cv2.morphologyEx(cores, cv2.MORPH_OPEN, _SQUARE))
    flat = cut_at_necks(changed & ~is_solid)
    return np.where(flat > 0, flat + count, solids)


def cut_at_necks(changed: Array) -> Array:
    """Two things that touch in the image mostly make a region with a waist."""
    regions, _ = ndimage.label(changed)
    labels = regions.copy()
    for region, box in enumerate(ndimage.find_objects(regions), start=1):
        inside = regions[box] == region
        if (cores := _find_cores(inside)) is not None:
            nearest = ndimage.distance_transform_edt(cores == 0, None, False, True)
            labels[box][inside] = labels.max() + cores[tuple(nearest)][inside]
    return labels


def _find_cores(inside: Array) -> Array | None:
    """The labelled parts into which a region first falls as it is worn away, if it does."""
    depth = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
    for worn in range(2, int(TUNING.neck_ratio * depth.max() + 0.5) + 1):
        parts, _ = ndimage.label(depth >= worn)
        wide = np.unique(parts[TUNING.neck_ratio * depth > worn - 0.5])
        if len(wide) > 1:
            return parts * np.isin(parts, wide)
    return None


def depth_tolerance(depth: Array) -> Array:
    return 0.1 + 0.05 * depth


class Seen(NamedTuple):
    """What an observation shows at points of the map. Each has their shape, less one axis."""

    visible: Array  # In the image, compared, and not hidden.
    label: Array  # Of the patch there, or 0.
    score: Array
    depth: Array  # The point's own.
    on_surface: Array  # False where depth shows empty space.


@dataclass(frozen=True, eq=False)
class Observation:
    frame: Frame
    keyframe_id: int
    keyframe_stamp: int
    pair: AlignedPair
    mask: Array  # At the live image's size.
    scores: Array
    valid: Array
    labels: Array  # Patches of change, from 1.
    depth: Array | None  # Of the nearer surface of the two visits. NaN where not measured.
    nearer: Array  # 1 where depth shows something new, -1 where it shows something gone.
    blind_to: Kind | None  # If only one visit has depth, the kind of thing that it cannot show.
    hidden_share: float = 0  # Of the view, by people, dirt on the lens and the user's own mask.
    leanings: dict[int, float] = field(default_factory=dict)  # By label, once `classify` has asked.

    @classmethod
    def from_change(
        cls, frame: Frame, keyframe_id: int, keyframe_stamp: int, pair: AlignedPair, change: Change
    ) -> "Observation":
        view = pair.live.view
        changed, valid = (
            # What only a second keyframe saw has no picture or depth in this one.
            (resized(mask, view.size) > 127) & pair.valid
            for mask in (change.mask, change.valid)
        )
        scores = resized(change.mask / 255 if change.scores is None else change.scores, view.size)
        now, then = _depth_now(view), _depth_then(pair, frame.pose) if frame.has_pose else None
        surface, nearer = _nearer_surface(now, then, changed.shape)
        blind_to = Kind.APPEARED if now is None else Kind.DISAPPEARED if then is None else None
        labels = (
            cut_at_necks(changed)
            if surface is None
            else cut_by_depth(changed, surface.metres, nearer != 0)
        )
        scores = _with_small_regions(labels, scores, valid, change)
        depth = surface and np.where(surface.measured, surface.metres, np.float32(np.nan))
        maps = change.mask, scores, valid, labels, depth, nearer
        return cls(frame, keyframe_id, keyframe_stamp, pair, *maps, blind_to)

    def without(self, hidden: Array) -> "Observation":
        """These pixels, in which nothing could be seen, are no longer valid."""
        share = self.hidden_share + float(np.mean(hidden & self.valid))
        return replace(
            self, valid=self.valid & ~hidden, labels=self.labels * ~hidden, hidden_share=share
        )

    @property
    def view(self) -> View:
        return self.pair.live.view

    @property
    def position(self) -> Array:
        return self.frame.pose[:3, 3]

    @cached_property
    def areas(self) -> Array:
        """By label."""
        return np.bincount(self.labels.ravel()) * (np.arange(self.labels.max() + 1) > 0)

    @cached_property
    def well_inside(self) -> Array:
        """Compared, and with compared neighbours."""
        return ndimage.binary_erosion(self.valid)

    @cached_property
    def is_registered(self) -> bool:
        """Whether the frame is surely of its keyframe's place, by all that has not changed."""
        if self.pair.alignment.similarity >= LOCALISATION.good_similarity:
            return True
        grid, keyframe = self.pair.alignment.warp.to_live, self.pair.keyframe.view
        changed = cv2.dilate(resized(self.mask, self.view.size), _SQUARE)
        rest = grid.visible & (grid.remap(changed) == 0)
        before, after = (
            Orientations(own, rest) for own in (keyframe.intensity, grid.remap(self.view.intensity))
        )
        return (
            bool(rest.mean() > TUNING.min_unchanged_share)
            and before.similarity(after) >= TUNING.unchanged_similarity
        )

    @cached_property
    def from_keyframe(self) -> "Observation | None":
        """Its detections where the keyframe has them, if only that can tell where a thing stood.

        Without depth, the warp draws what has gone at the depth of its surroundings.
        """
        keyframe, grid = self.pair.keyframe, self.pair.alignment.warp.to_live
        if self.depth is not None or keyframe.view.pose is None:
            return None
        labels, scores, valid = map(grid.remap_values, (self.labels, self.scores, self.valid))
        return replace(
            self,
            frame=replace(self.frame, pose=keyframe.view.pose),
            pair=replace(self.pair, live=keyframe),
            labels=labels.astype(int),
            scores=scores,
            valid=valid > 0,
            nearer=np.zeros(labels.shape, np.int8),
            leanings={},
        )

    @cached_property
    def changed_share(self) -> float:
        """Of the compared pixels."""
        return float(np.count_nonzero(self.mask) / self.mask.size / self.pair.valid.mean())

    @property
    def fits(self) -> bool:
        """In poor light, it must do that nothing has changed."""
        is_quiet = self.changed_share < TUNING.quiet_share
        return self.is_registered or bool(self.pair.alignment.confirmed and is_quiet)

    def detections(self) -> "list[Detection]":
        """Those large enough to track, largest first."""
        order = np.argsort(-self.areas, kind="stable")
        labels = order[self.areas[order] >= TUNING.min_detection_px].tolist()
        return [Detection(self, label) for label in labels]

    def keyframe_as_live(self, *, full_size: bool) -> Array:
        """The keyframe, warped into the live view."""
        source, target = (
            s.image if full_size else s.working for s in (self.pair.keyframe, self.pair.live)
        )
        grid = self.pair.alignment.warp.to_keyframe
        return grid.resized(image_size(target), image_size(source)).remap(source)

    def to_map(self, points: Array) -> Array:
        return transformed(self.frame.pose, points)

    def to_camera(self, points: Array) -> Array:
        return (points - self.position) @ self.frame.pose[:3, :3]

    def shades_at(self, points: Array) -> Array:
        """The image's intensity at (sets, N, 3) points of the map."""
        return remap_image(self.view.intensity, self.view.lens.project(self.to_camera(points)))

    def at(self, points: Array) -> Seen:
        own = self.to_camera(points)
        pixels, (width, height) = np.rint(self.view.lens.project(own)).astype(int), self.view.size
        x, y, depth = pixels[..., 0], pixels[..., 1], own[..., 2]
        visible = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        cells = y.clip(0, height - 1) * width + x.clip(0, width - 1)
        visible &= self.valid.take(cells)
        on_surface = np.ones_like(visible)
        if self.depth is not None:
            # Twice, since another observation sees another side of the same thing.
            behind, tolerance = depth - self.depth.take(cells), 2 * depth_tolerance(depth)
            visible, on_surface = visible & ~(behind > tolerance), ~(behind < -tolerance)
        labels = self.labels.take(cells) * visible
        return Seen(visible, labels, self.scores.take(cells), depth, on_surface)


class Detection(NamedTuple):
    observation: Observation
    label: int

    @property
    def inside(self) -> Array:
        return self.observation.labels == self.label

    @property
    def is_solid(self) -> bool:
        """Whether depth shows the change too."""
        return bool(np.mean(self.observation.nearer[self.inside] != 0) > 0.5)

    @property
    def is_whole(self) -> bool:
        """Whether it stays clear of the pixels that were not compared, and of the border."""
        return bool(self.observation.well_inside[self.inside].mean() > TUNING.whole_share)


class _Surface(NamedTuple):
    metres: Array  # With its holes filled.
    measured: Array


def _depth_now(view: View) -> _Surface | None:
    if view.inverse_depth is None or view.measured is None:
        return None
    return _Surface(1 / view.inverse_depth, view.measured)


def _depth_then(pair: AlignedPair, pose: Array) -> _Surface | None:
    """The keyframe's depth, as the live camera would have measured it."""
    keyframe, grid = pair.keyframe.view, pair.alignment.warp.to_keyframe
    if (own := _depth_now(keyframe)) is None or keyframe.pose is None:
        return None
    to_live_depth = np.linalg.solve(pose, keyframe.pose)[2]
    depth = (keyframe.lens.rays * own.metres[..., None]) @ to_live_depth[:3] + to_live_depth[3]
    return _Surface(
        grid.remap(depth.astype(np.float32), cv2.INTER_NEAREST).clip(0.01),
        grid.remap(own.measured.view(np.uint8), cv2.INTER_NEAREST) > 0,
    )


def _nearer_surface(
    now: _Surface | None, then: _Surface | None, shape: tuple[int, ...]
) -> tuple[_Surface | None, Array]:
    """And 1 where that is new, or -1 where it is gone. A hole may hide either."""
    if now is None or then is None:
        return now or then, np.zeros(shape, np.int8)
    depth, gap = np.minimum(now.metres, then.metres), then.metres - now.metres
    measured = now.measured & then.measured
    differs = measured & (np.abs(gap) > depth_tolerance(depth))
    return _Surface(depth, measured), np.sign(gap).astype(np.int8) * differs


def _with_small_regions(labels: Array, scores: Array, valid: Array, change: Change) -> Array:
    """Draws a patch into `labels` for each region that is too small to be tracked itself."""
    scale, half = np.divide(image_size(labels), image_size(change.mask)), TUNING.small_patch_px // 2
    scores = scores.copy()
    for region in change.regions:
        if region.area * scale.prod() < TUNING.small_patch_px**2:
            centre = scale * (region.x + region.width / 2, region.y + region.height / 2)
            x, y = centre.astype(int).tolist()
            box = np.s_[max(y - half, 0) : y + half + 1, max(x - half, 0) : x + half + 1]
            label = labels[box].max() or labels.max() + 1
            labels[box][valid[box] & (labels[box] == 0)], scores[box] = label, region.confidence
    return scores


def classify(detections: Sequence[Detection]) -> Kind:
    nearer = np.concatenate([s.observation.nearer[s.inside] for s in detections])
    if np.mean(nearer != 0) > 0.5:
        lean = nearer[nearer != 0].mean() / TUNING.depth_majority
    else:
        lean = (
            np.mean([_stands_out_more_now(detection) for detection in detections])
            / TUNING.contrast_margin
        )
    return Kind.APPEARED if lean > 1 else Kind.DISAPPEARED if lean < -1 else Kind.CHANGED


def is_measured(detection: Detection) -> bool:
    """Whether the observation's depth is that of the thing, and not of what lies behind it."""
    observation = detection.observation
    if observation.depth is None or np.isnan(observation.depth[detection.inside]).mean() > 0.5:
        return False
    return not (observation.blind_to and classify([detection]) is observation.blind_to)


def relative_colour(detection: Detection, kind: Kind) -> Array:
    """The thing's mean RGB over the whole image's, which the light changes little."""
    image = (
        detection.observation.pair.keyframe.working
        if kind is Kind.DISAPPEARED
        else detection.observation.pair.warped
    )
    return np.add(cv2.mean(image, in_keyframe(detection))[:3], 1) / np.add(cv2.mean(image)[:3], 1)


def in_keyframe(detection: Detection) -> Array:
    pair = detection.observation.pair
    grid = pair.alignment.warp.to_live.resized(
        image_size(pair.keyframe.working), detection.observation.view.size
    )
    return (grid.remap(np.uint8(255) * detection.inside) > 127).view(np.uint8)


def _stands_out_more_now(detection: Detection) -> float:
    """Where the thing is absent, the background runs on through its outline."""
    observation, label = detection
    if label not in observation.leanings:
        inside = in_keyframe(detection)
        ring = cv2.dilate(inside, _RING) - inside
        now, then = (
            _unlikeness(i, inside, ring)
            for i in (observation.pair.warped, observation.pair.keyframe.working)
        )
        observation.leanings[label] = now - then
    return observation.leanings[label]


def _unlikeness(image: Array, inside: Array, ring: Array) -> float:
    """Of the colours of two areas, from 0 to 1."""
    levelled = cv2.transform(image, np.diag(128 / np.add(cv2.mean(image)[:3], 1)))
    own, around = (
        cv2.calcHist([levelled], [0, 1, 2], mask, [_LEVELS] * 3, [0, 256] * 3)
        for mask in (inside, ring)
    )
    return cv2.compareHist(own, around, cv2.HISTCMP_BHATTACHARYYA)
