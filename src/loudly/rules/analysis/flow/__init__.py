"""Follows tools' results through generated code, which is only ever parsed, never run.

Give one `Flow` the steps of one agent, in order:

>>> flow = Flow(["search", "read"])
>>> _ = flow.step("hits = search('mango')")
>>> [call] = flow.step("for hit in hits:\\n    print(read(hit['url']))").calls
>>> call.tool, [source.tool for source in call.inputs], [guard.kind for guard in call.guards]
('read', ['search'], ['for'])
"""

from loudly.rules.analysis.flow.step_flow import Call, Catch, Cut, Guard, Helper, Place, StepFlow
from loudly.rules.analysis.flow.steps import Flow

__all__ = ["Call", "Catch", "Cut", "Flow", "Guard", "Helper", "Place", "StepFlow"]
