"""LangChain agents and LangGraph graphs. Start at `graph.py`."""
