import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from samples import ROOT
from terdnet_ros.config import Config, read_settings, validated
from terdnet_ros.errors import InputError

SHIPPED = ROOT / "config" / "scd.yaml"


def test_the_shipped_file_lists_every_setting_with_its_default_and_description():
    values = read_settings(SHIPPED)
    assert validated(Config, values) == Config()
    assert values.keys() == Config.model_fields.keys()
    for name, field in Config.model_fields.items():
        assert f"# {field.description}\n    {name}:" in SHIPPED.read_text()


@pytest.mark.parametrize("camera", ["realsense", "zed"])
def test_a_camera_preset_is_valid(camera):
    assert validated(Config, read_settings(SHIPPED.with_name(f"{camera}.yaml"))).depth_topic


@pytest.mark.parametrize("name", ["scd.rviz", "foxglove_layout.json", "nav2_costmap.yaml"])
def test_a_file_for_another_program_names_only_documented_topics(name):
    topics = set(re.findall(r"/scd/\w+", str(yaml.safe_load(SHIPPED.with_name(name).read_text()))))
    documented = set(re.findall(r"/scd/\w+", (ROOT / "docs" / "reference.md").read_text()))
    assert set() < topics <= documented


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "max_distance: 1\r\n",
        "/**:\n  ros__parameters:\n    max_distance: '1'\n    use_sim_time: true\n",
        "scd:\n  scd_node:\n    ros__parameters:\n      max_distance: 1e0\n",
        "max_distance: 1\ndepth_topic:\nmap_path:\n",
        "amcl:\n  ros__parameters:\n    max_beams: 60\n"
        "/**:\n  ros__parameters:\n    max_distance: 3\n"
        "/scd/scd_node:\n  ros__parameters:\n    max_distance: 1\n"
        "/rear/scd_node:\n  ros__parameters:\n    max_distance: 2\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "scd.yaml").write_bytes(text.encode(encoding))
    assert validated(Config, read_settings(tmp_path / "scd.yaml")) == Config(max_distance=1.0)


@pytest.mark.parametrize("name", ["2027", "2027-01-04", "off"])
def test_a_name_that_looks_like_something_else_stays_a_name(tmp_path, name):
    (tmp_path / "scd.yaml").write_text(f"map_path: {name}\nappearance: {name}\npaused: yes")
    config = validated(Config, read_settings(tmp_path / "scd.yaml"))
    assert config == Config(map_path=name, appearance=name, paused=True)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("mode: map\nmode: detect", 'duplicate key "mode"'),
        ("/**:\n\tros__parameters:", "line 2"),
        ("/**:\n  ros__parameters:\n    paused: true\nmode: map", "'mode' is not indented"),
        ("/**:\n  ros__parameters:\n  mode: map", "'mode' must be indented"),
        ("a:\n  ros__parameters:\nb:\n  ros__parameters:", "no section for /scd/scd_node"),
        ("mode: !!python/object/apply:os.getcwd []", "Cannot read"),
    ],
)
def test_a_slip_in_a_file_is_named(tmp_path, text, complaint):
    (tmp_path / "scd.yaml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        read_settings(tmp_path / "scd.yaml")


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"max_distanse": 1}, "did you mean 'max_distance'"),
        ({"mode": "patrol"}, "mode: .*'auto', 'map' or 'detect'"),
        ({"threshold": "nan"}, "threshold"),
        ({"keyframe_distance": 2}, "must not exceed"),
    ],
)
def test_a_wrong_setting_is_named(values, complaint):
    with pytest.raises(InputError, match=complaint):
        validated(Config, values)


@given(
    st.dictionaries(
        st.sampled_from(list(Config.model_fields)) | st.text(max_size=5),
        st.none() | st.text(max_size=5) | st.floats() | st.lists(st.integers(), max_size=1),
        max_size=2,
    )
)
def test_any_values_give_a_config_that_survives_ros_parameters_or_a_message(values):
    try:
        config = validated(Config, values)
    except InputError as error:
        assert str(error).startswith("Invalid settings")
    else:
        assert validated(Config, config.plain()) == config


def test_the_default_map_is_in_the_ros_home(tmp_path):
    assert Config().map_path == tmp_path / "ros_home" / "terdnet_ros" / "map"


def test_a_tilde_is_expanded_as_a_shell_would():
    assert Config(map_path="~/map").map_path == Path.home() / "map"
    assert Config(map_path="~no-such-user/map").map_path == Path("~no-such-user/map")
