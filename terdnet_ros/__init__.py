"""Scene change detection for robots that revisit a route."""

from pkgutil import extend_path

from terdnet_ros.version import __version__ as __version__

# The generated terdnet_ros.msg may be installed in another folder than this source.
__path__ = extend_path(__path__, __name__)
