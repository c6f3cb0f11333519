import io
import json
import subprocess
import sys

import numpy as np
import pytest

import passlab as pl
from passlab.cli import commands, main

PROGRAM = "%x = parameter : f32[100]\n%unused = sin(%x)\n%y = expm1(%x)\nreturn %y\n"
RULES = """
import numpy as np
import passlab as pl

@pl.rule("expm1")
def naive(node):
    return np.exp(node.operands[0]) - 1

def double(x):
    return x * 2

def misspelt(x):
    return xx
"""


@pytest.fixture
def passlab(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with p.plir and cli_rules.py, and gives its exit code and its output."""
    (tmp_path / "p.plir").write_text(PROGRAM)
    (tmp_path / "cli_rules.py").write_text(RULES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        return main(line.split()), *capsys.readouterr()

    yield run
    sys.modules.pop("cli_rules", None)


def test_opt_is_text_in_and_text_out(passlab, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PROGRAM.replace("\n", "\r\n").encode("utf-8-sig"))))
    code, out, err = passlab("opt - --load cli_rules.py --passes dead-code,naive --print-changed")
    assert code == 0 and [node.op for node in pl.parse(out).nodes] == ["parameter", "exp", "constant", "subtract"]
    assert "*** dead-code" in err and "- %unused" in err
    assert pl.parse(json.loads(passlab("opt p.plir --json")[1])["module"]).level == "buffer"


def test_run_takes_files_types_and_functions(passlab):
    np.save("x.npy", x := np.linspace(0, 1, 100, dtype=np.float32))
    assert passlab("run p.plir -o out.npz x.npy")[0] == 0
    np.testing.assert_allclose(np.load("out.npz")["output0"], np.expm1(x), rtol=1e-6)
    assert passlab("check p.plir x.npy --expected out.npz")[0] == 0
    assert passlab("check p.plir x.npy --expected x.npy")[0] == 1
    assert json.loads(passlab("run cli_rules.py:double f32[2,3] --json")[1])["outputs"][0]["shape"] == [2, 3]


def test_exit_codes_tell_right_from_wrong(passlab):
    code, out, _ = passlab("check p.plir --json")
    assert code == 0 and json.loads(out)["ok"] is True
    assert passlab("blame p.plir --json")[:2] == (0, "null\n")
    assert passlab("check p.plir --load cli_rules.py --save fault.passlab")[0] == 1
    code, out, _ = passlab("blame fault.passlab --json")
    assert code == 1 and json.loads(out)["rule"] == "naive"


def test_reduce_and_fuzz_print_a_program_and_write_a_test(passlab, tmp_path):
    code, out, _ = passlab("reduce p.plir --load cli_rules.py --insert naive:after=simplify --test test_it.py")
    assert code == 1 and pl.parse(out).inputs[0].size == 1
    assert "from cli_rules import naive" in (tmp_path / "test_it.py").read_text()
    code, out, _ = passlab("fuzz --load cli_rules.py --programs 200 --json")
    assert code == 1 and json.loads(out)["blame"]["rule"] == "naive"


def test_bench_and_view(passlab, tmp_path):
    code, out, _ = passlab("bench cli_rules.py:double f32[8] --passes dead-code --json")
    assert code == 0 and json.loads(out)["kernels"][0]["flops"] == 8
    assert passlab("view p.plir -o page.html")[0] == 0 and (tmp_path / "page.html").stat().st_size


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check missing.plir", "missing.plir"),
        ("opt p.plir --passes simplfy", "did you mean simplify"),
        ("run p.plir f32[3]", "must be float32 of shape (100,)"),
        ("run p.plir p.plir", "cannot read arrays"),
        ("run cli_rules.py:double", "needs inputs"),
        ("check p.plir --load missing.py", "there is no file missing.py"),
        ("run p.plir cli_rules.py", "not an .npy or .npz file"),
        ("run p.plir float32[100]", "there is no dtype 'float32'"),
        ("run p.plir --seed -1", "a seed is a whole number from 0"),
        ("run cli_rules.py:double f32[2] f32[2]", "takes 1 positional argument"),
        ("check cli_rules.py:misspelt f32[2]", "cli_rules.py:13, in `return xx`"),
        ("opt cli_rules.py:double", "cannot trace a function"),
        ("view p.plir -o ./p.plir", "would write over p.plir"),
        ("reduce p.plir --load cli_rules.py --test cli_rules.py", "would write over cli_rules.py"),
        ("opt p.plir -o no/folder.plir", "cannot write"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_2(passlab, line, words):
    code, _, err = passlab(line)
    assert code == 2 and words in err


def test_ir_and_recordings_can_be_updated_in_place(passlab, tmp_path):
    assert passlab("opt p.plir --passes dead-code -o p.plir")[0] == 0 and "sin" not in (tmp_path / "p.plir").read_text()
    assert passlab("check p.plir --save p.passlab")[0] == passlab("blame p.passlab --save p.passlab")[0] == 0
    assert "expm1" in passlab("opt p.passlab --passes dead-code")[1]


def test_a_python_file_from_windows_loads(passlab, tmp_path):
    (tmp_path / "WINDOWS_RULES.PY").write_text(RULES, "utf-8-sig", newline="\r\n")
    assert passlab("blame p.plir --load WINDOWS_RULES.PY")[0] == 1


def test_a_loaded_file_that_adds_nothing_or_exits_does_not_pass_in_silence(passlab, tmp_path):
    (tmp_path / "only_a_pass.py").write_text("def mine(module):\n    return module\n")
    assert "only stock passes run" in passlab("blame p.plir --load only_a_pass.py")[2]
    (tmp_path / "exits.py").write_text("raise SystemExit(0)\n")
    code, _, err = passlab("blame p.plir --load exits.py")
    assert code == 2 and "exits.py:1" in err


def test_lab_copies_the_notebooks_and_never_overwrites_one(passlab, tmp_path, monkeypatch):
    started = []
    run = subprocess.Popen
    monkeypatch.setattr(
        commands.subprocess, "Popen", lambda line: started.append(line) or run([sys.executable, "-c", ""])
    )
    assert passlab("lab --dir mine --no-browser")[0] == 0
    edited, lost, *_ = sorted((tmp_path / "mine").glob("*.ipynb"))
    edited.write_text("my edits")
    lost.unlink()
    passlab("lab --dir mine")
    assert edited.read_text() == "my edits" and lost.exists()
    assert started[0][-1] == "--no-browser" and f"--ServerApp.root_dir={tmp_path / 'mine'}" in started[0]
