from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from samples import at, noise, pose, poses
from terdnet_ros.config import Config
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.laps import read_route
from terdnet_ros.images import write_image
from terdnet_ros.inputs.pose_files import read_intrinsics, read_poses
from terdnet_ros.mapping.store import KeyframeStore

EUROC = "#timestamp [ns], " + ", ".join(
    [*(f"p_RS_R_{axis} [m]" for axis in "xyz"), *(f"q_RS_{axis} []" for axis in "wxyz")]
)


def tum(seconds, matrix):
    return " ".join(
        map(str, [seconds, *matrix[:3, 3], *Rotation.from_matrix(matrix[:3, :3]).as_quat()])
    )


def kitti(matrix):
    return " ".join(f"{value:e}" for value in matrix[:3].ravel())


def parsed(read, text):
    with TemporaryDirectory() as folder:
        (path := Path(folder, "file.txt")).write_bytes(text.encode())
        return read(path)


def keyframes():
    with closing(KeyframeStore(Config().map_path)) as store:
        return [store.load(i) for i in store.poses()[0]]


@given(
    st.lists(poses, min_size=1, max_size=3),
    st.sampled_from([" ", "\t", ", "]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_poses_come_back_however_they_are_saved(matrices, between, ending):
    for lines in ([tum(i, m) for i, m in enumerate(matrices)], map(kitti, matrices)):
        text = "\ufeff# poses" + ending + ending.join(line.replace(" ", between) for line in lines)
        samples, _ = parsed(read_poses, text)
        np.testing.assert_allclose([sample.matrix() for sample in samples], matrices, atol=1e-5)


@given(
    st.lists(
        st.sampled_from(["1", "0", "-2e400", "nan", "x", "\n", "#", "P0:", "qx qy qz qw"]),
        max_size=26,
    )
)
def test_any_text_gives_numbers_or_names_its_file(words):
    for read in (read_poses, read_intrinsics):
        try:
            assert len(parsed(read, " ".join(words))) in (2, 3)
        except InputError as error:
            assert "file.txt" in str(error)


@pytest.mark.parametrize(
    "text",
    [
        "500 510 32 24",
        "500 0 32\n0 510 24\n0 0 1",
        "P0: 500 0 32 0 0 510 24 0 0 0 1 0\nTr: " + "1 " * 12,
    ],
)
def test_intrinsics_in_each_form(text):
    assert parsed(read_intrinsics, text).tolist() == [[500, 0, 32], [0, 510, 24], [0, 0, 1]]


def test_a_tum_folder_gets_poses_at_the_times_in_its_names(terdnet, tmp_path):
    start = 1305031102
    for name in ("02.250000", "02.750000", "09.000000"):
        write_image(tmp_path / "rgb" / f"{start // 100}{name}.png", noise())
    lines = [tum(start + i / 2, pose(i / 2)) for i in range(3)]
    (tmp_path / "groundtruth.txt").write_text("\n".join(lines))
    status, printed = terdnet("map", "build", tmp_path)
    assert (status, "no pose: 1 frames" in printed) == (0, True)
    assert [k.stamp - start * at(1) for k in keyframes()] == [at(0.25), at(0.75)]
    assert [k.pose[0, 3] for k in keyframes()] == pytest.approx([0.25, 0.75])


def test_a_kitti_folder_pairs_images_and_lines_in_order_of_number(terdnet, tmp_path):
    for number in (2, 10):
        write_image(tmp_path / "shots" / f"img{number}.jpg", noise() // number)
    (tmp_path / "k.txt").write_text("50 50 32 24")
    (tmp_path / "own.txt").write_text(kitti(pose(0)))
    command = ["map", "build", tmp_path / "shots", "--intrinsics", tmp_path / "k.txt"]
    assert "has no groundtruth.txt" in terdnet(*command, "--map", tmp_path / "poseless")[1]
    assert "1 poses for 2 images" in terdnet(*command, "--poses", tmp_path / "own.txt")[1]
    (tmp_path / "own.txt").write_text(f"{kitti(pose(0))}\n{kitti(pose(3))}")
    assert terdnet(*command, "--poses", tmp_path / "own.txt")[0] == 0
    first, second = keyframes()
    assert (second.pose[0, 3], second.camera.K[0, 0]) == (3, 50)
    assert first.image.mean() > 2 * second.image.mean()


@pytest.mark.parametrize(
    "text",
    [
        "time,x,y,z,qx,qy,qz,qw\r\n1.5,1,2,3,0,0.6,0,0.8\r\n",
        "t;x;y;z;qx;qy;qz;qw\n1,5;1;2;3;0;0,6;0;0,8\n",
        '"1.5","1","2","3","0","0.6","0","0.8"\n',
        "# time x y z qw qx qy qz\n1.5 1 2 3 0.8 0 0.6 0\n",
        "# Made by hand. The order is qw, qx, qy, qz.\n1.5 1 2 3 0.8 0 0.6 0\n",
        f"{EUROC},v_RS_R_x [m s^-1],b_w_RS_S_x [rad s^-1]\n1500000000,1,2,3,0.8,0,0.6,0,9,9\n",
        "qw qx qy qz tx[mm] ty[mm] tz[mm] time (ms)\n0.8 0 0.6 0 1000 2000 3000 1500\n",
        "stamp_us,east,north,up,quatW,quatX,quatY,quatZ\n1500000,1,2,3,0.8,0,0.6,0\n",
        "sec,nanosec,x,y,z,qx,qy,qz,qw\n1,500000000,1,2,3,0,0.6,0,0.8\n",
        "%time,field.header.stamp,field.header.frame_id,"
        + ",".join(f"field.pose.position.{axis}" for axis in "xyz")
        + "".join(f",field.pose.orientation.{axis}" for axis in "xyzw")
        + "\n1.6,1.5,map,1,2,3,0,0.6,0,0.8\n",
    ],
    ids=lambda text: text[:16],
)
def test_poses_from_a_spreadsheet(tmp_path, text):
    (tmp_path / "poses.csv").write_text(text)
    assert read_poses(tmp_path / "poses.csv")[0] == [(at(1.5), (1, 2, 3), (0, 0.6, 0, 0.8))]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("1403636579763555584,1,2,3,0.8,0,0.6,0", "must be in seconds"),
        ("frame,time,x,y,z,roll,pitch,yaw\n0,1.5,1,2,3,0,0,1", "must be a quaternion"),
        ("t,x,y,z,q0,q1,q2,q3\n1.5,1,2,3,0.8,0,0.6,0", "must be a quaternion"),
        ("t,a,b,c,d,qx,qy,qz,qw\n1.5,0,1,2,3,0,0.6,0,0.8", "names no x, y, z"),
        ("t,x [deg],y [deg],z,qx,qy,qz,qw\n1.5,1,2,3,0,0.6,0,0.8", "position is in 'deg'"),
    ],
)
def test_poses_that_could_be_misread_are_refused(text, complaint):
    with pytest.raises(InputError, match=complaint):
        parsed(read_poses, text)


def test_a_euroc_folder_gets_poses_at_the_nanoseconds_in_its_names(terdnet, tmp_path):
    start = 1403636579763555584
    for seconds in (0.25, 0.75):
        write_image(tmp_path / f"{start + at(seconds)}.png", noise())
    lines = [f"{start + at(i / 2)},{i / 2},0,0,1,0,0,0" for i in range(3)]
    (tmp_path / "poses.csv").write_text("\n".join([EUROC, *lines]))
    assert terdnet("map", "build", tmp_path)[0] == 0
    assert [k.stamp - start for k in keyframes()] == [at(0.25), at(0.75)]
    np.testing.assert_allclose([k.pose for k in keyframes()], [pose(0.25), pose(0.75)], atol=1e-9)


def test_a_seven_scenes_folder_has_a_pose_beside_each_image(tmp_path):
    for index in range(2):
        write_image(tmp_path / f"frame-{index:06}.color.png", noise(index))
        write_image(tmp_path / f"frame-{index:06}.depth.png", noise()[..., 0])
        np.savetxt(tmp_path / f"frame-{index:06}.pose.txt", pose(0.1 * index, 3))
    frames = read_route(tmp_path)
    np.testing.assert_allclose([f.pose for f in frames], [pose(0, 3), pose(0.1, 3)], atol=1e-9)
    np.testing.assert_array_equal(frames[1].image, noise(1))
    (tmp_path / "frame-000001.pose.txt").write_text("1 2 3")
    with pytest.raises(InputError, match="4x4 matrix"):
        read_route(tmp_path)
