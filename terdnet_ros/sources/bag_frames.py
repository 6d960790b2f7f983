"""Every image of a bag as a frame, in bounded memory."""

from collections import deque
from collections.abc import Iterator

from terdnet_ros.config import InputConfig
from terdnet_ros.frames import NANOSECONDS, Frame, Result
from terdnet_ros.mapping.trajectory import LONGEST_CORRECTION_GAP
from terdnet_ros.sources.assembler import FrameAssembler
from terdnet_ros.sources.bag import Bag
from terdnet_ros.sources.messages import DEPTH_SLOP, Message, stamp_of

_MAX_WAITING = 120  # Images, should a bag's clock stand still.
TF_LEAD = 2 * LONGEST_CORRECTION_GAP  # Before the first image, for a slow localiser's last two.


def input_topics(config: InputConfig) -> set[str]:
    """Those that a patrol reads, but for static TF."""
    pose = {config.tf_topic, config.pose_topic, config.localiser_topic}
    return {config.image_topic, config.camera_info_topic, config.depth_topic, *pose}


def bag_frames(
    bag: Bag, config: InputConfig, start: float = 0, end: float | None = None, gap: float = 0
) -> Iterator[Frame | Result]:
    """A frame, or the reason why there is none, for each image from `start` to `end` seconds.

    As in the node, an image waits up to `pose_wait` for its pose; here by the bag's clock.
    With a `gap`, only one image in that many seconds is taken.
    """
    assembler = FrameAssembler(config)
    for _, _, message in bag.messages([config.static_topic]):
        assembler.add_transforms(message, static=True)
    if config.camera_info_topic:
        assembler.add_camera_info(bag.first(config.camera_info_topic))
    waiting: deque[tuple[int, Message]] = deque()
    depths: deque[Message] = deque(maxlen=_MAX_WAITING)

    def depth_of(image: Message) -> Message | None:
        def gap(depth: Message) -> int:
            return abs(stamp_of(depth) - stamp_of(image))

        nearest = min(reversed(depths), key=gap, default=None)
        return nearest if nearest is not None and gap(nearest) < DEPTH_SLOP * NANOSECONDS else None

    def is_complete(image: Message) -> bool:
        has_depth = not config.depth_topic or depth_of(image) is not None
        return has_depth and assembler.pose_is_settled(image)

    def release() -> Frame | Result:
        _, image = waiting.popleft()
        return assembler.assemble(image, depth_of(image))

    wait = int((config.depth_wait if config.depth_topic else config.pose_wait) * NANOSECONDS)
    margin = wait + int(config.max_pose_gap * NANOSECONDS)
    first, last = bag.span(start, end)
    begin = max(first - margin, 0)
    for _, _, message in bag.messages([config.tf_topic], max(begin - TF_LEAD, 0), begin):
        assembler.add_transforms(message, static=False)
    for topic, time, message in bag.messages(input_topics(config), begin, last + margin):
        while waiting and (time > waiting[0][0] + wait or len(waiting) > _MAX_WAITING):
            yield release()
        if topic == config.image_topic:
            if first <= time < last:
                waiting.append((time, message))
                first = time + int(gap * NANOSECONDS) if gap else first
        elif topic == config.depth_topic:
            depths.append(message)
        elif topic == config.camera_info_topic:
            assembler.add_camera_info(message)
        elif topic == config.pose_topic:
            assembler.add_pose(message)
        elif topic == config.localiser_topic:
            assembler.add_covariance(message)
        else:
            assembler.add_transforms(message, static=False)
        while waiting and is_complete(waiting[0][1]):
            yield release()
    while waiting:
        yield release()
