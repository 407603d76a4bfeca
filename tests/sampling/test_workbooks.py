from datetime import date, datetime, time

import openpyxl

# (value, number format, expected text)
CELL_CASES = [
    (7, "000", "007"),
    ("007", "@", "007"),
    (21345678, "00000\\-0000", "02134-5678"),
    (42.0, "General", "42"),
    (0.1 + 0.2, "General", "0.3"),
    (1e-7, "General", "0.0000001"),
    (1.1, "0.00", "1.10"),
    (1.256, "0.0", "1.256"),
    (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "-1234.50"),
    (0.075, "0.0%", "7.5%"),
    (True, "General", "TRUE"),
    (date(2026, 2, 1), "mm-dd-yy", "2026-02-01"),
    (date(2026, 2, 1), "dd/mm/yyyy", "01/02/2026"),
    (date(2026, 2, 1), "[$-409]mmmm\\ d\\,\\ yyyy;@", "February 1, 2026"),
    (datetime(2026, 2, 1, 14, 5), "yyyy\\-mm\\-dd h:mm AM/PM", "2026-02-01 2:05 PM"),
    (datetime(2026, 2, 1, 14, 5, 9), "dd/mm/yyyy", "2026-02-01 14:05:09"),
    (time(12, 30), "h:mm", "12:30"),
    ("Café_x000D_\nau lait", "General", "Café\nau lait"),
]


def save_workbook(project, name, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    (project.root / "evals").mkdir(exist_ok=True)
    workbook.save(project.root / "evals" / name)
    return workbook


def test_workbook_cells_are_read_as_displayed(project):
    table = [
        ["Spring cases"],
        [],
        [None, " Value", "Shown As"],
        *([None, value, text] for value, _, text in CELL_CASES),
        [],
    ]
    workbook = save_workbook(
        project, "cases.xlsx", Notes=[["Read me"], ["The cases are on the next sheet."]], Cases=table
    )
    for row, (_, number_format, _) in enumerate(CELL_CASES, 4):
        workbook["Cases"].cell(row, 2).number_format = number_format
    workbook.save(project.root / "evals/cases.xlsx")
    save_workbook(project, "two.xlsx", Old=[["value", "shown_as"], ["a", "b"]], New=[["value", "shown_as"], ["c", "c"]])
    project.write("evals/decimals.csv", "value;shown_as\n1.5;1,5\n1234.5;1.234,50\n0.125;0,125\n")
    echo_scenario = {
        "prompt": "{{ value }}",
        "script": [{"say": "{{ value }}"}],
        "expect": [{"equals": "{{ shown_as }}"}],
    }
    project.write_suite(
        {"id": "cells", "dataset": "cases.xlsx", **echo_scenario},
        {"id": "named", "dataset": "two.xlsx", "sheet": "new", **echo_scenario},
        {"id": "decimals", "dataset": "decimals.csv", **echo_scenario, "expect": [{"number": "{{ shown_as }}"}]},
    )
    result = project.run()
    assert result.outcomes == ["pass"] * (len(CELL_CASES) + 4), result.output


def test_ambiguous_or_invalid_table_is_rejected(project):
    save_workbook(project, "two.xlsx", Old=[["value"], [1]], New=[["value"], [2]])
    save_workbook(project, "error.xlsx", Cases=[["value"], [1], ["#DIV/0!"]])
    save_workbook(project, "formula.xlsx", Cases=[["id", "value"], [1, "=1+1"]])
    project.write("evals/text.xlsx", "value\n1\n")
    project.write("evals/commas.csv", "id;value\na;1,234\n")
    expected_messages = {
        "two.xlsx": ": the sheets 'Old' and 'New' match the columns equally well",
        "error.xlsx": ":3: cell A3 contains an error",
        "formula.xlsx": ":2: the formula in cell B2 has no saved result",
        "text.xlsx": ": this is not a valid workbook",
        "commas.csv": ":2: with this row, 'number' has a comma that could mark decimals or thousands",
    }
    project.write_suite(
        *({"id": name, "dataset": name, "expect": [{"number": "{{ value }}"}]} for name in expected_messages)
    )
    result = project.run()
    assert result.exit_code == 2
    for name, expected_message in expected_messages.items():
        assert f"evals/{name}{expected_message}" in result.stderr
