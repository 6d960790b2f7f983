"""Joining each colour image with its depth image."""

from collections.abc import Callable

from terdnet_ros.errors import InputError
from terdnet_ros.sources.messages import DEPTH_SLOP, Message, stamp_of

_QUEUE = 15


class DepthJoin:
    def __init__(self, callback: Callable[[Message, Message], None]) -> None:
        try:
            import message_filters  # Only here, so that a node without depth runs without it.
        except ImportError as error:
            raise InputError("depth_topic needs the ROS 2 package message_filters.") from error
        self._colour, self._depth = message_filters.SimpleFilter(), message_filters.SimpleFilter()
        self._synchroniser = message_filters.ApproximateTimeSynchronizer(
            [self._colour, self._depth], _QUEUE, DEPTH_SLOP
        )
        self._synchroniser.registerCallback(self._join)
        self._callback, self._newest, self.joined = callback, 0, 0

    def add_colour(self, image: Message) -> None:
        stamp = stamp_of(image)
        if stamp < self._newest:
            # A full queue drops its lowest stamp, which after a rewind is always the new message.
            for queue in self._synchroniser.queues:
                for stale in [queued for queued in queue if queued >= (stamp + self._newest) / 2]:
                    del queue[stale]
        self._newest = stamp
        self._colour.signalMessage(image)

    def add_depth(self, depth: Message) -> None:
        self._depth.signalMessage(depth)

    def _join(self, image: Message, depth: Message) -> None:
        self.joined += 1
        self._callback(image, depth)
