import json
import random
import shutil
import subprocess

from support.project import skip_if_missing

from evallanes.parsing.ecma_patterns import split_code_units, translate_flagless_pattern
from evallanes.parsing.patterns import InvalidPatternError, compile_pattern

ATOM_TEXT = r"""
    a é . ^ $ \d \w \W \s \b \A \Z \p{L} \. \/ \n \u00e9 [\w-.] [^\s] [.-\d] [] [^] (a|1) (?:a) (?i:A) (?i)
    (?<n>a) (?P<n>a) (?=a) (?<!a) (?>a) a+ a*? a++ a{2} a{,2} a{e} .{2} { } 😀 \uD83D\uDE00 [😀] [[:alpha:]]
"""
ATOMS = ATOM_TEXT.split()
TEXTS = ["", "a", "A", "aa", "a\n", "é", "٣", "1", "/", "-", "😀", "p{L}", "a{,2}", "a{e}", "a b", "a]"]
NODE_PROGRAM = """
const [patterns, texts] = JSON.parse(require("node:fs").readFileSync(0));
const match = (pattern) => {
  try { return texts.map((text) => new RegExp(pattern).test(text)); } catch { return null; }
};
console.log(JSON.stringify(patterns.map(match)));
"""


def match_texts(pattern):
    try:
        compiled = compile_pattern(translate_flagless_pattern(pattern))
    except InvalidPatternError:
        return None
    return [bool(compiled.search(split_code_units(text))) for text in TEXTS]


def test_patterns_match_as_in_node():
    if not shutil.which("node"):
        skip_if_missing("Node.js")
    generator = random.Random(0)
    patterns = [*ATOMS, *("".join(generator.sample(ATOMS, generator.randint(2, 3))) for _ in range(600))]
    process = subprocess.run(
        ["node", "-e", NODE_PROGRAM], input=json.dumps([patterns, TEXTS]), capture_output=True, text=True, check=True
    )
    expected = dict(zip(patterns, json.loads(process.stdout), strict=True))
    assert [pattern for pattern in patterns if match_texts(pattern) != expected[pattern]] == []
