"""Joining an image with its pose and calibration, the same way live and from a bag."""

import logging
from threading import Condition

import numpy as np

from terdnet_ros.config import InputConfig
from terdnet_ros.errors import InputError, NoPoseError, NotLinkedError, PoseNotYetError
from terdnet_ros.frames import Array, Camera, Frame, Result, StampWatch, Status, same_shape, size_of
from terdnet_ros.mapping.trajectory import Link, Trajectory
from terdnet_ros.mapping.transform_tree import TransformTree
from terdnet_ros.sources.messages import (
    DEPTH_SLOP,
    Message,
    camera_of,
    decode_depth,
    decode_image,
    frame_of,
    is_rectified,
    sample_of,
    sigmas_of,
    stamp_of,
)

_LOG = logging.getLogger(__name__)


class FrameAssembler:
    """One thread may feed it messages while another assembles frames."""

    def __init__(self, config: InputConfig) -> None:
        self._config = config
        self.tree = TransformTree(config.max_pose_gap)
        self._poses = Trajectory(f"the pose on {config.pose_topic}", config.max_pose_gap)
        self._pose_frames: tuple[str, str] | None = None  # Parent and child.
        self._camera: Camera | None = None
        self._pose_sigmas = (0.0, 0.0)
        self._localiser_sigmas: tuple[float, float] | None = None
        self._poses_changed = Condition()
        self._stamps = StampWatch()
        self._said: set[str] = set()

    def add_transforms(self, message: Message, *, static: bool) -> None:
        with self._poses_changed:
            for link in message.transforms:
                sample = sample_of(link, link.transform.translation, link.transform.rotation)
                self.tree.add(
                    frame_of(link), link.child_frame_id.lstrip("/"), sample, static=static
                )
            self._poses_changed.notify_all()

    def add_pose(self, message: Message) -> None:
        """Odometry, PoseStamped or PoseWithCovarianceStamped."""
        pose = getattr(message.pose, "pose", message.pose)
        child = self._config.pose_frame or getattr(message, "child_frame_id", "").lstrip("/")
        self._pose_sigmas = sigmas_of(message)
        with self._poses_changed:
            self._pose_frames = (frame_of(message), child or "base_link")
            self._poses.add(sample_of(message, pose.position, pose.orientation))
            self._poses_changed.notify_all()

    def add_covariance(self, message: Message) -> None:
        """The latest holds, since AMCL publishes only while the robot moves."""
        self._localiser_sigmas = sigmas_of(message)

    def add_camera_info(self, message: Message) -> None:
        self._camera = camera_of(message, rectified=is_rectified(self._config.image_topic))

    def pose_is_settled(self, image: Message) -> bool:
        """Whether waiting for more poses would change nothing for this image."""
        return not isinstance(self._pose_error(image, final=False), PoseNotYetError)

    def has_pose(self, image: Message) -> bool:
        return self._pose_error(image, final=True) is None

    def lacks_tf(self, image: Message) -> bool:
        return isinstance(self._pose_error(image, final=False), NotLinkedError)

    def wait_for_pose(self, image: Message) -> None:
        with self._poses_changed:
            self._poses_changed.wait_for(
                lambda: self.pose_is_settled(image), self._config.pose_wait
            )

    def assemble(self, image: Message, depth: Message | None = None) -> Frame | Result:
        """The frame, or a result that says why there is none."""
        if stalled := self._stamps.fault(stamp_of(image)):
            self._say_once(f"No event can follow: {stalled}.")
        try:
            pixels, pose = decode_image(image), self._pose(image, final=True)
        except InputError as error:
            return Result(stamp_of(image), Status.UNUSABLE_IMAGE, str(error))
        except NoPoseError as error:
            return Result(
                stamp_of(image), Status.NO_POSE, "; ".join(filter(None, (str(error), stalled)))
            )
        size = size_of(pixels)
        camera, metres = self._camera_for(size), self._depth(depth, size)
        # The doubt of odometry grows without end, however well a localiser corrects it.
        sigmas = self._localiser_sigmas or self._pose_sigmas
        return Frame(stamp_of(image), pixels, pose, camera, metres, *sigmas)

    def _pose_error(self, image: Message, *, final: bool) -> NoPoseError | None:
        try:
            self._pose(image, final=final)
        except NoPoseError as error:
            return error
        return None

    def _pose(self, image: Message, *, final: bool) -> Array:
        stamp, camera, world = stamp_of(image), frame_of(image), self._config.map_frame
        if camera in ("", world):
            raise NoPoseError(
                f"the image's frame_id is '{camera}'; it must name the camera's frame"
            )
        with self._poses_changed:
            for text in self.tree.contradictions(camera, world) if final else ():
                self._say_once(f"{text[0].upper()}{text[1:]}. The last message counts.")
            if not self._config.pose_topic:
                return self.tree.lookup(world, camera, stamp, final=final)
            if self._pose_frames is None:
                raise PoseNotYetError(
                    f"the pose on {self._config.pose_topic} has not been received"
                )
            parent, child = self._pose_frames
            try:
                mount = self.tree.follow(child, camera, stamp, Link(np.eye(4)), final=final)
                pose = self._poses.at(stamp, final=final, link=Link(mount.camera))
                moving = Link(pose, may_correct=True)
                return self.tree.follow(world, parent, stamp, moving, final=final).camera
            except NotLinkedError as error:
                raise NotLinkedError(
                    f"{self._config.pose_topic} gives '{child}' in '{parent}', but {error}. "
                    "Check map_frame and pose_frame"
                ) from None

    def _camera_for(self, size: tuple[int, int]) -> Camera | None:
        camera = self._camera
        if camera is None:
            self._say_once("There is no usable CameraInfo; aligning by image content alone.")
        elif (calibrated := (camera.width, camera.height)) != size:
            sizes = f"CameraInfo is for {calibrated} pixels and the images have {size}"
            if not same_shape(calibrated, size):
                self._say_once(f"{sizes}; aligning by image content alone.")
                return None
            self._say_once(f"{sizes}; it is rescaled.")
        return camera

    def _depth(self, message: Message | None, size: tuple[int, int]) -> Array | None:
        if message is None:
            if self._config.depth_topic:
                self._say_once(
                    f"Some images have no depth on {self._config.depth_topic} within "
                    f"{DEPTH_SLOP * 1000:.0f} ms of their stamps. They are taken without depth."
                )
            return None
        try:
            depth = decode_depth(message)
        except InputError as error:
            self._say_once(f"Depth is not used: {error}.")
            return None
        if not same_shape(size_of(depth), size):
            self._say_once("Depth is not used: it has another aspect ratio than the image.")
            return None
        return depth

    def _say_once(self, warning: str) -> None:
        if warning not in self._said:
            self._said.add(warning)
            _LOG.warning(warning)
