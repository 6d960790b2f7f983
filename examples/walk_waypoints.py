"""Sends Nav2 to each waypoint of a file, and checks the inspection point of its name.

Each line of the file is `x, y, degrees, name`. Run: python walk_waypoints.py FILE
"""

import csv
import math
import sys
import time
from pathlib import Path

import rclpy
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from rclpy.node import Node

from terdnet_ros.srv import Check

NEAR, SETTLING, PATIENCE = 0.3, 3.0, 300.0  # Metres, and seconds.


class Walker(Node):
    def __init__(self) -> None:
        super().__init__("walker")
        self.goals = self.create_publisher(PoseStamped, "/goal_pose", 1)
        self.check = self.create_client(Check, "/scd/check")
        self.create_subscription(PoseWithCovarianceStamped, "/amcl_pose", self.follow, 1)
        self.position, self.moved = (math.inf, math.inf), 0.0

    def follow(self, message: PoseWithCovarianceStamped) -> None:
        """AMCL publishes only while the robot moves."""
        own = message.pose.pose.position
        self.position, self.moved = (own.x, own.y), time.monotonic()

    def drive_to(self, x: float, y: float, degrees: float) -> bool:
        goal, half = PoseStamped(), math.radians(degrees) / 2
        goal.header.frame_id, goal.pose.position.x, goal.pose.position.y = "map", x, y
        goal.pose.orientation.z, goal.pose.orientation.w = math.sin(half), math.cos(half)
        self.goals.publish(goal)
        began = self.moved = time.monotonic()
        while time.monotonic() < began + PATIENCE:
            rclpy.spin_once(self, timeout_sec=0.1)
            if math.dist(self.position, (x, y)) < NEAR and time.monotonic() > self.moved + SETTLING:
                return True
        return False

    def inspect(self, name: str) -> str:
        answer = self.check.call_async(Check.Request(name=name))
        rclpy.spin_until_future_complete(self, answer, timeout_sec=PATIENCE)
        return answer.result().verdict if answer.done() else "not seen"


rclpy.init()
walker = Walker()
while not (walker.check.service_is_ready() and walker.goals.get_subscription_count()):
    rclpy.spin_once(walker, timeout_sec=0.1)
lines = Path(sys.argv[1]).read_text("utf-8-sig").splitlines()
for x, y, degrees, name in filter(None, csv.reader(lines, skipinitialspace=True)):
    has_arrived = walker.drive_to(float(x), float(y), float(degrees))
    print(f"{name}: {walker.inspect(name) if has_arrived else 'not reached'}", flush=True)
