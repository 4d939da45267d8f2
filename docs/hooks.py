"""Turns each Mermaid diagram into a picture while MkDocs builds the site.

The theme would otherwise fetch Mermaid from another host, and draw it in the reader's browser.
"""

import base64
import re

import mermaidx

DIAGRAM = re.compile(r"^```mermaid\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def on_page_markdown(markdown, **context):
    return DIAGRAM.sub(as_image, markdown)


def as_image(diagram):
    svg = base64.b64encode(mermaidx.render(diagram[1]).svg().encode()).decode()
    return f'<p><img alt="Diagram" src="data:image/svg+xml;base64,{svg}"></p>'
