import doctest
import runpy

from sessionrank.job import schema
from support import ROOT


def test_the_page_of_job_keys_is_current():
    assert (ROOT / "docs/job-keys.md").read_text() == runpy.run_path(ROOT / "docs/job_keys.py")["page"](), "make docs"


def test_the_example_of_a_typed_job():
    assert tuple(doctest.testmod(schema)) == (0, 1)
