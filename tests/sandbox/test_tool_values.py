"""Objects, charts, threads and files on their way between sandboxed code and its tools."""

import dataclasses
import enum
import gc
import sqlite3
import threading
import weakref
from collections import namedtuple
from contextlib import closing
from contextvars import ContextVar
from datetime import date
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlparse

import pytest

from loudly.sandbox import wire
from loudly.sandbox.box import Box
from loudly.sandbox.errors import CodeError, EndStep
from loudly.sandbox.messages import read_message
from loudly.sandbox.policy import Policy
from loudly.wording.errors import classify

POOL = "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(8)\n"


@pytest.fixture
def need(absent):
    def need(name):
        try:
            return import_module(name)
        except ImportError:
            absent(f"{name} is not installed")

    return need


@pytest.fixture
def make(confinable):
    boxes = []

    def make(tools, **options):
        boxes.append(box := Box(Policy(imports=("*",), **options)))
        box.set_tools({"final_answer": lambda answer: answer} | tools)
        return box

    yield make
    for box in boxes:
        box.close()


def blamed(box, code, kind="policy"):
    """The message of a step that fails through no fault of the code or the tool."""
    with pytest.raises(CodeError) as caught:
        box.run(code)
    message = str(caught.value)
    assert caught.value.kind == classify(message)[0] == kind, message
    assert "fault" not in message
    return message


class Status(enum.StrEnum):
    PAID = "paid"


class Behaviour:
    def refund(self):
        raise AssertionError("this must not run")

    @property
    def tax(self):
        raise AssertionError("this must not run")


@dataclasses.dataclass
class Line:
    sku: str


@dataclasses.dataclass
class Order(Behaviour):
    total: int
    lines: list


class Pair(Behaviour, namedtuple("Pair", "total lines")):
    pass


def rows(query):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute(query).fetchall()


@pytest.fixture(params=["dataclass", "namedtuple", "pydantic", "attrs"])
def order(request, need):
    if request.param == "pydantic":

        class Model(need("pydantic").BaseModel, Behaviour):
            total: int
            lines: list

        kind = Model
    elif request.param == "attrs":
        kind = need("attr").make_class("Made", ["total", "lines"], bases=(Behaviour,), slots=True)
    else:
        kind = Order if request.param == "dataclass" else Pair
    return kind(total=5, lines=[Line("a"), {"status": Status.PAID, "on": date(2024, 1, 2)}])


def test_a_record_reads_as_it_does_outside(make, order, need):
    need("pandas"), need("attr")
    box = make({"get": lambda: order})
    box.run("import attr, copy, dataclasses, pandas\no = get()")
    scope = {name: import_module(name) for name in ("attr", "copy", "dataclasses", "pandas")} | {"o": order}
    worked = 0
    for expression in [
        *("o", "str(o)", "[o]", "o.total", "o.lines[0].sku", "o.lines[1]['status'].value", "dict(o)"),
        *("o.model_dump()", "o.model_dump(mode='json', exclude={'total'})", "o.model_dump_json()"),
        *("dataclasses.asdict(o)", "o._asdict()", "attr.asdict(o)", "o[0]", "copy.deepcopy(o) == o"),
        *("vars(o)", "type(o).__name__", "pandas.DataFrame([o, o]).to_dict()"),
    ]:
        try:
            expected = repr(eval(expression, scope))
        except Exception:
            continue
        if expected == "{}":
            continue  # `vars` of a class with slots.
        worked += 1
        assert box.run(f"repr({expression})").value == expected, expression
    assert worked >= 10


def test_a_record_comes_back_as_the_very_same_object(make, order):
    box = make({"get": lambda: {"all": [order]}, "same": lambda given: given is order})
    assert box.run("o = get()['all'][0]\nsame(o), same(given=o)").value == (True, True)
    whole, part, status = box.run("final_answer([o, o.lines[0], o.lines[1]['status']])").value
    assert whole is order
    assert part is order.lines[0]
    assert status is Status.PAID


def test_a_records_methods_are_refused_and_a_typo_is_the_codes(make, order):
    box = make({"get": lambda: order})
    assert ".refund exists only outside the sandbox" in blamed(box, "get().refund()")
    assert "the property" in blamed(box, "get().tax")
    with pytest.raises(CodeError, match="The fault is in your code"):
        box.run("get().totl")


@pytest.mark.parametrize(
    ("change", "named"), [("o.lines.pop()", ".lines"), ("o.lines[0].sku = 'b'", "Line.sku")]
)
def test_a_changed_record_is_not_passed_on(make, order, change, named):
    box = make({"get": lambda: order, "take": pytest.fail})
    assert box.run(f"o = get()\n{change}\nrepr(o)").value != repr(order)
    assert f"{named} was changed in the sandbox" in blamed(box, "take(o)")
    assert named in blamed(box, "final_answer({'order': o})")
    assert (len(order.lines), order.lines[0].sku) == (2, "a")


def test_a_change_that_no_tool_is_given_is_told_once(make):
    box = make({"get": lambda: Order(1, [])})
    assert box.run("o = get()\no.total").prints == ""
    assert "you changed Order.total only in the sandbox" in box.run("o.total = 2").prints
    assert (box.run("o.total").value, box.run("o.total").prints) == (2, "")


def test_a_table_of_records_leaves_as_data(make, need):
    need("pandas")
    box = make({"get": lambda: [Line("a"), Status.PAID]})
    cells = box.run("import pandas\nfinal_answer(pandas.Series(get()))").value
    assert list(map(repr, cells)) == ["Line(sku='a')", "'paid'"]


def test_a_models_own_settings_shape_its_dump(make, need):
    pydantic = need("pydantic")

    class User(pydantic.BaseModel, extra="allow"):
        name: str = pydantic.Field(alias="userName")
        key: str = pydantic.Field("k", exclude=True)
        age: int = 3

        @pydantic.computed_field
        def initial(self) -> str:
            return self.name[0]

    class Masked(pydantic.BaseModel):
        card: str

        @pydantic.field_serializer("card")
        def mask(self, card):
            return "*"

    user, numbers = User(userName="Al", more=1), pydantic.RootModel[list[int]]([1])
    box = make({"get": lambda: (user, numbers, Masked(card="1"))})
    box.run("user, numbers, masked = get()")
    for options in ({}, {"by_alias": True}, {"exclude_defaults": True}, {"exclude_unset": True}):
        assert box.run(f"user.model_dump(**{options})").value == user.model_dump(**options), options
    assert box.run("numbers.model_dump(), masked.card, user.more").value == ([1], "1", 1)
    assert "serializer of Masked" in blamed(box, "masked.model_dump()")


def test_database_rows_are_rows(make):
    found = rows("""select 1 as a, 'x' as "b ""c", 2 as a, count(*)""")
    box = make({"get": lambda: found})
    read = "(row['A'], row[1], row.keys(), dict(row), tuple(row))"
    assert box.run(f"row = get()[0]\n{read}").value == eval(read, {"row": found[0]})
    assert box.run("final_answer(row)").value is found[0]


def test_other_objects_and_cycles_come_back_too(make):
    class Local:
        def __len__(self):
            raise AssertionError("this must not run")

    looped = Order(1, [])
    looped.lines.append(looped)
    given = [SimpleNamespace(n=[1]), urlparse("http://a/b"), Behaviour(), threading.Lock(), looped, Local()]
    box = make({})
    box.set_variables({"given": given})
    assert box.run("given[1].geturl(), given[4].lines[0] is given[4]").value == ("http://a/b", True)
    assert list(map(id, box.run("final_answer(given)").value)) == list(map(id, given))
    assert "Local.__len__" in blamed(box, "len(given[5])")
    assert "SimpleNamespace was changed" in blamed(box, "given[0].n.append(2)\nfinal_answer(given)")


class Account:
    def __init__(self):
        self.status, self.owner = Status.PAID, "al"

    def __str__(self):
        return "the account"


def test_a_plain_object_keeps_its_enums_and_its_str(make):
    box = make({"get": Account})
    assert box.run("a = get()\na.owner, a.status == 'paid', f'{a}'").value == ("al", True, "the account")


def test_an_object_lasts_as_long_as_its_copy(make):
    made = []

    def get():
        made.append(weakref.ref(order := Order(len(made), [Line("a")])))
        return order

    box = make({"get": get})
    box.run("kept = get()\nfor _ in range(200): get()\nNone")
    with pytest.raises(CodeError):
        box.run("del kept\nimport os\nos._exit(1)")
    assert box.run("final_answer(kept)").value is made[0]()
    gc.collect()
    assert sum(order() is not None for order in made) == 1


def test_only_a_lent_number_names_an_object():
    in_array = {"$t": "ndarray", "dtype": "|O", "shape": [1], "items": [{"$t": "lent", "number": 0}]}
    for part in (in_array, *({"$t": "lent", "number": number} for number in (1, "0", False, None))):
        call = wire.for_host("call", number=1, tool="t", args=[part], kwargs={})
        with pytest.raises(wire.Malformed):
            read_message(call[4:], {0: object()})


def test_an_object_that_cannot_leave_is_not_the_tools_fault(make):
    box = make({"refund": lambda order: order.total})
    assert "This Mine cannot leave" in blamed(box, "class Mine: total = 1\nrefund(Mine())")


def test_a_value_too_large_to_cross_is_a_limit(make, monkeypatch):
    monkeypatch.setattr(wire, "_MAX_REQUEST_BYTES", 1 << 20)
    box = make({"take": len, "get": lambda: "x" * (2 << 20)})
    assert "arguments of take are too large" in blamed(box, "take('x' * 70_000_000)", "limit")
    assert "result of get is too large" in blamed(box, "get()", "limit")


def test_a_chart_arrives_as_an_image(make, need):
    need("matplotlib")
    box = make({"size": lambda image: image.size})
    box.run("import matplotlib.pyplot as plt\nfigure, axes = plt.subplots(figsize=(2, 1))\naxes.plot([1, 2])")
    assert box.run("size(figure), size(axes)").value == ((200, 100), (200, 100))
    assert len(box.run("final_answer({'chart': figure})").value["chart"].getcolors(1 << 16)) > 2
    with pytest.raises(CodeError, match="ValueError"):
        box.run("axes.set_title('$\\\\nonsense$')\nfinal_answer(figure)")


def test_calls_from_threads_overlap_and_keep_the_callers_context(make):
    everyone, user = threading.Barrier(8, timeout=30), ContextVar("user")
    user.set("al")

    def meet(n):
        everyone.wait()
        return n, user.get()

    box = make({"meet": meet, "where": threading.get_ident})
    assert box.run(f"{POOL}list(pool.map(meet, range(80)))").value == [(n, "al") for n in range(80)]
    assert box.run("where()").value == threading.get_ident()


def test_time_in_a_threads_call_does_not_count_but_endless_calls_end(make):
    box = make({"wait": threading.Event().wait}, max_seconds=1)
    assert box.run(f"{POOL}list(pool.map(wait, [1.2, 1.2]))").value == [False, False]
    with pytest.raises(CodeError, match="time limit"):
        box.run("def spin(_):\n    while True: wait(0)\nlist(pool.map(spin, range(8)))")


@pytest.mark.parametrize("ending", ["stop", "end", "abort", "nothing"])
def test_no_threads_call_outlasts_its_step(make, ending):
    class Stop(BaseException):
        pass

    started, finished = threading.Event(), []

    def slow():
        started.set()
        finished.append(threading.Event().wait(0.3))

    def end():
        started.wait(30)
        if ending == "abort":
            box.abort()
        elif ending != "nothing":
            raise Stop if ending == "stop" else EndStep

    box = make({"slow": slow, "end": end})
    box.run("x = 1")
    code = f"{POOL}pool.submit(slow)\npool.submit(end).result()\nprint('after')"
    if ending in ("stop", "abort"):
        with pytest.raises(Stop if ending == "stop" else CodeError):
            box.run(code)
    else:
        assert box.run(code).prints == ("" if ending == "end" else "after\n")
    assert finished == [False]
    assert box.run("x").value == 1


@pytest.mark.parametrize(("path", "workspace"), [("'a.csv'", None), ("Path('a.csv')", "work")])
def test_a_tool_that_misses_the_codes_file_is_told_where_it_is(make, tmp_path, path, workspace):
    tools = {"read": lambda path: Path(path).read_text(), "ask": lambda paths: "Error: file not found"}
    box = make(tools, workspace=workspace and tmp_path / workspace)
    full = box.run("from pathlib import Path\nPath('a.csv').write_text('1')\nPath('a.csv').resolve()").value
    assert str(full) in blamed(box, f"read({path})")
    assert str(full) in box.run(f"ask([{path}])").prints
    assert box.run(f"read({str(full)!r})").value == "1"
    with pytest.raises(CodeError, match="Check your arguments"):
        box.run("read('b.csv')")


def test_a_shared_folder_needs_no_note(make, tmp_path):
    box = make({"read": lambda path: Path(path).read_text()}, workspace=tmp_path)
    result = box.run("with open('a.csv', 'w') as file: file.write('not found')\nread('a.csv')")
    assert (result.value, result.prints) == ("not found", "")


def test_code_that_misses_the_users_file_is_told_why(make):
    box = make({"export": lambda: Path("out.csv").write_text("1")})
    assert "`workspace`" in blamed(box, "export()\nopen('out.csv')")
    with pytest.raises(CodeError, match="The fault is in your code"):
        box.run("open('other.csv')")


def test_names_and_messages_may_be_subclasses_of_str(make, need):
    pydantic = need("pydantic")

    class Column(enum.StrEnum):
        total = "Total"

    class Html(str):
        def __str__(self):
            return self

    class Order(pydantic.BaseModel):
        total: int = pydantic.Field(5, serialization_alias=Column.total)

    def fail():
        raise LookupError(Html("no such order"))

    line = dataclasses.make_dataclass("Line", [Column.total])(7)
    box = make({"order": Order, "line": lambda: line, "fail": fail})
    assert box.run("order().model_dump(by_alias=True), line().Total").value == ({"Total": 5}, 7)
    caught = box.run("try: fail()\nexcept LookupError as error: str(error)")
    assert caught.value == "no such order"


Stage = enum.Enum("Stage", [(Status.PAID, 1)])


class Parcel:
    def __init__(self):
        self.stage = Stage.paid


def test_an_enums_names_may_be_subclasses_of_str(make):
    box = make({"stage": lambda: Stage.paid, "parcel": Parcel, "is_paid": lambda given: given is Stage.paid})
    code = "stage().name, stage().value, parcel().stage.name, is_paid(stage())"
    assert box.run(code).value == ("paid", 1, "paid", True)


@pytest.mark.parametrize("odd", ["args", "__module__"])
@pytest.mark.parametrize("value", [None, 7, property(lambda self: 1 / 0)], ids=["none", "number", "raises"])
def test_an_exception_may_hide_its_usual_attributes(make, odd, value):
    def fail():
        raise type("Refused", (LookupError,), {odd: value})("no such order")

    box = make({"fail": fail})
    caught = box.run("try: fail()\nexcept LookupError as error: type(error).__name__, error.args")
    assert caught.value == ("Refused", ("no such order",))
    with pytest.raises(CodeError, match="Refused: no such order"):
        box.run("fail()")
