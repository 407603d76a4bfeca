"""Translated templates render the text that Nunjucks 3 renders."""

import pytest

from evallanes.common.errors import SourceLocation
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.nunjucks import TemplateTranslator

LOCATION = SourceLocation("promptfooconfig.yaml", 3)
VARIABLES = {
    "a": "x",
    "list": [1, 2],
    "empty": [],
    "object": {"z": "<é>", "items": 1},
    "objects": [{"name": "n"}, {}],
    "flag": True,
    "nothing": None,
    "number": 1.5,
    "quoted": 'a "b"',
    "row": "r",
}
CASES = [
    ("{{a}}|{{ missing }}|{{ missing.deep.er }}|{{ object.absent }}", "x|||"),
    ("{{ list }} {{ objects }} {{ object }} {{ empty }}.", "1,2 [object Object],[object Object] [object Object] ."),
    ("{{ flag }} {{ nothing }} {{ number }} {{ row }}", "true  1.5 r"),
    ("{{ object | dump }} {{ quoted | dump | safe }}", '{"z":"<é>","items":1} "a \\"b\\""'),
    ("{{ list | dump(2) }}", "[\n  1,\n  2\n]"),
    ("{{ missing | default('d') | upper }} {{ nothing | default('d') }} {{ missing or 'o' }}", "D  o"),
    ("{{ list.length }} {{ list | length }} {{ list | join('-') }} {{ list[0] }} {{ object.items }}", "2 2 1-2 1 1"),
    ("{% if empty %}true{% endif %} {% if missing %}a{% elseif a === 'x' %}b{% else %}c{% endif %}", "true b"),
    ("{% for item in objects %}{{ loop.index }}={{ item.name }};{% endfor %}", "1=n;2=;"),
    ("{% for key, value in object %}{{ key }}:{{ value }} {% endfor %}", "z:<é> items:1 "),
    ("{% for item in missing %}{{ item }}{% endfor %}.", "."),
    ("{% set name = a.toUpperCase() %}{{ name }} {{ 'a === b' }}", "X a === b"),
    ("a {# comment #}b {%- if a -%} \n c{% endif %}\n", "a bc\n"),
    ('{% raw %}{{ a }}{% endraw %} {"a": {"b": {{ number }} }}', '{{ a }} {"a": {"b": 1.5 }}'),
    ("{{ a }} and {{ unclosed\n", "{{ a }} and {{ unclosed\n"),
    ("{{ missing is defined }} {{ a is defined }} {{ ' b ' | trim }}", "false true b"),
]


@pytest.mark.parametrize(("template", "expected"), CASES)
def test_rendered_text_equals_nunjucks(template, expected):
    assert TemplateTranslator().render_template(template, VARIABLES, LOCATION) == expected


def test_template_changes_only_for_variables_that_a_test_lacks():
    translator = TemplateTranslator()
    translator.set_test_variables([{"a": "1", "b": "2"}, {"a": "3"}])
    assert translator.translate_template("{{a}} {{b}}", LOCATION) == "{{a}} {{ b | default('') }}"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ a | custom }}", "the filter 'custom'"),
        ("{% include 'other.txt' %}", "the tag 'include'"),
        ("{{ env.HOME }}", "the environment variable HOME"),
        ("{% for turn in _conversation %}{% endfor %}", "the replies of earlier tests"),
    ],
)
def test_unsupported_syntax_is_named(template, expected):
    with pytest.raises(UntranslatableError, match=expected):
        TemplateTranslator().render_template(template, VARIABLES, LOCATION)
