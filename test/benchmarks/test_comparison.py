"""The comparison without a GPU: reading the peers' output, counting it, and showing the losses."""

import json
import re
from xml.etree import ElementTree

import pytest

from ongrain.benchmarks import cases, comparison, counting, figures, results, tables
from ongrain.benchmarks.peers import Compiled, Launch, PeerError
from ongrain.benchmarks.peers.iree import IreeAheadOfTime, read_commands
from ongrain.benchmarks.peers.xla import read_thunks

TURN = cases.transpose("turn", (64, 32), [1, 0])
PTX = """.version 8.0 .target sm_80 .address_size 64
.visible .entry turn(.param .u64 x, .param .u64 y, .param .u32 pitch) .maxntid 32, 1, 1 {
  .reg .b32 %row, %column, %pitch, %value, %at; .reg .b64 %x, %y;
  ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; ld.param.u32 %pitch, [pitch];
  mov.u32 %row, %ctaid.x; mov.u32 %column, %tid.x;
  mad.lo.u32 %at, %row, 32, %column; mad.wide.u32 %x, %at, 4, %x;
  mad.lo.u32 %at, %column, %pitch, %row; mad.wide.u32 %y, %at, 4, %y;
  ld.global.b32 %value, [%x]; st.global.b32 [%y], %value;
}"""
NAIVE = Launch(PTX, "turn", (64, 1, 1), (32, 1, 1), 0, (64,))


class Naive:
    name, description = "naive", "a row to a block"

    def compile(self, case, inputs, outputs):
        return Compiled([NAIVE, None], temp_bytes=0)


class Failing(Naive):
    name = "failing"

    def compile(self, case, inputs, outputs):
        raise PeerError("it gave up")


def test_a_peers_ptx_is_counted():
    """A block loads 2 units of 64 bytes and stores to 32, for its 256 bytes."""
    found = counting.count(TURN, [Naive(), Failing()])
    assert (found["naive"]["dram_bytes"], found["ongrain"]["global_bytes"]) == (34 / 4, 1)
    assert (found["naive"]["launches"], found["naive"]["uncounted_launches"]) == (2, 1)
    assert found["failing"] == {"failure": "it gave up"}


def test_reading_xlas_thunks():
    thunks = """\
001: kCustomKernel [source | next=002 (1)] kernel=turn, profile_annotation=turn, launch \
dimensions=blocks: {64, 1, 1}, threads/block: {32, 1, 1}, cluster_dim=nullopt, shmem_bytes=512
002: kConvolution  [prev=001 (1) | sink] kConvolution
"""
    assert read_thunks(thunks, [PTX]) == [NAIVE._replace(shared_bytes=512, constants=()), None]


def test_reading_irees_commands():
    code = """\
hal.command_buffer.fill_buffer<%cmd : !hal.command_buffer> target(%c1 : index)[%c0, %c64]
%f = hal.executable.lookup.function target(%e : !hal.executable) function(@m::@fb::@turn) : i64
hal.command_buffer.dispatch<%cmd : !hal.command_buffer> target(%e : !hal.executable)[%f] \
workgroups([%c64, %c1, %c1_0]) constants([%c64_i32]) bindings([
hal.command_buffer.execution_barrier<%cmd : !hal.command_buffer> flags("None")
"""
    fill, dispatch = read_commands(code, [PTX])
    assert (fill, dispatch._replace(shared_bytes=0)) == (None, NAIVE)


@pytest.mark.slow
def test_iree_itself():
    pytest.importorskip("iree.compiler")
    found = counting.count(TURN, [IreeAheadOfTime()])["IREE"]
    assert (found["launches"], found["temp_bytes"], found["global_bytes"]) == (1, 0, 1)


def test_losses_are_counted_and_bold():
    counts = {
        "ongrain": {"launches": 2, "dram_bytes": 1.04, "instructions": 1.0},
        "peer": {"launches": 1, "dram_bytes": 1.0, "instructions": 3.0},
    }
    versions = dict.fromkeys(counts, "1.0")
    found = figures.Results("counted", "a CPU", versions, {"interleave": counts})
    text = tables.as_markdown(found)
    assert "| peer, suite | 0 / 0 / 1 | 0 / 0 / 0 | 0 / 1 / 0 | 1 / 0 / 0 |" in text
    assert "| interleave | 2 / **1** | - / - | 1.04 / 1.00 | 1.00 / 3.00 |" in text
    assert json.loads(figures.as_json(found)) == vars(found)
    assert "1.04" in ElementTree.fromstring(tables.as_chart(found)).itertext()


def test_a_later_run_keeps_the_peers_figures_but_never_mixes_machines(tmp_path, capsys):
    path = tmp_path / "counted.json"
    command = ["odd_transpose", "--counters", "--ours", "--data", str(path)]
    assert comparison.main(command) == 0
    earlier = figures.read(path)
    earlier.versions["peer"] = "1.0"
    earlier.cases["odd_transpose"] = {"ongrain": {"launches": 9}, "peer": {"launches": 7}}
    path.write_text(figures.as_json(earlier))
    assert comparison.main(command) == 0
    assert "| odd_transpose | 1 / 7 |" in capsys.readouterr().out
    path.write_text(re.sub('"hardware": "', '"hardware": "another ', path.read_text()))
    assert comparison.main(command) == 1
    assert "other hardware" in capsys.readouterr().err


def test_the_docs_show_the_data():
    assert len(documents := results.documents()) > 1
    assert [path.name for path, text in documents.items() if path.read_text() != text] == []
