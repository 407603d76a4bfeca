from dataclasses import dataclass


@dataclass
class Result:
    pass_: bool
    score: float
    reason: str


def get_assert(output, context):
    return len(output) <= context["config"]["limit"]


async def is_long(output, context):
    return len(output) > 100


def grade(output, context):
    return Result(output == "a", 0.3, "Compared.")


def get_transform(output, context):
    return output.upper()
