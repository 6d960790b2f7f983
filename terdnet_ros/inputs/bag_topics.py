"""Finding a bag's image, calibration, depth and pose topics."""

import logging
from collections.abc import Sequence

from terdnet_ros.config import Config, ConfigT
from terdnet_ros.errors import InputError
from terdnet_ros.inputs.bag import Bag, absolute
from terdnet_ros.inputs.messages import (
    CAMERA_INFO_TYPE,
    IMAGE_TYPES,
    POSE_TYPES,
    TF_TYPE,
    VIDEO_CURE,
    camera_info_beside,
    is_depth,
    is_video,
    read_frame_id,
)
from terdnet_ros.inputs.synchroniser import Synchroniser

_LOG = logging.getLogger(__name__)


def resolve_topics(bag: Bag, config: ConfigT) -> ConfigT:
    """The config with each topic checked against the bag, or found in it if it was left open."""
    samples = {topic: bag.first(topic) for topic in bag.topics(*IMAGE_TYPES)}
    exclude = given_topic(config.exclude_topic, "exclude_topic", list(samples))
    samples.pop(exclude, None)
    colour = [topic for topic, sample in samples.items() if not is_depth(sample)]
    infos = bag.topics(CAMERA_INFO_TYPE)

    asked = _asked(config, "image_topic", list(samples))
    calibrated = [topic for topic in colour if camera_info_beside(topic) in infos]
    image = asked or _sole("image_topic", calibrated or colour)
    if not image:
        cure = f" Its {VIDEO_CURE}." * any(map(is_video, bag.types.values()))
        raise InputError(f"{bag.path} has no camera images. {_contents(bag)}{cure}")
    camera = read_frame_id(samples[image])

    def of_this_camera(topics: Sequence[str]) -> list[str]:
        return [topic for topic in topics if read_frame_id(bag.first(topic)) == camera]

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

    found = {
        "image_topic": image,
        "camera_info_topic": info,
        "depth_topic": depth,
        "exclude_topic": exclude,
    }
    if not config.use_pose:
        return config.model_copy(update=found)
    poses = bag.topics(*POSE_TYPES)
    pose = given_topic(config.pose_topic, "pose_topic", poses)
    tf, is_linked = _tf_topic(bag, config, camera, has_pose_topic=bool(pose))
    if not pose and not is_linked:
        pose = _sole("pose_topic", poses)
        if not pose:
            raise InputError(
                f"{bag.path} has no pose topic, and no TF that links the camera's frame '{camera}' "
                f"to map_frame '{config.map_frame}'. {_contents(bag)} "
                "To do without poses, give --use-pose false."
            )
    config = config.model_copy(update={"tf_topic": tf})
    covariance = config.localiser_topic
    covariance = covariance if covariance in poses else _asked(config, "covariance_topic", poses)
    _LOG.info("Reading %s; pose from %s", ", ".join(filter(None, found.values())), pose or tf)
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


def _tf_topic(bag: Bag, config: Config, camera: str, *, has_pose_topic: bool) -> tuple[str, bool]:
    """And whether it gives the camera's pose. A fixed camera may have only the static twin."""
    topics = sorted({topic.removesuffix("_static") for topic in bag.topics(TF_TYPE)})
    default = Config.model_fields["tf_topic"].default
    if config.tf_topic != default:
        topics = [given_topic(config.tf_topic, "tf_topic", topics)]

    def links(topic: str) -> bool:
        synchroniser = Synchroniser(config)
        for name in (f"{topic}_static", topic):
            for _, _, message in bag.messages({name} & set(bag.topics(TF_TYPE))):
                synchroniser.add_transforms(message, static=True)
                if synchroniser.tree.connects(config.map_frame, camera):
                    return True
        return False

    if has_pose_topic and len(topics) < 2:
        return next(iter(topics), default), False
    if default in topics and links(default):
        return default, True
    if linking := [t for t in topics if t != default and links(t)]:
        return _sole("tf_topic", linking), True
    return default if default in topics else _sole("tf_topic", topics) or default, False


def _contents(bag: Bag) -> str:
    listed = ", ".join(f"{topic} ({kind})" for topic, kind in sorted(bag.types.items()))
    return f"It holds: {listed or 'nothing'}."
