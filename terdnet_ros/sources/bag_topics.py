"""Finding a bag's image, calibration, depth and pose topics."""

import logging
from collections.abc import Sequence

from terdnet_ros.config import Config, ConfigT
from terdnet_ros.errors import InputError
from terdnet_ros.sources.assembler import FrameAssembler
from terdnet_ros.sources.bag import Bag, absolute
from terdnet_ros.sources.messages import (
    CAMERA_INFO_TYPE,
    IMAGE_TYPES,
    POSE_TYPES,
    camera_info_beside,
    frame_of,
    is_depth,
)

_LOG = logging.getLogger(__name__)


def with_topics_of(bag: Bag, config: ConfigT) -> ConfigT:
    """The config with each topic checked against the bag, or found in it if it was left open."""
    samples = {topic: bag.first(topic) for topic in bag.topics(*IMAGE_TYPES)}
    colour = [topic for topic, sample in samples.items() if not is_depth(sample)]
    infos = bag.topics(CAMERA_INFO_TYPE)

    asked = _asked(config, "image_topic", list(samples))
    calibrated = [topic for topic in colour if camera_info_beside(topic) in infos]
    image = asked or _sole("image_topic", calibrated or colour)
    if not image:
        raise InputError(f"{bag.path} has no camera images. {_contents(bag)}")
    camera = frame_of(samples[image])

    def of_this_camera(topics: Sequence[str]) -> list[str]:
        return [topic for topic in topics if frame_of(bag.first(topic)) == camera]

    info = given_topic(config.camera_info_topic, "camera_info_topic", infos)
    if not info:
        beside = camera_info_beside(image)
        info = beside if beside in infos else _sole("camera_info_topic", of_this_camera(infos))
    # Depth in another frame is not registered to this camera.
    registered = of_this_camera([topic for topic in samples if topic not in (*colour, image)])
    depth = ""
    if config.depth_topic != "none":
        depth = given_topic(config.depth_topic, "depth_topic", list(samples))
        depth = depth or _sole("depth_topic", registered)

    poses = bag.topics(*POSE_TYPES)
    pose = given_topic(config.pose_topic, "pose_topic", poses)
    if not pose and not _tf_links(bag, config, camera):
        pose = _sole("pose_topic", poses)
        if not pose:
            raise InputError(
                f"{bag.path} has no pose topic, and no TF that links the camera's frame '{camera}' "
                f"to map_frame '{config.map_frame}'. {_contents(bag)}"
            )
    covariance = _asked(config, "covariance_topic", poses)
    found = {"image_topic": image, "camera_info_topic": info, "depth_topic": depth}
    _LOG.info("Reading %s; pose from %s", ", ".join(filter(None, found.values())), pose or "TF")
    return config.model_copy(update={**found, "pose_topic": pose, "covariance_topic": covariance})


def given_topic(topic: str, setting: str, choices: Sequence[str]) -> str:
    if topic and absolute(topic) not in choices:
        listed = ", ".join(choices) or "none"
        raise InputError(f"The bag has no {setting} '{topic}'. Its choices: {listed}.")
    return topic and absolute(topic)


def _asked(config: Config, setting: str, choices: Sequence[str]) -> str:
    """The node's default is a name like any other, but a bag need not have it."""
    topic = getattr(config, setting)
    if topic == Config.model_fields[setting].default and topic not in choices:
        return ""
    return given_topic(topic, setting, choices)


def _sole(setting: str, choices: Sequence[str]) -> str:
    if len(choices) > 1:
        option = setting.replace("_", "-")
        raise InputError(f"Choose --{option} from: {', '.join(choices)}.")
    return choices[0] if choices else ""


def _tf_links(bag: Bag, config: Config, camera: str) -> bool:
    assembler = FrameAssembler(config)
    for topic in ("/tf_static", "/tf"):
        for _, _, message in bag.messages([topic]):
            assembler.add_transforms(message, static=True)
            if assembler.tree.connects(config.map_frame, camera):
                return True
    return False


def _contents(bag: Bag) -> str:
    listed = ", ".join(f"{topic} ({kind})" for topic, kind in sorted(bag.types.items()))
    return f"It holds: {listed or 'nothing'}."
