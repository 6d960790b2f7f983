"""Self-contained HTML pages, in which every name stays text."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, PackageLoader

from terdnet_ros.files import replacing


def write_page(path: Path, template: str, **values: object) -> None:
    """`template` is a path in this package. The filter `as_source` embeds a JPEG."""
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    pages.filters["as_source"] = lambda jpeg: "data:image/jpeg;base64," + b64encode(jpeg).decode()
    with replacing(path) as file:
        file.write(pages.get_template(template).render(values).encode(errors="replace"))
