import csv
import io

import pytest

from longwatch.errors import InputError
from longwatch.tables import read_rows, write_rows


def read(tmp_path, content, required=("id", "text")):
    path = tmp_path / "rows.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_rows(path, required))


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('id,text\n1,"é, b"\n', 2),
        ("\ufeff ID ;Text\r\n1;é, b\r\n", 2),
        ("id\ttext\r1\té, b", 2),
        ('id, text\n1, "é, b"\n', 2),
        ('"id", "text"\n"1", "é, b"\n', 2),
        ("```csv\nid; text\n1; é, b\n```\n", 3),
        ("sep=|\nid|text\n1|é, b\n", 3),
        ("Export, March;\n\nid;text\n;\n\n1;é, b;;\n", 6),
    ],
)
def test_saved_forms_give_the_same_row(tmp_path, content, line):
    assert read(tmp_path, content) == [(line, {"id": "1", "text": "é, b"})]


def test_a_title_is_skipped_when_no_column_is_required(tmp_path):
    assert read(tmp_path, "Export;\n\na;b\n1;2\n", ()) == [(4, {"a": "1", "b": "2"})]


def test_long_cells_keep_their_lines(tmp_path):
    text = "a line\r\n" * 50_000
    assert read(tmp_path, f'id,text\n1,"{text}"\n2\n') == [
        (2, {"id": "1", "text": text}),
        (50_003, {"id": "2", "text": ""}),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("id,body\n1,a\n", "no column 'text'. Found: 'id', 'body'"),
        ("id,text,Text\n", "two columns are named 'text'"),
        ("id,text\n1,a\n2,0,9\n", "line 3: 3 cells"),
        ('id,text\n1,"a\n2,b\n', "line 2: a quote"),
        (b"id,text\n1,caf\xe9\n", "line 2: not UTF-8"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_formulas_stay_text_and_numbers_stay_numbers():
    file = io.StringIO(newline="")
    write_rows(file, ["=h"], [["=1+1", " @a", "-2+3", "+49", -2.5, "-2.5", None, "a\rb"]])
    file.seek(0)
    assert list(csv.reader(file)) == [["'=h"], ["'=1+1", "' @a", "'-2+3", "'+49", "-2.5", "-2.5", "", "a\rb"]]


def test_negative_amounts_and_dashes_are_unchanged():
    file, cells = io.StringIO(newline=""), ["-", "--", "-1 234,50", "-$5.00", "-12,50 €", "-12.50 EUR", "-5 "]
    write_rows(file, cells, [["-A1", "-1 SUM(A1)", "--1+1"]])
    file.seek(0)
    assert list(csv.reader(file)) == [cells, ["'-A1", "'-1 SUM(A1)", "'--1+1"]]


def test_a_decimal_comma_cannot_shift_into_an_empty_last_cell(tmp_path):
    with pytest.raises(InputError, match=r"line 3: 3 cells.*decimal comma"):
        read(tmp_path, "id,text\n7,a\n12,1,\n")
    assert read(tmp_path, "id,text\n7,a,\n12,1,\n")[1] == (3, {"id": "12", "text": "1"})


def test_a_space_is_kept_when_the_header_does_not_make_it_part_of_the_separator(tmp_path):
    assert read(tmp_path, "id,text\n1,  indented\n") == [(2, {"id": "1", "text": "  indented"})]
