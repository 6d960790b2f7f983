import json
import subprocess
import sys
from contextlib import closing

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import renders
from terdnet_ros.alignment.aligner import align
from terdnet_ros.geometry.camera import Lens
from terdnet_ros.geometry.poses import offsets
from terdnet_ros.geometry.view import View
from terdnet_ros.inputs.bag import Bag
from terdnet_ros.inputs.writing import IMAGE, MOUNT, PEOPLE, TRUTH
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.simulation.site import Loop, Site


def route(**plan):
    from terdnet_ros.simulation.route import Route

    return closing(Route(RoutePlan(**plan)))


def objects_of(**plan):
    return [loose.summary() for loose in Site(RoutePlan(**plan)).objects]


@given(st.floats(-40, 40), st.floats(-1, 1))
def test_the_loop_is_smooth_and_heads_where_it_goes(travelled, outwards):
    loop = Loop((2, 1))
    (here, heading), (there, _) = loop.at(travelled), loop.at(travelled + 0.01)
    assert (there - here)[:2] / 0.01 == pytest.approx([np.cos(heading), np.sin(heading)], abs=0.01)
    assert np.linalg.norm(loop.at(travelled, outwards)[0] - here) == pytest.approx(abs(outwards))


def test_a_seed_repeats_whatever_the_path_and_the_splits_stay_apart():
    assert objects_of(seed=1) == objects_of(seed=1, offset=0.5, passers_by=2)
    assert objects_of(seed=1) != objects_of(seed=1, split="train")
    assert objects_of(seed=1) != objects_of(seed=2)


@renders
def test_the_second_lap_has_the_offset_and_each_pose_the_error():
    with route(step=0.01, offset=0.3, turn=10, pose_error=0.1, pose_angle_error=3) as simulated:
        shot = simulated.shot(simulated.frames_per_lap + 50)
        first, second = np.array([simulated.true_pose(50), shot.true_pose]) @ np.linalg.inv(MOUNT)
    (metres,), (degrees,) = offsets(first[None], second)
    assert (metres, degrees) == pytest.approx((0.3, 10), rel=0.02)
    assert np.ravel(offsets(shot.frame.pose[None], shot.true_pose)) == pytest.approx([0.1, 3])


@renders
@pytest.mark.parametrize("lens", ["pinhole", "fisheye"])
def test_true_masks_lie_where_the_objects_are(lens):
    hits = []
    with route(step=1, moved=0, lens=lens, field_of_view=100) as simulated:
        changed = [o.summary() for o in simulated.site.objects if o.change != "none"]
        centres = np.array([[*(o["before"] or o["after"]), 1] for o in changed])
        assert not simulated.shot(0).changed.any()
        for index in range(0, simulated.frames_per_lap, 4):
            shot = simulated.shot(simulated.frames_per_lap + index)
            optics = Lens.from_camera(shot.frame.camera, (640, 480))
            pixels = optics.project(np.linalg.solve(shot.true_pose, centres.T).T[None, :, :3])
            hits += [shot.changed[y, x] > 0 for x, y in pixels[optics.holds(pixels)].astype(int)]
    assert len(hits) > 3
    assert np.mean(hits) > 0.8  # One may stand behind another.


@renders
@pytest.mark.parametrize(
    "plan",
    [{"site": "corridor"}, {"lighting": "night"}, {"lens": "fisheye", "field_of_view": 120}],
    ids=str,
)
def test_alignment_holds_without_depth(plan):
    errors = {"offset": 0.3, "turn": 10, "pose_error": 0.1, "pose_angle_error": 3}
    with route(**plan, **errors) as simulated:
        shots = [simulated.shot(20 + lap * simulated.frames_per_lap) for lap in (0, 1)]
    first, second = (shot.frame for shot in shots)
    views = [View.from_image(frame.image, frame.camera, frame.pose) for frame in (first, second)]
    lookup = align(*views).warp.to_live.resized((640, 480), (640, 480))
    lens = Lens.from_camera(first.camera, (640, 480))
    motion = np.linalg.solve(shots[1].true_pose, shots[0].true_pose)
    truth = lens.project((lens.rays * first.depth[..., None]) @ motion[:3, :3].T + motion[:3, 3])
    scored = lens.holds(truth) & (cv2.Canny(first.image, 50, 100) > 0)
    assert np.median(np.linalg.norm(lookup.coordinates - truth, axis=2)[scored]) < 4


@renders
def test_the_command_writes_a_bag_with_its_truth(tmp_path, terdnet):
    model = tmp_path / "meshes" / "wedge"
    model.mkdir(parents=True)
    corners = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\n"
    (model / "part.obj").write_text(corners + "f 1 3 2\nf 1 2 4\nf 2 3 4\nf 3 1 4\n")
    cv2.imwrite(str(model / "part.png"), np.full((4, 4, 3), 200, np.uint8))
    out = tmp_path / "route"
    options = ["--step", 2, "--passers-by", 2, "--added", 1, "--meshes", model.parent]
    assert terdnet("simulate", out, *options)[0] == 0
    with Bag(out) as bag:
        assert bag.count(IMAGE) == bag.count(TRUTH) == bag.count(PEOPLE) == 16
    truth = json.loads((out / "truth.json").read_text())
    assert [o["before"] for o in truth["objects"] if o["change"] == "added"] == [None]
    status, printed = terdnet("simulate", out)
    assert (status, "exists" in printed) == (1, True)


@renders
def test_a_program_may_load_the_network_after_the_simulator():
    program = "import terdnet_ros.simulation.route, terdnet_ros.detection.detector"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
