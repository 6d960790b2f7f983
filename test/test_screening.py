"""What is flagged but raises no event, and what raises one though it is hard to track."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from stage import (
    BOX,
    OTHER,
    PERSON,
    Card,
    cleared,
    drive,
    lap,
    parked,
    patrol,
    raised,
    shot,
    stored,
)
from terdnet_ros.frames import Kind, Located, Notice, State

with_and_without_depth = pytest.mark.parametrize("depth", [True, False])


@pytest.mark.parametrize("when", ["then", "now"])
@pytest.mark.parametrize("ignore_people", [True, False])
def test_someone_who_stands_is_in_the_mask_but_no_event(when, ignore_people):
    drive(parked(0, [PERSON] * (when == "then"))[:1], "map")
    results = drive(parked(1, [PERSON] * (when == "now")), ignore_people=ignore_people)
    assert all(result.change.regions for result in results)
    assert len(raised(results)) == (not ignore_people)


def test_what_a_person_hides_is_neither_inspected_nor_cleared():
    drive(lap(0, depth=False), "map")
    drive(lap(1, [BOX], depth=False))
    with patrol() as route:
        results = [
            route.process(f)
            for f in parked(2, [replace(PERSON, x=0.7, y=1.5, side=0.7)], depth=False)
        ]
        assert (cleared(results), route.monitor.coverage.percent) == ([], 0)


def test_pixels_that_the_users_detector_excludes_raise_no_event():
    drive(lap(0), "map")
    frames = [replace(f, exclude=f.image[::2, ::2, 0] > 200) for f in lap(1, [BOX, OTHER])]
    (event,) = raised(drive(frames))
    assert event.position[2] == pytest.approx(OTHER.z, abs=0.1)


@with_and_without_depth
def test_a_drop_on_the_lens_is_named_and_no_event_even_after_the_robot_stops(depth):
    drive(lap(0, depth=depth), "map")
    frames = [*lap(1, depth=depth), *parked(1.05, x=1.44, depth=depth)]
    for frame in frames:
        cv2.circle(frame.image, (90, 80), 14, (40, 40, 250), cv2.FILLED)
    results = drive(frames)
    assert (raised(results), list(results[-1].notices)) == ([], [Notice.DIRTY_LENS])


@pytest.mark.parametrize(
    ("tint", "events"), [((2.0, 1.6, 0.6), 0), ((0.9, 0.1, 0.1), 1)], ids=["sun", "spill"]
)
def test_a_patch_of_sun_is_no_event_but_a_spill_is(tint, events):
    drive(lap(0), "map")
    frames = parked(1)
    for frame in frames:
        own = frame.image[130:220, 100:220]
        own[:] = (own * np.multiply(tint, 1.6 if events else 1)).clip(0, 255)
    results = drive(frames)
    assert (all(result.change.regions for result in results), len(raised(results))) == (
        True,
        events,
    )


@pytest.mark.parametrize(
    "later", [replace(BOX, side=1.0), replace(BOX, colour=OTHER.colour)], ids=["grown", "swapped"]
)
def test_something_new_at_an_open_events_place_supersedes_it(later):
    drive(lap(0), "map")
    drive(lap(1, [BOX]))
    assert [event.id for event in raised(drive(lap(2, [later]) + lap(3, [later])))] == [2]
    assert [event.state for event in stored()] == [State.SUPERSEDED, State.OPEN]


def test_a_hole_in_the_depth_is_no_measurement():
    drive(lap(0), "map")
    drive([replace(f, depth=f.depth * (f.depth > 3)) for f in lap(1, [BOX])])
    (event,) = stored()
    assert (event.located, event.position[1]) == (
        Located.TRIANGULATED,
        pytest.approx(BOX.y, abs=0.3),
    )


def test_no_number_of_changes_is_too_many():
    drive(lap(0), "map")
    cards = [Card(-0.3 + 0.45 * (k % 5), z=0.3 + 0.45 * (k // 5), side=0.2) for k in range(20)]
    assert len(raised(drive(parked(1, cards)))) == 20


@with_and_without_depth
def test_what_is_smaller_than_the_trackers_grid_is_an_event(depth):
    drive(lap(0, depth=depth), "map")
    (event,) = raised(drive(parked(1, [replace(BOX, side=0.07)], depth=depth)))
    assert (event.region.width < 12, len(event.outline)) == (True, 1)


@pytest.mark.parametrize("seconds", [0.1, 20])
def test_one_still_at_a_waypoint_raises_a_less_sure_event_and_one_clears_it(seconds):
    def stills(number, cards):
        return [shot(x, 1000 * number + seconds * i, cards) for i, x in enumerate((0.6, 5, 10))]

    drive(stills(0, []), "map")
    drive(stills(1, [BOX, replace(OTHER, x=10)]))
    first, last = stored()
    assert (first.kind, last.position[0]) == (Kind.APPEARED, pytest.approx(10, abs=0.1))
    assert first.confidence <= 0.5
    assert raised(drive(stills(2, [BOX]))) == []
    assert [event.state for event in stored()] == [State.OPEN, State.CLEARED]
