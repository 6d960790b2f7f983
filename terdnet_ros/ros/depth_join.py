"""Joining each colour image with its depth image, if that comes."""

import time
from collections import deque
from collections.abc import Callable

from terdnet_ros.errors import InputError
from terdnet_ros.sources.messages import DEPTH_SLOP, Message, stamp_of

_QUEUE = 15


class DepthJoin:
    def __init__(self, callback: Callable[..., None], wait: float) -> None:
        """After `wait` seconds an image goes on alone, unless a newer one has gone with depth."""
        try:
            import message_filters  # Only here, so that a node without depth runs without it.
        except ImportError as error:
            raise InputError("depth_topic needs the ROS 2 package message_filters.") from error
        self._colour, self._depth = message_filters.SimpleFilter(), message_filters.SimpleFilter()
        self._synchroniser = message_filters.ApproximateTimeSynchronizer(
            [self._colour, self._depth], _QUEUE, DEPTH_SLOP
        )
        self._synchroniser.registerCallback(self._join)
        self._callback, self._wait, self._newest = callback, wait, 0
        self._waiting: deque[tuple[float, Message]] = deque()
        self.joined = self.alone = 0

    def add_colour(self, image: Message) -> None:
        stamp = stamp_of(image)
        if stamp < self._newest:
            # A full queue drops its lowest stamp, which after a rewind is always the new message.
            for queue in self._synchroniser.queues:
                for stale in [queued for queued in queue if queued >= (stamp + self._newest) / 2]:
                    del queue[stale]
        self._newest = stamp
        self._waiting.append((time.monotonic() + self._wait, image))
        self._colour.signalMessage(image)
        self.release_overdue()

    def add_depth(self, depth: Message) -> None:
        self._depth.signalMessage(depth)

    def release_overdue(self) -> None:
        while self._waiting and self._waiting[0][0] <= time.monotonic():
            self.alone += 1
            self._callback(self._waiting.popleft()[1])

    def _join(self, image: Message, depth: Message) -> None:
        if any(image is waiting for _, waiting in self._waiting):
            while self._waiting.popleft()[1] is not image:
                pass
            self.joined += 1
            self._callback(image, depth)
