"""Writing a self-contained HTML page."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, PackageLoader


def write_page(path: Path, template: str, **values: object) -> None:
    """The filter `as_source` makes JPEG bytes the source of an image."""
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    pages.filters["as_source"] = lambda jpeg: "data:image/jpeg;base64," + b64encode(jpeg).decode()
    path.write_text(pages.get_template(template).render(values), encoding="utf-8", errors="replace")
