"""What can be chosen about an adaptation."""

from pydantic import Field

from terdnet_ros.config import Config


class AdaptConfig(Config):
    false_alarms: float = Field(
        0.02, ge=0, le=100, description="Percent of unchanged pixels that may be flagged."
    )
    minutes: float = Field(
        9.0, ge=0.1, le=600, description="It ends within about this time, with fewer frames."
    )
