"""Stray TSV quotes, unset connection URLs, and the messages of unfinished commands."""

from types import SimpleNamespace

import pytest

from evallanes.cli import judge
from evallanes.cli.main import build_command_parser
from evallanes.common.errors import InputError
from evallanes.parsing.delimited import read_records
from evallanes.parsing.text_file import TextFile
from evallanes.planning.unfinished_runs import describe_unfinished_run
from evallanes.recording.masks import Masks
from evallanes.recording.matching import RequestMatcher, ValuePairs


def read_tsv_rows(directory, text):
    path = directory / "rows.tsv"
    path.write_text(text)
    return [cells for _, cells in read_records(TextFile(path, path.name), 0, "\t")][1:]


@pytest.mark.parametrize(
    "text",
    [
        'q\n"Hello\nmiddle\nsize 5"\n',
        'z\tq\na\t"Hello\n\tmiddle\nc\t5"\n',
        'q\tz\n"Hello\t1\nmiddle\nsize 5"\t3\n',
        'id\tq\na\t"Hello\nb\tprint("")\nc\t5"\n',
    ],
)
def test_stray_tsv_quotes_are_rejected_instead_of_merging_rows(tmp_path, text):
    with pytest.raises(InputError, match="merges lines 2 to 4"):
        read_tsv_rows(tmp_path, text)


def test_quoted_header_allows_a_multi_line_cell_in_one_column(tmp_path):
    assert read_tsv_rows(tmp_path, '"q"\n"a\nb"\nc\n') == [["a\nb"], ["c"]]


@pytest.mark.parametrize("sent", [{"url": None}, {"url": ""}, {}])
def test_unset_connection_url_matches_its_recording(sent):
    matcher = RequestMatcher(Masks((), (), (), is_exact=False), None, None, set())
    assert not matcher.find_difference({"url": "postgres://app:__secret_1__@db/x"}, sent, ValuePairs())
    assert matcher.find_difference({"url": "postgres://db/x"}, {"url": None}, ValuePairs())


def test_interrupted_judge_command_says_how_to_continue(monkeypatch, capsys):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(judge, "_run_subcommand", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        judge.execute(build_command_parser("judge").parse_args(["agree", "labels.csv"]))
    assert "Repeat the command" in capsys.readouterr().err


def test_repeated_record_does_not_claim_to_pay_for_recorded_trials():
    store = SimpleNamespace(count_trials_without_cause=lambda *_: 19)
    run = SimpleNamespace(summary=SimpleNamespace(number=1, status="capped", planned=20))
    assert "work that was not recorded" in describe_unfinished_run(store, run, is_recording=True)


def test_one_column_tsv_keeps_literal_quotes(tmp_path):
    assert read_tsv_rows(tmp_path, 'q\n"Hi" he said\nplain\n') == [['"Hi" he said'], ["plain"]]
