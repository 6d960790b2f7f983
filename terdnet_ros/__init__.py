"""Scene change detection for robots that revisit a route."""

from pkgutil import extend_path

# The generated terdnet_ros.msg may be installed in another folder than this source.
__path__ = extend_path(__path__, __name__)
__version__ = "0.7.0"
