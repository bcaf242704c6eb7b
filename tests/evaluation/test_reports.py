from html.parser import HTMLParser

import pytest

from edge_agent.errors import InputError
from edge_agent.evaluation.html import Report

NAME = "<script>a & $b$</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def test_users_text_stays_text_in_every_block_and_nothing_is_fetched():
    report = Report(NAME, NAME)
    report.heading(NAME)
    report.text(NAME)
    report.note(NAME)
    report.bullets([NAME])
    report.facts({NAME: NAME})
    report.table([NAME], [[NAME]], NAME)
    report.bars([NAME], [1.0], NAME, axis=NAME)
    page = Page(report.html())
    assert "script" not in page.tags
    assert "svg" in page.tags
    assert page.texts.count(NAME) == 16
    assert all(link.startswith("#") for link in page.links)


def test_a_report_that_cannot_be_written_names_its_path(tmp_path):
    with pytest.raises(InputError, match="cannot write the report"):
        Report("t").write(tmp_path)
