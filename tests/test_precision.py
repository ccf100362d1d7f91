"""Float32 has all its bits, whatever the environment or the calling program has switched on."""

import os
import subprocess
import sys

import pytest
import torch
from helpers import read_json, shotorder

from shotorder.backends.harness import Harness
from shotorder.backends.local.shared import Shared

SETTINGS = [
    torch.backends.cuda.matmul,
    torch.backends.cudnn.conv,
    torch.backends.cudnn.rnn,
    torch.backends.mkldnn.matmul,
    torch.backends.mkldnn.conv,
    torch.backends.mkldnn.rnn,
]
LOWERING = {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1", "ONEDNN_DEFAULT_FPMATH_MODE": "BF16"}
# A command, and then a product with oneDNN, whose log names the mode that it is in.
COMMAND = """
from shotorder.cli import main
try:
    main()
finally:
    import torch
    torch.nn.functional.conv1d(torch.ones(4, 16, 256), torch.ones(256, 16, 16))
    print("cuBLAS:", torch.backends.cuda.matmul.fp32_precision)
"""


def recorded(out):
    return read_json(out / "manifest.json")["engine"]["details"]["float32_precision"]


def lower_precision():
    torch.set_float32_matmul_precision("medium")
    for setting in SETTINGS:
        setting.fp32_precision = "tf32"


def precisions():
    return {setting.fp32_precision for setting in SETTINGS}


def test_the_engine_and_lm_eval_score_at_full_precision(bench, monkeypatch):
    seen = {Shared: set(), Harness: set()}
    for scorer in seen:

        def score(self, inputs, original=scorer.score):
            seen[type(self)] |= precisions()
            return original(self, inputs)

        monkeypatch.setattr(scorer, "score", score)
    lower_precision()
    out = bench.run()
    assert seen == {Shared: {"ieee"}, Harness: {"ieee"}}
    assert recorded(out) == "highest"
    lower_precision()
    shotorder("audit", out, "--rescore", 1)
    assert precisions() == {"ieee"}


def test_written_answers_have_it_too(bench):
    lower_precision()
    study = bench.study(generation={"max_tokens": 2}, scoring=None, items={"count": 1})
    # The tiny model's replies are all cut off.
    shotorder("run", study, "--out", out := bench.new_out(), code=1)
    assert (precisions(), recorded(out)) == ({"ieee"}, "highest")


def test_precision_that_cant_be_restored_stops_the_run(bench):
    out = bench.new_out()
    with torch.autocast("cpu"):
        shotorder("run", bench.study(), "--out", out, code=2)
    assert not (out / "records.jsonl").exists()


@pytest.mark.slow
@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
def test_the_environment_is_overruled(bench):
    out = bench.new_out()
    command = [sys.executable, "-c", COMMAND, "run", bench.study(), "--out", out]
    environment = os.environ | LOWERING | {"ONEDNN_VERBOSE": "1"}
    said = subprocess.check_output(command, env=environment, text=True)
    assert "cuBLAS: ieee" in said
    assert ",convolution," in said and "attr-fpmath" not in said
    assert recorded(out) == "highest"


@pytest.mark.slow
def test_the_environment_is_overruled_in_rays_workers(bench):
    out = bench.new_out()
    flags = ["--out", out, "--ray", "local", "--workers", "1", "--verify", "none"]
    command = [sys.executable, "-m", "shotorder", "run", bench.study(), *flags]
    subprocess.run(command, env=os.environ | LOWERING, check=True)
    assert recorded(out) == "highest"
