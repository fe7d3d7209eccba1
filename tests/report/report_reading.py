"""Reads a page as a browser would, and makes the small logs that the tests report on."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd

from kernreg.report import write_report

HOSTILE = ['<script>alert("x")</script>', "$\\bad{ & $5", "用户\x1b[31m", "_a\u202eb", "w" * 5000]


class ReadPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source = path.read_text("utf-8")
        self.tags, self.images, self.rows, self._pieces = set(), [], [], []
        self._open = None
        self.feed(self.source)
        self.text = " ".join(" ".join(self._pieces).split())
        self.conclusion = self.text.split("\0")[0]

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self._open = tag
        if tag == "img":
            self.images.append(dict(attrs))
        elif tag == "tr":
            self.rows.append([])
        elif tag == "h2":
            self._pieces.append("\0")

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        if self._open in ("td", "th"):
            self.rows[-1].append(data.replace("\xa0", " "))
        if self._open != "style":
            self._pieces.append(data)

    def row(self, first):
        return next(row for row in self.rows if row[0] == first)

    def shows(self, title):
        return any(title in image["alt"] for image in self.images)


def page_of(result, folder, *examples, **options):
    write_report(result, folder / "page.html", *examples, **options)
    return ReadPage(folder / "page.html")


def batch_log(users=("ann", "bob", "cy", "dee", "eve"), jobs=600):
    """User k runs for about (k + 1) × 10 min on k + 1 cores, and asks for 10 h."""
    rng, k = np.random.default_rng(0), np.arange(jobs) % len(users)
    submit = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(jobs), "h")
    runtime = np.round(600 * (k + 1) * rng.uniform(0.8, 1.2, jobs))
    return pd.DataFrame(
        {
            "job_id": np.arange(jobs).astype(str),
            "user": np.array(users)[k],
            "submit": submit,
            "start": submit,
            "end": submit + pd.to_timedelta(runtime, "s"),
            "cpus": k + 1,
            "requested_time": 36000.0,
            "runtime": runtime,
        }
    )


def runs(rows=60):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.uniform(1, 9, rows), "noise": rng.uniform(size=rows)})
    return X, pd.Series(10 + 5 * X["size"] + rng.normal(size=rows), name="runtime")
