"""Joining an image with its pose, calibration and depth, the same way live and from a bag."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock

import numpy as np

from terdnet_ros.config import InputConfig
from terdnet_ros.errors import InputError, NoPoseError, NotLinkedError, PoseNotYetError
from terdnet_ros.frames import (
    NANOSECONDS,
    NO_POSE,
    Array,
    Camera,
    Frame,
    Result,
    StampWatch,
    Status,
    image_size,
    same_shape,
)
from terdnet_ros.inputs.messages import (
    DEPTH_SLOP,
    Message,
    decode_depth,
    decode_image,
    decode_mask,
    is_rectified,
    read_camera,
    read_frame_id,
    read_sample,
    read_sigmas,
    read_stamp,
)
from terdnet_ros.inputs.tf import Link, Trajectory, TransformTree

_LOG = logging.getLogger(__name__)
_KEPT_EXCLUSIONS, _EXCLUSION_SLOP = 60, NANOSECONDS // 2
_MAX_WAITING = 120  # Images, should the clock stand still.


@dataclass(eq=False)
class Arrival:
    """An image that waits for the rest of its frame."""

    image: Message
    time: float  # Seconds, by the clock of whoever feeds the synchroniser.
    depth: Message = None


class Synchroniser:
    """Each image waits for its pose and depth, up to `pose_wait`.

    One thread may feed and release, while another assembles frames.
    """

    def __init__(self, config: InputConfig) -> None:
        self._config = config
        self.tree = TransformTree(config.max_pose_gap)
        self._poses = Trajectory(f"the pose on {config.pose_topic}", config.max_pose_gap)
        self._pose_frames: tuple[str, str] | None = None  # Parent and child.
        self._camera: Camera | None = None
        self._pose_sigmas = (0.0, 0.0)
        self._localiser_sigmas: tuple[float, float] | None = None
        self._lock = Lock()
        self._waiting: deque[Arrival] = deque()
        self._depths: deque[Message] = deque(maxlen=_MAX_WAITING)
        self._exclusions: deque[Message] = deque(maxlen=_KEPT_EXCLUSIONS)
        self.overtaken = 0  # Images without depth that gave way to a newer one with it.
        self._stamps = StampWatch()
        self._said: set[str] = set()

    def add_transforms(self, message: Message, *, static: bool) -> None:
        with self._lock:
            for link in message.transforms:
                sample = read_sample(link, link.transform.translation, link.transform.rotation)
                self.tree.add(
                    read_frame_id(link), link.child_frame_id.lstrip("/"), sample, static=static
                )

    def add_pose(self, message: Message) -> None:
        """Odometry, PoseStamped or PoseWithCovarianceStamped."""
        pose = getattr(message.pose, "pose", message.pose)
        child = self._config.pose_frame or getattr(message, "child_frame_id", "").lstrip("/")
        self._pose_sigmas = read_sigmas(message)
        with self._lock:
            self._pose_frames = (read_frame_id(message), child or "base_link")
            self._poses.add(read_sample(message, pose.position, pose.orientation))

    def add_covariance(self, message: Message) -> None:
        """The latest holds, since AMCL publishes only while the robot moves."""
        self._localiser_sigmas = read_sigmas(message)

    def add_camera_info(self, message: Message) -> None:
        self._camera = read_camera(message, rectified=is_rectified(self._config.image_topic))

    def add_image(self, image: Message, time: float) -> None:
        self._waiting.append(Arrival(image, time))
        self._pair_with_depths(self._waiting[-1])

    def add_depth(self, depth: Message) -> None:
        """From a recording, of which every image is wanted."""
        self._depths.append(depth)
        for arrival in self._waiting:
            self._pair_with_depths(arrival)

    def add_exclusion(self, mask: Message) -> None:
        with self._lock:
            self._exclusions.append(mask)

    def add_pair(self, image: Message, depth: Message) -> None:
        """As message_filters joined them live, where older images without depth then give way."""
        if own := next((arrival for arrival in self._waiting if arrival.image is image), None):
            own.depth = depth
            for older in list(self._waiting)[: self._waiting.index(own)]:
                if older.depth is None:
                    self._waiting.remove(older)
                    self.overtaken += 1

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def release(self, now: float) -> Iterator[Arrival]:
        """In their order, the images that are complete or have waited for long enough."""
        config, waiting = self._config, self._waiting
        patience = (
            config.depth_wait if config.depth_topic or config.exclude_topic else config.pose_wait
        )
        while waiting:
            is_overdue = now > waiting[0].time + patience or len(waiting) > _MAX_WAITING
            if not (is_overdue or self._is_complete(waiting[0])):
                return
            yield waiting.popleft()

    def find_pose(self, image: Message) -> Array | None:
        """Quickly, for an image that is not to become a frame."""
        with suppress(NoPoseError):
            return self._pose(image, final=False)
        return None

    def has_pose(self, image: Message) -> bool:
        return self._pose_error(image, final=True) is None

    def lacks_tf(self, image: Message) -> bool:
        return isinstance(self._pose_error(image, final=False), NotLinkedError)

    def assemble(self, image: Message, depth: Message | None = None) -> Frame | Result:
        """The frame, or a result that says why there is none."""
        self._stamps.add(read_stamp(image))
        if stalled := self._stamps.fault:
            self._say_once(f"No event can follow: {stalled}.")
        try:
            pixels, pose = decode_image(image), self._pose(image, final=True)
        except InputError as error:
            return Result(read_stamp(image), Status.UNUSABLE_IMAGE, str(error))
        except NoPoseError as error:
            return Result(
                read_stamp(image), Status.NO_POSE, "; ".join(filter(None, (str(error), stalled)))
            )
        size = image_size(pixels)
        camera, metres = self._camera_for(size), self._depth(depth, size)
        # The doubt of odometry grows without end, however well a localiser corrects it.
        sigmas = self._localiser_sigmas or self._pose_sigmas
        return Frame(
            read_stamp(image),
            pixels,
            pose,
            camera,
            metres,
            *sigmas,
            self._exclusion(image),
            read_frame_id(image),
        )

    def _is_complete(self, arrival: Arrival) -> bool:
        """Whether waiting would change nothing."""
        if self._config.depth_topic and arrival.depth is None:
            return False
        newest = read_stamp(self._exclusions[-1]) if self._exclusions else -1
        if self._config.exclude_topic and newest < read_stamp(arrival.image):
            return False
        return not isinstance(self._pose_error(arrival.image, final=False), PoseNotYetError)

    def _pair_with_depths(self, arrival: Arrival) -> None:
        def gap(depth: Message) -> int:
            return abs(read_stamp(depth) - read_stamp(arrival.image))

        nearest = min(reversed(self._depths), key=gap, default=None)
        if nearest is not None and gap(nearest) < DEPTH_SLOP * NANOSECONDS:
            arrival.depth = nearest

    def _pose_error(self, image: Message, *, final: bool) -> NoPoseError | None:
        try:
            self._pose(image, final=final)
        except NoPoseError as error:
            return error
        return None

    def _pose(self, image: Message, *, final: bool) -> Array:
        if not self._config.use_pose:
            return NO_POSE
        stamp, camera, world = read_stamp(image), read_frame_id(image), self._config.map_frame
        if camera in ("", world):
            raise NoPoseError(
                f"the image's frame_id is '{camera}'; it must name the camera's frame"
            )
        with self._lock:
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
        if not same_shape(image_size(depth), size):
            self._say_once("Depth is not used: it has another aspect ratio than the image.")
            return None
        return depth

    def _exclusion(self, image: Message) -> Array | None:
        """The nearest in time, since a detector may be slower than the camera."""
        with self._lock:
            gaps = [(abs(read_stamp(own) - read_stamp(image)), own) for own in self._exclusions]
        gap, mask = min(gaps, key=lambda own: own[0], default=(np.inf, None))
        if gap <= _EXCLUSION_SLOP:
            try:
                return decode_mask(mask)
            except InputError as error:
                self._say_once(f"The mask on {self._config.exclude_topic} is not used: {error}.")
        elif self._config.exclude_topic:
            self._say_once(
                f"Some images have no mask on {self._config.exclude_topic} within 0.5 s. "
                "Nothing is excluded from them."
            )
        return None

    def _say_once(self, warning: str) -> None:
        if warning not in self._said:
            self._said.add(warning)
            _LOG.warning(warning)
