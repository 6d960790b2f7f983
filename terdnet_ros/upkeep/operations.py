"""Each operation opens the map for itself, and returns a sentence on what it did."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from terdnet_ros.config import Config
from terdnet_ros.errors import InputError
from terdnet_ros.events.store import EventStore
from terdnet_ros.frames import Array, State
from terdnet_ros.mapping import edits
from terdnet_ros.mapping.pose_index import PoseIndex
from terdnet_ros.mapping.store import KeyframeStore, Standing
from terdnet_ros.mapping.zones import Box, Zones, add_zone, retire_zone
from terdnet_ros.runtime.cache import forget_features
from terdnet_ros.upkeep.adoption import keyframes_showing, with_only
from terdnet_ros.upkeep.description import megabytes


def accept(config: Config, event_id: int) -> str:
    """Frames that show the change replace the keyframes near them. The others ignore its box."""
    with _writer(config) as store, closing(EventStore(config.events_file)) as events:
        events.check_writable()
        track, snapshots = events.open_track(event_id), events.snapshots(event_id)
        standings, poses = store.standings(), [snapshot.frame.pose for snapshot in snapshots]
        replaced = keyframes_showing(track.box, store, poses, config)
        if track.event.keyframe_id not in standings and not replaced:
            raise InputError(f"Event {event_id} does not belong to the map in {store.folder}.")
        # Keyframes of another appearance keep their place, since no frame shows it in their light.
        own = [standings.get(snapshot.keyframe_id, Standing()) for snapshot in snapshots]
        replaced = [i for i in replaced if standings[i].appearance in {s.appearance for s in own}]
        accepted = [track.box, *(box for box in Zones(store).boxes.values() if box.last_keyframe)]
        with edits.editing(store, f"accept event {event_id}") as edit:
            store.retire(replaced, edit)
            for snapshot, standing in zip(snapshots, own, strict=True):
                store.add(with_only(accepted, snapshot), standing, edit)
            add_zone(
                store, replace(track.box, reach=track.reach, last_keyframe=max(standings)), edit
            )
        events.end(track, State.ACCEPTED)
    return f"Accepted event {event_id}: {len(snapshots)} keyframes added, {len(replaced)} retired."


def ignore(config: Config, zone: Box | Array) -> str:
    """A box of the world, or a bool mask of the image. Open events inside a box end."""
    is_box = isinstance(zone, Box)
    with _writer(config) as store, closing(EventStore(config.events_file)) as events:
        with edits.editing(
            store, "ignore a box" if is_box else "ignore a part of the image"
        ) as edit:
            zone_id = add_zone(store, zone, edit)
        for track in events.tracks(State.OPEN):
            if isinstance(zone, Box) and zone.holds(np.array(track.event.position)):
                events.end(track, State.IGNORED)
    return f"Added zone {zone_id}."


def ignore_event(config: Config, event_id: int) -> str:
    with closing(EventStore(config.events_file)) as events:
        return ignore(config, events.open_track(event_id).box)


def remove_zone(config: Config, zone_id: int) -> str:
    with _writer(config) as store, edits.editing(store, f"remove zone {zone_id}") as edit:
        retire_zone(store, zone_id, edit)
    return f"Removed zone {zone_id}."


def prune(config: Config, ids: Sequence[int], box: Box | None, appearance: str | None) -> str:
    """Retire the keyframes that meet all the conditions given or, without any, the redundant."""
    with _writer(config) as store:
        (known, poses), standings = store.poses(), store.standings()
        if unknown := sorted(set(ids) - set(known)):
            raise InputError(f"The map has no keyframe {unknown[0]} in use.")
        if ids or box or appearance is not None:
            chosen = np.isin(known, ids or known) & (box.holds(poses[:, :3, 3]) if box else True)
            doomed = np.compress(chosen, known).tolist()
            doomed = [i for i in doomed if appearance in (None, standings[i].appearance)]
        else:
            doomed = _redundant(known, poses, standings, config)
        if doomed:
            with edits.editing(store, f"prune {len(doomed)} keyframes") as edit:
                store.retire(doomed, edit)
        return f"Retired {len(doomed)} keyframes; {len(store)} remain."


def purge(config: Config) -> str:
    with _writer(config) as store:
        count = edits.retired_count(store)
        edits.purge(store)
        forget_features()  # They tell what a deleted picture showed.
        return f"Deleted {count} retired keyframes; the map takes {megabytes(store)}."


def undo(config: Config) -> str:
    with _writer(config) as store:
        return f"Undid: {edits.undo_last(store).summary}."


@contextmanager
def _writer(config: Config) -> Iterator[KeyframeStore]:
    with closing(KeyframeStore(config.map_path)) as existing:
        frame = existing.map_frame
    with closing(KeyframeStore(config.map_path, write_in_frame=frame)) as store:
        yield store


def _redundant(
    ids: list[int], poses: Array, standings: dict[int, Standing], config: Config
) -> list[int]:
    """Of two within the keyframe spacing, the newer stays: it may show an accepted change."""
    spacing = config.keyframe_distance, config.keyframe_angle
    index, redundant = PoseIndex(ids, poses, *spacing), set[int]()
    for own, pose in zip(reversed(ids), poses[::-1], strict=True):
        if own not in redundant:
            older = (m.keyframe_id for m in index.near(pose, *spacing) if m.keyframe_id < own)
            redundant |= {i for i in older if standings[i].appearance == standings[own].appearance}
    return sorted(redundant)
