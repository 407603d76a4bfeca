"""`@recorded` replays dataclasses and pydantic models as equal objects."""

from recording.test_custom_agents import write_agent_suite
from recording.test_replacement import read_recordings

AGENT = """
import collections, dataclasses, decimal, enum, pathlib, typing, pydantic

Point = collections.namedtuple("Point", "x y")

class Status(enum.Enum):
    PAID = "paid"

@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    price: decimal.Decimal
    tags: frozenset
    point: Point

class Order(pydantic.BaseModel, extra="allow"):
    order_id: uuid.UUID = pydantic.Field(alias="orderId")
    cents: typing.Annotated[int, pydantic.AfterValidator(lambda value: value * 100)]
    placed: datetime.datetime
    status: Status
    lines: list[Line]
    link: pydantic.HttpUrl
    note: str = ""
    _source: str = "database"

class Page[T](pydantic.BaseModel):
    items: list[T]

class Login(pydantic.BaseModel):
    key: pydantic.SecretStr

def build_value():
    line = Line(decimal.Decimal("1.50"), frozenset("ab"), Point(1, 2))
    order = Order(orderId=uuid.UUID(int=7), cents=3, placed="2020-01-02T03:04:05Z", status="paid", lines=[line],
                  link="https://shop.test/7", coupon=b"\\xff")
    return {"pages": [Page[Order](items=[order])], "by_id": {7: (line, pathlib.Path("a"))}, "literal": {"$type": 1}}

@recorded
def load_value():
    log_side_effect("load")
    return build_value()

@recorded
def load_login():
    return Login(key="".join(["gecko", "-2024"]))

def nested(prompt):
    value = load_value()
    assert value == build_value()
    assert value["pages"][0].model_dump(exclude_unset=True) == build_value()["pages"][0].model_dump(exclude_unset=True)
    return call_model(value["pages"][0].model_dump_json(exclude={"items": {0: {"lines", "coupon"}}}))

def secret(prompt):
    return call_model(load_login().key.get_secret_value())
"""


def test_results_replay_as_equal_objects_until_their_class_changes(project, provider):
    write_agent_suite(project, AGENT)
    assert project.run("--record").causes == [None, None], project.run_cli("show").output
    assert "gecko" not in "".join(read_recordings(project).values())

    write_agent_suite(
        project, AGENT.replace("    key: pydantic.SecretStr", "    key: pydantic.SecretStr\n    user: str = ''")
    )
    result = project.run()
    assert result.causes == [None, "recording_stale"]
    assert "Login has the new field 'user'" in result.output
    assert (project.root / "effects.log").read_text() == "load\n"
    assert "1 written; 1 already current" in project.run("--record").output
