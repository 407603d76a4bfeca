"""How long `evallanes import promptfoo` takes for a large config, and how long its result takes to load."""

import os
import tempfile
from pathlib import Path

from bench.harness import print_table_header, print_table_row, time_command

TEST_COUNT, TARGET_SECONDS = 10_000, 5
HEADER = """prompts: ['Answer {{ question }} in {{ language }}.', 'Briefly: {{ question }}']
providers: [openai:gpt-4.1-mini, openai:gpt-4.1]
defaultTest:
  vars: {language: French}
  assert: [{type: not-icontains, value: as an AI}, {type: javascript, value: output.length < 500}]
"""
INLINE_TEST = """  - description: Question {0}
    vars: {{question: 'What is {0} plus one?'}}
    assert: [{{type: contains, value: '{0}'}}, {{type: llm-rubric, value: 'Mentions {0}.'}}]
"""


def main() -> None:
    print_table_header()
    numbers = range(TEST_COUNT)
    table = "question,__expected\n" + "".join(f"What is {number} plus one?,contains: {number}\n" for number in numbers)
    tests_by_source = {"inline": "\n" + "".join(map(INLINE_TEST.format, numbers)), "CSV": " file://tests.csv\n"}
    for source, tests in tests_by_source.items():
        with tempfile.TemporaryDirectory() as name:
            directory, environment = Path(name), {"PATH": os.environ["PATH"], "HOME": name}
            (directory / "tests.csv").write_text(table)
            (directory / "promptfooconfig.yaml").write_text(f"{HEADER}tests:{tests}")
            for label, arguments in (
                ("import of", ["import", "promptfoo"]),
                ("load of", ["run", "--plan", "--limit=1"]),
            ):
                seconds, _ = time_command(["evallanes", *arguments], directory, environment)
                row_label = f"{label} {TEST_COUNT:,} promptfoo tests, {source}"
                print_table_row(row_label, f"{seconds:.2f} s", f"under {TARGET_SECONDS} s", seconds < TARGET_SECONDS)


if __name__ == "__main__":
    main()
