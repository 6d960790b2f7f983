"""Edits that a user makes to a map, by command or by service. Each says what it did."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from terdnet_ros.config import Config, MapConfig
from terdnet_ros.errors import InputError, MapError
from terdnet_ros.events.image_tracker import anchors_of
from terdnet_ros.events.store import EventStore, Snapshot
from terdnet_ros.events.track import Track
from terdnet_ros.frames import (
    Array,
    Event,
    Frame,
    Located,
    State,
    image_size,
    resized,
    resized_mask,
)
from terdnet_ros.geometry.poses import offset, transformed
from terdnet_ros.geometry.view import View
from terdnet_ros.geometry.warp import with_stand_in
from terdnet_ros.mapping.keyframe_map import PoseIndex, holds_for_one_run, is_zoomed_alike
from terdnet_ros.mapping.store import NO_FRAME, Keyframe, KeyframeStore, Session
from terdnet_ros.mapping.zones import Box, Zones, add_zone, retire_zone
from terdnet_ros.runtime.cache import forget_features

_RIM = 1 / 60  # Of the image's width. A mask is often a little smaller than its object.

_LISTED_EDITS = 5


class MapEditor:
    def __init__(self, store: KeyframeStore, events: EventStore, config: MapConfig) -> None:
        self._store, self._events, self._config = store, events, config
        events.keyframes = store

    def accept(self, event_id: int) -> str:
        """Frames that show the change replace the keyframes near them. The rest ignore its box."""
        store, events = self._store, self._events
        with store.edit(f"accept event {event_id}") as edit:
            events.check_writable()
            track, snapshots = events.open_track(event_id), events.snapshots(event_id)
            keyframes = store.keyframes()
            box = None if track.event.located is Located.UNKNOWN else track.box
            if not box and store.map_frame != NO_FRAME:
                raise InputError(f"Event {event_id} was seen without poses, which this map needs.")
            replaced = self._keyframes_showing(box, [s.frame for s in snapshots])
            if track.event.keyframe_id not in keyframes and not replaced:
                raise InputError(f"Event {event_id} does not belong to the map in {store.folder}.")
            unknown = Keyframe(Session(), 0, None, 0)
            models = [keyframes.get(snapshot.keyframe_id, unknown) for snapshot in snapshots]
            # Those of another appearance keep their place, since no frame shows it in their light.
            appearances = {model.session.appearance for model in models}
            replaced = [i for i in replaced if keyframes[i].session.appearance in appearances]
            accepted = [
                b
                for b in (box, *Zones(store).boxes.values())
                if b and (b is box or b.last_keyframe)
            ]
            store.retire(replaced, edit)
            for snapshot, model in zip(snapshots, models, strict=True):
                frame = with_only(_pixels_of(track, accepted, snapshot), snapshot)
                store.add(frame, model.session, model.reach, edit)
            if box:
                add_zone(store, replace(box, reach=track.reach, last_keyframe=max(keyframes)), edit)
        events.end(track, State.ACCEPTED)
        counts = f"{len(snapshots)} keyframes added, {len(replaced)} retired"
        return f"Accepted event {event_id}: {counts}."

    def ignore(self, zone: Box | Array) -> str:
        """A box of the world, or a bool mask of the image. Open events inside a box end."""
        if isinstance(zone, Box) and self._store.map_frame == NO_FRAME:
            raise InputError("This map has no poses, so only a part of the image can be ignored.")
        what = "a box" if isinstance(zone, Box) else "a part of the image"
        with self._store.edit(f"ignore {what}") as edit:
            zone_id = add_zone(self._store, zone, edit)
        for track in self._events.tracks(State.OPEN):
            if isinstance(zone, Box) and zone.holds(np.array(track.event.position)):
                self._events.end(track, State.IGNORED)
        return f"Added zone {zone_id}."

    def ignore_event(self, event_id: int) -> str:
        if (track := self._events.open_track(event_id)).event.located is Located.UNKNOWN:
            raise InputError(f"Event {event_id} has no known place to ignore. Accept it instead.")
        return self.ignore(track.box)

    def remove_zone(self, zone_id: int) -> str:
        with self._store.edit(f"remove zone {zone_id}") as edit:
            retire_zone(self._store, zone_id, edit)
        return f"Removed zone {zone_id}."

    def prune(self, ids: Sequence[int], box: Box | None, appearance: str | None) -> str:
        """Retire the keyframes that meet all conditions given or, without any, the redundant."""
        store = self._store
        with store.writing():
            (known, poses), keyframes = store.poses(), store.keyframes()
            if unknown := sorted(set(ids) - set(known)):
                raise InputError(f"The map has no keyframe {unknown[0]} in use.")
            if ids or box or appearance is not None:
                chosen = np.isin(known, ids or known) & (
                    box.holds(poses[:, :3, 3]) if box else True
                )
                doomed = np.compress(chosen, known).tolist()
                doomed = [
                    i for i in doomed if appearance in (None, keyframes[i].session.appearance)
                ]
            else:
                doomed = self._redundant(known, poses, keyframes)
            if doomed:
                with store.edit(f"prune {len(doomed)} keyframes") as edit:
                    store.retire(doomed, edit)
        return f"Retired {len(doomed)} keyframes; {len(store)} remain."

    def purge(self) -> str:
        count = self._store.count_retired()
        self._store.purge()
        forget_features()  # They tell what a deleted picture showed.
        return f"Deleted {count} retired keyframes; the map takes {self._megabytes}."

    def undo(self) -> str:
        move, undone = self._store.move, self._store.undo()
        if (move != self._store.move).any():
            self._events.announce_open()
        return f"Undid: {undone.summary}."

    def realign(self, transform: Array, errors: Array) -> str:
        """Keyframes, zones and events all move. `errors` are the metres left at each frame."""
        poses = self._store.poses()[1]
        metres = np.linalg.norm(
            transformed(transform, poses[:, :3, 3]) - poses[:, :3, 3], axis=1
        ).mean()
        amount = f"{metres:.2f} m and {offset(transform, np.eye(4))[1]:.1f}°"
        if (usual := np.median(errors)) > self._config.close_limits[0]:
            raise InputError(
                f"No one move fits this lap: the best leaves {usual:.1f} m. If SLAM has bent the "
                "site, or localisation was lost, record a new map."
            )
        with self._store.edit(f"realign by {amount}") as edit:
            self._store.realign(transform, edit)
        self._events.announce_open()
        fit = f"{len(errors)} frames fit to {usual:.2f} m, and the worst to {errors.max():.2f} m"
        return f"Moved the map by {amount}. {fit}."

    def summary(self) -> dict[str, Any]:
        """What `describe` says, as values for JSON."""
        store = self._store
        (ids, poses), keyframes, zones = store.poses(), store.keyframes(), Zones(store)
        has_extent = ids and store.map_frame != NO_FRAME
        return {
            "path": str(store.folder),
            "keyframes": len(ids),
            "bytes": store.path.stat().st_size,
            "frame": store.map_frame or None,
            "extent": np.ptp(poses[:, :3, 3], axis=0).round(3).tolist() if has_extent else None,
            "appearances": Counter(keyframes[i].session.appearance for i in ids),
            "retired": store.count_retired(),
            "zones": [{"id": i, "share": float(np.mean(m > 0))} for i, m in zones.masks.items()]
            + [
                {"id": i, "centre": b.centre, "size": b.size, "accepted": bool(b.last_keyframe)}
                for i, b in zones.boxes.items()
            ],
            "edits": [edit._asdict() for edit in store.history()],
            "open_events": [event.summary() for event in self._events.events(State.OPEN)],
        }

    def describe(self) -> str:
        facts = self.summary()
        frame = facts["frame"] or "none; it has no poses"
        lines = [
            f"{facts['path']}: {facts['keyframes']} keyframes, {self._megabytes}",
            f"frame: {frame}" + " (one run only)" * holds_for_one_run(frame),
        ]
        if facts["extent"]:
            lines.append(f"extent: {_metres(facts['extent'], ' x ', 1)} m")
        if any(facts["appearances"]):
            lines += [
                f"appearance '{name}': {n} keyframes" for name, n in facts["appearances"].items()
            ]
        if facts["retired"]:
            lines.append(f"retired: {facts['retired']} keyframes")
        for zone in facts["zones"]:
            what = (
                f"{zone['share']:.0%} of the image"
                if "share" in zone
                else _place(zone["centre"], zone["size"])
            )
            lines.append(f"zone {zone['id']}: {what}" + " (accepted)" * zone.get("accepted", False))
        lines += [
            f"edit at {e['time']} UTC: {e['summary']}" for e in facts["edits"][-_LISTED_EDITS:]
        ]
        lines += [f"open {in_words(event)}" for event in self._events.events(State.OPEN)]
        return "\n".join(lines)

    @property
    def _megabytes(self) -> str:
        return f"{self._store.path.stat().st_size / 1e6:.1f} MB"

    def _keyframes_showing(self, box: Box | None, frames: Sequence[Frame]) -> list[int]:
        """Of those that one of the frames can stand in for."""
        limits = self._config.close_limits
        index, keyframes = PoseIndex(*self._store.poses(), *limits), self._store.keyframes()
        close = {
            match.keyframe_id
            for frame in frames
            for match in index.near(frame.pose, *limits)
            if is_zoomed_alike(frame.zoom, keyframes[match.keyframe_id].zoom)
        }
        showing = []
        for keyframe_id in sorted(close):
            with suppress(MapError):
                keyframe = self._store.load(keyframe_id)
                if not box or box.seen_in(View.from_frame(keyframe), keyframe.pose).any():
                    showing.append(keyframe_id)
        return showing

    def _redundant(self, ids: list[int], poses: Array, keyframes: dict[int, Keyframe]) -> list[int]:
        """Of two within the keyframe spacing, the newer stays: it may show an accepted change."""
        spacing = self._config.keyframe_distance, self._config.keyframe_angle
        index, redundant = PoseIndex(ids, poses, *spacing), set[int]()
        for own, pose in zip(reversed(ids), poses[::-1], strict=True):
            if own not in redundant:
                older = (m.keyframe_id for m in index.near(pose, *spacing) if m.keyframe_id < own)
                redundant |= {i for i in older if _is_one_view(keyframes[i], keyframes[own])}
        return sorted(redundant)


@contextmanager
def open_editor(config: Config) -> Iterator[MapEditor]:
    """For a map that this process does not patrol."""
    with (
        closing(KeyframeStore(config.map_path)) as store,
        closing(EventStore(config.events_file)) as events,
    ):
        yield MapEditor(store, events, config)


def _is_one_view(a: Keyframe, b: Keyframe) -> bool:
    return a.session.appearance == b.session.appearance and is_zoomed_alike(a.zoom, b.zoom)


def _pixels_of(track: Track, accepted: Sequence[Box], snapshot: Snapshot) -> Array:
    """Those of the accepted changes. Without poses, the regions on and around its anchors."""
    if accepted:
        view = View.from_frame(snapshot.frame)
        return np.any([box.seen_in(view, snapshot.frame.pose) for box in accepted], axis=0)
    labels: Array = cv2.connectedComponents(snapshot.mask)[1]
    anchors = anchors_of(track, snapshot.keyframe_id).clip(0, 0.999)
    x, y = (anchors * image_size(labels)).astype(int).T
    return np.isin(labels, labels[y, x]) & (labels > 0)


def with_only(accepted: Array, snapshot: Snapshot) -> Frame:
    """The frame, with the old keyframe painted over all change outside these pixels."""
    frame, size = snapshot.frame, image_size(snapshot.frame.image)
    in_box = resized_mask(accepted, size)
    labels: Array = cv2.connectedComponents(snapshot.mask)[1]
    # A region that lies mostly in a box stays whole, with its shadow.
    stays = np.bincount(labels.ravel(), in_box.ravel()) >= 0.5 * np.bincount(labels.ravel())
    stays[0] = True
    rim = np.ones((2 * round(_RIM * size[0]) + 1,) * 2, np.uint8)
    other = (cv2.dilate((~stays[labels]).view(np.uint8), rim) > 0) & ~in_box
    image = with_stand_in(resized(snapshot.before, size), frame.image, ~other)
    depth = (
        None if frame.depth is None else frame.depth * ~resized_mask(other, image_size(frame.depth))
    )
    return replace(frame, image=image, depth=depth)


def in_words(event: Event) -> str:
    if event.located is Located.UNKNOWN:
        return f"event {event.id}: {event.kind.value}, at keyframe {event.keyframe_id}"
    return f"event {event.id}: {event.kind.value}, {_place(event.position, event.size)}"


def _place(centre: Sequence[float], size: Sequence[float]) -> str:
    return f"{_metres(size, ' x ', 2)} m at ({_metres(centre, ', ', 2)})"


def _metres(values: Sequence[float] | Array, between: str, digits: int) -> str:
    return between.join(f"{value:.{digits}f}" for value in values)
