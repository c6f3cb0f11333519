"""What Python gives the page, and the parts of the debugger that need no browser."""

import gzip
import json
import queue
import subprocess
import sys
from html import escape
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
import recordings
from IPython.core.error import UsageError
from recordings import HOSTILE, X

import passlab as pl
from passlab import viz
from passlab.debugger.snapshot import Snapshot, Vertex
from passlab.viz import export, sections
from passlab.viz.answers import Answers
from passlab.viz.dataflow import flowing
from passlab.viz.describe import describe, snapshots
from passlab.viz.graphs import Picture
from passlab.viz.jobs import Jobs
from passlab.viz.layout import lay_out
from passlab.viz.magic import PasslabMagics


@pytest.fixture(scope="module")
def recording():
    return pl.debug(recordings.softmax, X)


def test_the_page_can_rebuild_every_snapshot(recording):
    data = describe(recording)
    for snapshot, listing in zip(snapshots(recording), data["snapshots"], strict=True):
        lines = [line[0] for first, count in listing["runs"] for line in data["lines"][first : first + count]]
        assert lines == [line.text for line in snapshot.lines]
    assert len(data["lines"]) < sum(len(snapshot.lines) for snapshot in snapshots(recording))


def test_no_two_nodes_overlap(recording):
    answers = Answers(recording)
    for number in range(1, len(answers.snapshots)):
        for section in answers.graph(number - 1, number, None):
            layout = answers.layout(section["layout"])
            assert [len(layout[part]) for part in ("nodes", "edges")] == [len(section["nodes"]), len(section["edges"])]
            for (x, y, w, h), (u, v, s, t) in combinations(layout["nodes"], 2):
                assert x + w <= u or u + s <= x or y + h <= v or v + t <= y


def test_launches_follow_those_that_wrote_their_buffers():
    vertices = flowing(pl.debug(recordings.layers, X).last)
    first, *others = [key for key, vertex in vertices.items() if vertex.op == "launch"]
    reached = {first}
    for key, vertex in vertices.items():
        if not reached.isdisjoint(vertex.sources):
            reached.add(key)
    assert others and reached >= {*others, "output 0"}


class Drawn(Snapshot):
    def __init__(self, vertices):
        super().__init__("")
        self.vertices = vertices


def test_a_long_chain_is_cut_into_small_sections_that_share_a_layout():
    chain = Drawn([Vertex(f"v{at}", "exp", sources=(f"v{at - 1}",) * (at > 0)) for at in range(20_000)])
    cut = list(Picture(chain, chain).sections())
    own = [[node["key"] for node in section["nodes"] if node["kind"] != "port"] for section, _ in cut]
    assert [key for keys in own for key in keys] == [vertex.key for vertex in chain.vertices]
    assert max(map(len, own)) <= sections.WHOLE
    assert len({shape for _, shape in cut}) <= 3


def test_a_control_flow_graph_keeps_its_loops():
    sources = {"entry": (), "body": ("entry", "body", "latch"), "latch": ("body",), "exit": ("latch",)}
    blocks = [Vertex(key, "block", sources=each, parent="f") for key, each in sources.items()]
    graph = Drawn([Vertex("f", "function"), *blocks])
    ((section, shape),) = Picture(graph, graph).sections()
    assert section["clusters"] == ["function"]
    assert len(list(filter(None, lay_out(shape)["edges"]))) == 5


def test_the_step_trait_takes_positions_and_names(recording):
    view = viz.DiffView(recording, step="fuse", rewrite=1)
    assert recording.steps[view.step].name == "fuse"
    view.step = -1
    assert view.step == len(recording.steps) - 1
    view.step = None
    assert view.rewrite == 0
    for wrong in ("fuze", len(recording.steps), 1.5):
        with pytest.raises(pl.Error, match="there is no step"):
            view.step = wrong
    with pytest.raises(pl.Error, match="not Module"):
        viz.Debugger(recording.module)


def run(jobs, name, **settings):
    reports = queue.Queue()
    jobs.report = reports.put
    jobs.start(name, settings)
    return next(report for report in iter(lambda: reports.get(timeout=120), None) if report["status"] != "running")


def test_a_value_that_is_no_longer_wanted_leaves_no_half_run_behind():
    def count_up(n):
        return pl.while_loop(lambda i: i < 3000, lambda i: i + 1, n)

    view, replies = viz.ValueView(pl.debug(count_up, np.int32(0))), queue.Queue()
    view.send = lambda message, buffers=(): replies.put((message, buffers))
    result = view.recording.first.lines[-1].text.split()[-1]
    with view._evaluating:  # so that the second question comes before the first is answered
        for id in (1, 2):
            view._hear(None, {"id": id, "question": ["value", 0, result]}, None)
    answers = {message["id"]: (message, buffers) for message, buffers in (replies.get(timeout=60) for _ in range(2))}
    assert json.loads(gzip.decompress(answers[2][1][0]))["maximum"] == 3000


def test_an_option_is_a_literal_and_never_code():
    @pl.rule("exp")
    def scaled(node, *, factor=1):
        return None if factor == 1 else np.exp(node.operands[0]) * factor

    jobs = Jobs(recordings.with_rule(scaled, recordings.softmax, X), print)
    refused = run(jobs, "vary", without=[], options={"scaled": {"factor": "__import__('os')"}})
    assert (refused["status"], refused["message"][:31]) == ("failed", "factor must be a Python literal")
    assert "part at scaled" in run(jobs, "vary", without=[], options={"scaled": {"factor": "2"}})["message"]


def test_a_recording_that_failed_still_shows(tmp_path):
    @pl.rule("exp")
    def crashing(node):
        raise ValueError(HOSTILE[0])

    failed = recordings.with_rule(crashing, recordings.softmax, X)
    failed.blame()
    view = viz.Debugger(failed)
    assert HOSTILE[0] in json.loads(gzip.decompress(view._data))["steps"][view.step]["error"]
    assert HOSTILE[0] not in failed.to_html(tmp_path / "failed.html").read_text(encoding="utf-8")


def test_a_saved_recording_shows_its_rules_and_offers_only_what_it_can_do(recording, tmp_path):
    opened = pl.open(recording.save(tmp_path / "softmax.passlab"))
    fuse = opened.step("fuse").index
    assert Answers(opened).rule(fuse, "fuse").startswith("def fuse(")
    assert Answers(opened).effects(fuse, 0) == Answers(recording).effects(fuse, 0)
    assert "vary" in set(describe(recording)["jobs"]) - set(describe(opened)["jobs"])


def test_results_show_as_html_in_which_names_are_text():
    hostile = recordings.hostile()
    step = hostile.step("rule")
    for result in (hostile, step, step.diff(), step.graph(), hostile.blame()):
        page = result._repr_mimebundle_()["text/html"]
        assert "<script" not in page and "<img" not in page
    assert escape(HOSTILE[0]) in hostile._repr_mimebundle_()["text/html"]


def test_an_export_keeps_to_its_limits_and_names_a_bad_path(recording, tmp_path):
    whole, bare = (
        export.write_html(recording, tmp_path / "a.html"),
        export.write_html(recording, tmp_path / "b.html", 0),
    )
    assert bare.stat().st_size < whole.stat().st_size
    for path in (tmp_path, tmp_path / "missing" / "page.html"):
        with pytest.raises(pl.Error, match="cannot write"):
            recording.to_html(path)


def test_a_table_loads_no_widget_library():
    code = "import sys, passlab.viz.export, passlab.viz.display; assert 'ipywidgets' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_magic_takes_inputs_and_rules_from_the_notebook():
    shell = SimpleNamespace(user_ns={"x": X, "mine": recordings.naive_expm1})
    magics = PasslabMagics()
    magics.shell, magic = shell, magics.passlab
    made = magic("x -p mine,dead-code -o kept", "%x = parameter : f32[8,48]\r\n%y = expm1(%x)\r\nreturn %y\r\n")
    assert shell.user_ns["kept"] is made and np.array_equal(made.args[0], X)
    assert [step.name for step in made.steps] == ["naive_expm1", "dead-code"]
    chain = "%x = parameter : f32[8]\n%y = exp(%x)\n%z = sin(%y)\nreturn %z"
    assert magic("-p lower-to-kernels,assign-buffers", chain).check().ok
    for line, text, cause in [
        ("", "%y = exp(%x)", "line 2"),
        ("y", "", "no variable 'y'"),
        ("-p nope", "return", "nope"),
    ]:
        with pytest.raises(UsageError, match=cause):
            magic(line, text)
