"""The same messages, given to the real node over DDS or read from a bag.

A step is a list of (topic, message) with exactly one image. Each step gives one outcome.
"""

import logging
import time
from contextlib import ExitStack
from io import StringIO
from itertools import count
from typing import NamedTuple

from rig import isolate_dds, node_command, running
from samples import at
from terdnet_ros.config import Config
from terdnet_ros.detection.detector import Detector
from terdnet_ros.frames import Frame
from terdnet_ros.inputs.messages import decode_image
from terdnet_ros.inputs.recording import open_recording
from terdnet_ros.inputs.writing import RouteBag
from terdnet_ros.patrol import Patrol

_PAUSE = 0.05  # Seconds between an image and the messages around it.


class Outcome(NamedTuple):
    status: str
    detail: str
    mask: object
    events: int


def _is_image(topic):
    return "image_raw" in topic


class Live:
    """One node serves as long as the settings and topics stay the same."""

    def __init__(self, folder, settings):
        isolate_dds()
        self._log, self._settings = folder / "node.log", settings
        self._node, self._terms = ExitStack(), None

    def feed(self, steps, **settings):
        topics = {topic: message.__msgtype__ for step in steps for topic, message in step}
        if (topics, settings) != self._terms:
            self.close()
            log = self._node.enter_context(self._log.open("wb"))
            command = node_command(**self._settings | settings)
            self._rig = self._node.enter_context(running(command, log))
            self._rig.connect(topics)
            self._terms = topics, settings
        return [self._take(step) for step in steps]

    @property
    def said(self):
        return self._log.read_text()

    def close(self):
        self._node.close()
        self._terms = None

    def _take(self, step):
        rig, results = self._rig, self._rig.heard["/scd/result"]
        before, masks = len(results), rig.heard["/scd/change_mask"]
        masks.clear()
        for topic, message in step:
            time.sleep(_PAUSE * _is_image(topic))
            rig.publish(topic, message)
            time.sleep(_PAUSE * _is_image(topic))
        rig.wait(lambda: len(results) > before and (results[-1].status != "compared" or masks))
        mask = decode_image(masks[0])[..., 0] if masks else None
        return Outcome(results[-1].status, results[-1].detail, mask, len(results[-1].event_ids))


class Recorded:
    def __init__(self, folder, settings):
        self._bags, self._settings = (folder / f"bag {n}" for n in count()), settings
        self._detector = Detector(Config(**settings))

    def feed(self, steps, **settings):
        with RouteBag(path := next(self._bags)) as bag:
            for second, step in enumerate(steps, start=1):
                for place, (topic, message) in enumerate(step):
                    bag.write(topic, at(second + place * _PAUSE), message)
        log, handler = logging.getLogger("terdnet_ros"), logging.StreamHandler(StringIO())
        with ExitStack() as stack:
            log.addHandler(handler)
            stack.callback(log.removeHandler, handler)
            config = Config(**self._settings | settings)
            recording = stack.enter_context(open_recording(path, config))
            patrol = stack.enter_context(Patrol(config, self._detector))
            results = [patrol.process(f) if isinstance(f, Frame) else f for f in recording.frames]
        self.said = handler.stream.getvalue()
        return [
            Outcome(r.status.value, r.detail, r.change and r.change.mask, len(r.in_view))
            for r in results
        ]

    def close(self):
        """Nothing outlives a bag."""
