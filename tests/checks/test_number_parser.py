"""The number parser, on the notations that models write."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from evallanes.checks.number import Number
from evallanes.parsing.numbers import find_last_number

NOTATIONS_BY_VALUE = {
    "7250": [
        r"\boxed{7{,}250}", r"$7\,250$", r"7,\!250", "7\u2009250", "7\u202f250", "7\u00a0250", "7 250", "7'250",
        "7\u2019250", "7_250", "**7,250**.", "_7,250_", "`7250`", r"\$7,250.00", "€7250", "7250 €", "USD7250",
        "Rs. 7,250", "US$7,250", "7.25k", "$7.25K", "7.25 thousand", "7.25e3", "7.25E+03", "7 thousand 250",
        r"\boxed{\text{7,250}}", r"\(\mathbf{7{,}250}\)", "答案是7250。", "\uff17\uff0c\uff12\uff15\uff10", "7.250,00",
        "The total\u20147250", "- 7250", "* 7250", "x = 7000 + 250 = 7,250", r"\approx7250", "...7250", "7\u200b250",
    ],
    "-5": [
        "-5", "\u22125", "\u20135", "-$5", "$-5", "$-5$", "**-5**", "-**5**", "x = - 5", "(-5)", "negative 5",
        r"\boxed{-5}", "-5°C", r"-5^\circ", "温度是-5", "from 3 to -5", r"-\$5", "-5%", "minus 5", "-£5", "x=-5",
    ],
    "1/2": [
        "1/2", "1 / 2", "½", r"\frac{1}{2}", r"\dfrac12", r"\tfrac{2}{4}", r"\boxed{\frac{1}{2}}",
        "1\u20442", "¹\u2044₂",
        ".5", "0,5", "0{,}5", "2^{-1}", "5e-1", r"{1 \over 2}", r"\frac{-1}{-2}", "1/2 cup", r"\frac {1} {2}", "$1/2$",
    ],
    "-3/4": [r"-\frac{3}{4}", r"\frac{-3}{4}", "-3/4", "\u2212¾", r"x = - \dfrac{3}{4}", r"$-\frac34$"],
    "5/2": ["2 1/2", "2½", "2 ½", r"2\frac{1}{2}", r"2 \tfrac{1}{2} hours", "2 and a half", r"2$\frac{1}{2}$"],
    "-5/2": ["-2 1/2", "-2½"],
    "3e8": [
        r"3 \times 10^8", r"3\times10^{8}", r"3 \cdot 10^8 \text{ m/s}", "3 \u00d7 10⁸ m/s", "3x10^8", "3 * 10**8",
        "3e8", "300 million", "**300** million", "$0.3B", "$300m", "0.3bn", "3 hundred million", "30 crore", "3亿",
        "30,00,00,000", "300.000.000", r"300 \text{ million}", "3 x 10<sup>8</sup>",
    ],
    "1.5e-3": [r"1.5 \times 10^{-3}", "1.5\u00d710⁻³", "1.5e\u22123", "1.5*10^(-3)"],
    "100": ["10²", "10^2", "10^{2}", "10**2", "100%", r"100\%", "100th", "100^{th}", "100x", "100m", "100 KB"],
    "25": [
        "25 m²", "25 m^2", r"25\,\text{cm}^{2}", "25 m/s²", "25 s⁻¹", "25 m2", "25 kg of CO2", "25 = x_1", "$25/day",
        r"25 \mathrm{m\,s^{-1}}", "20-25", "20\u201325", "$20-$25", "20%-25%", "20 - 25", "5,15,25", "Answer:25",
        "25 millionaires", "25 dozen", r"25 \text{ cm}^3", "1,000 and 25", "25 (m/s)^2", "25!", "It is +25", "25 pies",
    ],
}  # fmt: skip
FRAGMENTS = [
    "2027-01-09", "2027-01", "1/9/2027", "09.01.2027", "10:30", "3:4", "1.2.3", "10.0.0.1", "555-123-4567", "1/0",
    r"\sqrt{2}", r"3\sqrt2", "√2", "sqrt(2)", r"2\pi", "2π", r"\pi/2", r"\frac{\pi}{2}", r"\frac{1}{x}", "x/2",
    r"\frac{\sqrt{3}}{2}", r"\frac{1}{\sqrt{2}}", "2^{1/2}", "2^0.5", "2^n", "(1/2)^2", r"0.\overline{3}", "3 + 4",
    "3 * 4", "3x4", r"3 \times 4", "5 ± 2", "1,234,56", "1e99999", "9" * 5000, r"\binom{5}{2}", r"\sqrt[3]{8}",
]  # fmt: skip


def test_every_notation_is_parsed_completely():
    parsed = {text: find_last_number(text).value for texts in NOTATIONS_BY_VALUE.values() for text in texts}
    assert parsed == {text: Fraction(value) for value, texts in NOTATIONS_BY_VALUE.items() for text in texts}


def test_digits_in_date_time_version_or_expression_have_no_value():
    parsed = {text: find_last_number(f"After 7 steps it is {text}.").value for text in FRAGMENTS}
    assert parsed == dict.fromkeys(FRAGMENTS)


@given(
    st.integers(-(10**15), 10**15),
    st.sampled_from(["", ",", "{,}", r"\,", "\u2009", "'"]),
    st.sampled_from(["%s", r"So 2 + 2 gives $\boxed{%s}$.", "Answer: **%s** m²"]),
)
def test_grouped_integers_round_trip(number, separator, template):
    assert find_last_number(template % f"{number:,}".replace(",", separator)).value == number


@given(st.text(alphabet="0123,./^{}-\\ ex½²%$*", max_size=20))
def test_arbitrary_text_never_raises(text):
    parsed = find_last_number(text)
    assert parsed is None or parsed.value is None or isinstance(parsed.value, Fraction)


def test_expected_value_uses_same_parser():
    expected = {
        "3/4": "3/4", r"\frac{3}{4}": "3/4", r"$\boxed{7{,}250}$": "7250", "\u22125": "-5", "12,34,567": "1234567",
        "1.5 million": "1500000", "+3": "3", "50%": "50", 1e-7: "1e-7", 0.1: "1/10", "1 234": "1234",
    }  # fmt: skip
    assert {text: Number(value=text).value for text in expected} == {
        text: Fraction(value) for text, value in expected.items()
    }


@pytest.mark.parametrize("text", ["1,5", "0,125", "1.234,5", "5 kg", "10-20", "2027-01-09", "1/0", "", "inf", "1 2"])
def test_ambiguous_or_non_numeric_expected_value_is_rejected(text):
    with pytest.raises(ValidationError):
        Number(value=text)
