"""Posts each change to an event as JSON, and after a break catches up with what it missed.

Run: python ticket_bridge.py URL FILE. The file keeps the last revision that was delivered.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen

import rclpy

from terdnet_ros.msg import Event
from terdnet_ros.srv import ListEvents

url, bookmark = sys.argv[1], Path(sys.argv[2])


def post(event: Event) -> None:
    ticket = {name: getattr(event, name) for name in ("uid", "camera", "state", "kind")}
    if event.located != Event.UNKNOWN:
        ticket["position"] = [event.position.x, event.position.y, event.position.z]
    body, headers = json.dumps(ticket).encode(), {"Content-Type": "application/json"}
    urlopen(Request(url, body, headers), timeout=10).close()
    bookmark.write_text(str(event.revision))


def catch_up() -> None:
    done = int(bookmark.read_text() or 0) if bookmark.exists() else 0
    answer = events.call_async(ListEvents.Request(include_ended=True, after_revision=done))
    rclpy.spin_until_future_complete(node, answer, timeout_sec=30)
    for event in sorted(answer.result().events if answer.done() else [], key=lambda e: e.revision):
        post(event)


rclpy.init()
node, news = rclpy.create_node("ticket_bridge"), [True]
events = node.create_client(ListEvents, "/scd/list_events")
# A message only says that there is news. Asking for it keeps the order, and loses none.
node.create_subscription(Event, "/scd/event_updates", news.append, 10)
node.create_timer(30, lambda: news.append(True))
with suppress(KeyboardInterrupt):
    while rclpy.ok():
        rclpy.spin_once(node, timeout_sec=1)
        if news and events.service_is_ready():
            news.clear()
            try:
                catch_up()
            except OSError as error:
                node.get_logger().warning(f"Not delivered, and tried again later: {error}")
