"""What a tool is for, where that is not ordinary work. Everything after the builder asks for the role."""

from typing import Literal

# `answer`: calling it ends the run with its argument. `code`: it runs the code that the model wrote.
Role = Literal["answer", "code"]

# These names travel through every format, and inside generated code, so no one importer can own them.
_BY_NAME: dict[str, Role] = {"final_answer": "answer", "final_result": "answer", "python_interpreter": "code"}


def role_of(name: str) -> Role | None:
    """The role that frameworks give a tool of this name. A source that knows better tells the builder."""
    return _BY_NAME.get(name)
