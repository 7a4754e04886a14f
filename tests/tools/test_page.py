"""What every report shares, as Chromium prints it."""

import re

import jinja2

from sonograde.tools.reports import page as pages
from support.browser import A4_TEXT_PX

TEMPLATE = """{% extends "page.html" %}
{% block title %}Trial{% endblock %}
{% block page_foot %}{{ name }}{% endblock %}
{% block content %}
<h2>{{ name }}</h2>
<table>
<thead><tr><th>Patient</th><th>File</th>
{% for _ in range(5) %}<th class="number">Sensitivity</th>{% endfor %}</tr></thead>
<tr><th>{{ name }}</th><td>{{ name }}</td>
{% for _ in range(5) %}<td class="number">100 ± 10%</td>{% endfor %}</tr>
</table>
{% endblock %}"""


def test_long_names_fit_a4_and_stay_text_at_the_foot_of_the_page(monkeypatch, browser):
    environment, name = pages._environment(), '"; } </style><h1>'.ljust(100, "W")
    loaders = [jinja2.DictLoader({"trial.html": TEMPLATE}), environment.loader]
    monkeypatch.setattr(environment, "loader", jinja2.ChoiceLoader(loaders))
    with browser.new_page(viewport={"width": A4_TEXT_PX, "height": 900}) as page:
        page.set_content(pages.render_page("trial.html", name=name))
        page.emulate_media(media="print")
        assert page.evaluate("document.documentElement.scrollWidth") == A4_TEXT_PX
        assert page.locator("h1").all_inner_texts() == ["Trial"]
        foot = page.evaluate(
            "[...document.styleSheets[0].cssRules].find(rule => rule instanceof CSSPageRule)"
            ".cssRules[0].style.content"
        )
    assert foot.replace("\u200b", "").replace("\\", "")[1:-1] == name
    assert not re.search("W{31}", foot)
