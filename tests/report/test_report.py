import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from rpsm_bridge import run
from tests.studies import build_flat_study, generate_people

MARKUP = "<script>alert(\"é\")</script> & $x^$ 'q'"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.links = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_html_escapes_names_and_embeds_figures():
    table = generate_people().rename(columns={"x": MARKUP, "y": f"{MARKUP}!"})
    table["z"] = np.where(table.z > 0, "</td><blink>", "=1+1")
    result = run(build_flat_study(table, [MARKUP, "z"], outcome=f"{MARKUP}!"))
    for page in map(Page, (result._repr_html_(), result.report())):
        assert not page.tags & {"script", "blink"}
        assert f"P.{MARKUP}!" in page.text
    assert len(page.links) == 4
    images = [re.fullmatch(r"data:image/svg\+xml;base64,(.*)", link)[1] for link in page.links]
    love_plot = ElementTree.fromstring(base64.b64decode(images[-1]))
    assert f"[P].{MARKUP}" in love_plot.itertext()


def test_balance_plot_shows_200_covariates_in_bounded_height():
    noise = pd.DataFrame(np.random.default_rng(5).normal(size=(2000, 198))).add_prefix("v")
    people = generate_people(2000).join(noise)
    # The paper's score selects no terms, so the balance table has exactly these covariates.
    result = run(build_flat_study(people, ["x", "z", *noise], preset="paper"))
    figure = result.plot_balance()
    (ax,) = figure.axes
    assert figure.get_figheight() < 6
    assert {"[P].x", "185 others"} <= {text.get_text() for text in ax.texts}
    drawn = np.sort(ax.collections[-1].get_offsets()[:, 0])
    np.testing.assert_allclose(drawn, np.sort(result.balance.smd_after.abs()))
