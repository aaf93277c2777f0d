"""The runbooks as a page, which each alert's runbook_url points into."""

from functools import cache
from importlib.resources import files
from itertools import pairwise

from jinja2 import Environment, PackageLoader
from markdown_it import MarkdownIt


@cache
def render() -> str:
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    # A link to docs/runbooks.md in a checkout, and a copy of it once built.
    tokens = markdown.parse(files("ollama_exporter.web").joinpath("runbooks.md").read_text("utf-8"))
    for token, title in pairwise(tokens):
        if token.type == "heading_open":
            token.attrSet("id", title.content.lower().replace(" ", "-"))
    templates = Environment(loader=PackageLoader("ollama_exporter.web"), autoescape=True)
    body = markdown.renderer.render(tokens, markdown.options, {})
    return templates.get_template("runbooks.html").render(body=body)
